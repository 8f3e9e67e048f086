//! The 22 TPC-H queries, filled in from their templates, and the five demonstration queries.

pub const QUERY_COUNT: usize = 22;

/// The values with which the specification validates each query, as `:1`, `:2` and so on.
const VALIDATION_PARAMETERS: [&[&str]; QUERY_COUNT] = [
    &["90"],
    &["15", "BRASS", "EUROPE"],
    &["BUILDING", "1995-03-15"],
    &["1993-07-01"],
    &["ASIA", "1994-01-01"],
    &["1994-01-01", "0.06", "24"],
    &["FRANCE", "GERMANY"],
    &["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"],
    &["green"],
    &["1993-10-01"],
    &["GERMANY", "0.0001"],
    &["MAIL", "SHIP", "1994-01-01"],
    &["special", "requests"],
    &["1995-09-01"],
    &["1996-01-01"],
    &["Brand#45", "MEDIUM POLISHED", "49", "14", "23", "45", "19", "3", "36", "9"],
    &["Brand#23", "MED BOX"],
    &["300"],
    &["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"],
    &["forest", "1994-01-01", "CANADA"],
    &["SAUDI ARABIA"],
    &["13", "31", "23", "29", "30", "18", "17"],
];

/// The row limits that the specification gives beside the templates, each after its query's number.
const LIMITS: [(usize, usize); 5] = [(2, 100), (3, 10), (10, 20), (18, 100), (21, 100)];

/// TPC-H query `number`, from 1, with its validation parameters for data at `scale`.
pub fn query(number: usize, scale: f64) -> Option<String> {
    let parameters = *VALIDATION_PARAMETERS.get(number.checked_sub(1)?)?;
    if number == 11 {
        // The threshold of Q11 is a share of all stock, which the specification divides by the
        // scale.
        let share = parameters[1].parse::<f64>().ok()? / scale;
        return query_with(number, &[parameters[0], &format!("{share:.12}")]);
    }
    query_with(number, parameters)
}

/// TPC-H query `number` as one statement. The `parameters` are pasted in as SQL text.
pub fn query_with(number: usize, parameters: &[&str]) -> Option<String> {
    let template = tpchgen::q_and_a::queries::query(number.try_into().ok()?)?;
    // Q1 gives its interval a precision, which changes nothing.
    let mut sql = template.trim().trim_end_matches(';').replace("day (3)", "day");
    if let Some((view, rest)) = sql.strip_prefix("create view").and_then(|sql| sql.split_once(';'))
    {
        let (name, definition) = view.split_once(" as")?;
        let (select, _drop) = rest.split_once(';')?;
        sql = format!("with{name} as ({definition}){select}").replace(":s", "");
    }
    // Parameters are replaced from the last, so that `:1` is not found in `:10`.
    for (position, parameter) in parameters.iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", position + 1), parameter);
    }
    if let Some((_, limit)) = LIMITS.iter().find(|(limited, _)| *limited == number) {
        sql += &format!("\nlimit {limit}");
    }
    Some(sql)
}

/// The queries of the DBO demonstration by Wu, Jampani, Jermaine and Dobra, each with what it asks.
pub const DEMO_QUERIES: [(&str, &str); 5] = [
    ("Charges by return flag and line status", include_str!("../queries/d1.sql")),
    ("Revenue lost to returns, by nation", include_str!("../queries/d2.sql")),
    ("Discounted revenue from local suppliers in Asia", include_str!("../queries/d3.sql")),
    ("Discounted trade between France and Germany", include_str!("../queries/d4.sql")),
    ("Late lines by shipping mode", include_str!("../queries/d5.sql")),
];
