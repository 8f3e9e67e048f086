//! Random parameters for the TPC-H queries, from the ranges that the specification gives.

use rand::prelude::*;

/// The nations are in the order of their regions, five to each.
const NATIONS: &str = "ALGERIA,ETHIOPIA,KENYA,MOROCCO,MOZAMBIQUE,ARGENTINA,BRAZIL,CANADA,PERU,UNITED STATES,\
    CHINA,INDIA,INDONESIA,JAPAN,VIETNAM,FRANCE,GERMANY,ROMANIA,RUSSIA,UNITED KINGDOM,EGYPT,IRAN,IRAQ,JORDAN,SAUDI ARABIA";
const REGIONS: &str = "AFRICA,AMERICA,ASIA,EUROPE,MIDDLE EAST";
const SIZES: &str = "STANDARD,SMALL,MEDIUM,LARGE,ECONOMY,PROMO";
const FINISHES: &str = "ANODIZED,BURNISHED,PLATED,POLISHED,BRUSHED";
const METALS: &str = "TIN,NICKEL,BRASS,STEEL,COPPER";
/// These are some of the specification's 92 colours.
const COLOURS: &str = "almond,azure,blush,chiffon,coral,dodger,forest,ghost,ivory,khaki,lime,navy,plum,rose,tan,wheat";

struct Draws(StdRng);

impl Draws {
    fn number(&mut self, least: u32, most: u32) -> String {
        self.0.random_range(least..=most).to_string()
    }

    /// Draws `count` different values.
    fn among<T: ToString>(&mut self, all: impl Iterator<Item = T>, count: usize) -> Vec<String> {
        let mut all: Vec<_> = all.map(|value| value.to_string()).collect();
        all.shuffle(&mut self.0);
        all.split_off(all.len() - count)
    }

    fn word(&mut self, words: &str) -> String {
        self.among(words.split(','), 1).concat()
    }

    /// Draws the first day of one of so many `months`, which start in 1993 and are `step` months apart.
    fn month(&mut self, months: u32, step: u32) -> String {
        let month = self.0.random_range(0..months) * step;
        format!("{}-{:02}-01", 1993 + month / 12, month % 12 + 1)
    }

    fn brand(&mut self) -> String {
        format!("Brand#{}{}", self.number(1, 5), self.number(1, 5))
    }
}

pub fn query(number: usize, scale: f64, seed: u64) -> Option<String> {
    let draw = &mut Draws(StdRng::seed_from_u64(seed ^ (number as u64) << 32));
    let year = draw.month(5, 12);
    let nation = draw.word(NATIONS);
    let parameters = match number {
        1 => vec![draw.number(60, 120)],
        2 => vec![draw.number(1, 50), draw.word(METALS), draw.word(REGIONS)],
        3 => vec![
            draw.word("AUTOMOBILE,BUILDING,FURNITURE,MACHINERY,HOUSEHOLD"),
            format!("1995-03-{:0>2}", draw.number(1, 31)),
        ],
        4 | 15 => vec![draw.month(58, 1)],
        5 => vec![draw.word(REGIONS), year],
        6 => vec![year, format!("0.0{}", draw.number(2, 9)), draw.number(24, 25)],
        7 => draw.among(NATIONS.split(','), 2),
        8 => {
            let region =
                REGIONS.split(',').nth(NATIONS.split(',').position(|name| name == nation)? / 5)?;
            vec![
                nation,
                region.into(),
                [SIZES, FINISHES, METALS].map(|words| draw.word(words)).join(" "),
            ]
        }
        9 => vec![draw.word(COLOURS)],
        10 => vec![draw.month(24, 1)],
        11 => vec![nation, format!("{:.12}", 0.0001 / scale)],
        12 => {
            [draw.among("REG AIR,AIR,RAIL,SHIP,TRUCK,MAIL,FOB".split(','), 2), vec![year]].concat()
        }
        13 => vec![
            draw.word("special,pending,unusual,express"),
            draw.word("packages,requests,accounts,deposits"),
        ],
        14 => vec![draw.month(60, 1)],
        16 => [
            vec![draw.brand(), [SIZES, FINISHES].map(|words| draw.word(words)).join(" ")],
            draw.among(1..=50, 8),
        ]
        .concat(),
        17 => vec![
            draw.brand(),
            ["SM,LG,MED,JUMBO,WRAP", "CASE,BOX,BAG,JAR,PKG,PACK,CAN,DRUM"]
                .map(|words| draw.word(words))
                .join(" "),
        ],
        18 => vec![draw.number(312, 315)],
        19 => vec![
            draw.brand(),
            draw.brand(),
            draw.brand(),
            draw.number(1, 10),
            draw.number(10, 20),
            draw.number(20, 30),
        ],
        20 => vec![draw.word(COLOURS), year, nation],
        21 => vec![nation],
        _ => draw.among(10..=34, 7),
    };
    dbo_tpch::query_with(number, &parameters.iter().map(String::as_str).collect::<Vec<_>>())
}
