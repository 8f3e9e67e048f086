//! What the page shows before any query: tables, examples and keywords.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use dbo_engine::storage::type_name;
use dbo_engine::{KEYWORDS, Result};
use serde_json::{Value, json};

use crate::{Refusal, Shared, json_response, run_blocking};

/// Each example follows a line `-- group: title`.
const EXAMPLES: &str = include_str!("../examples.sql");

pub(crate) async fn get(State(shared): State<Arc<Shared>>) -> Result<Response, Refusal> {
    run_blocking(move || describe(&shared)).await.map(|catalog| json_response(&catalog))
}

fn describe(Shared { database, jobs, .. }: &Shared) -> Result<Value> {
    let catalog = database.store().catalog()?;
    let scale = dbo_tpch::loaded_scale(database.store())?;
    let tables = catalog.tables().map(|table| {
        let columns = table
            .schema()
            .fields()
            .iter()
            .map(|field| json!({ "name": field.name(), "type": type_name(field.data_type()) }));
        json!({ "name": table.name(), "rows": table.live_rows(), "columns": columns.collect::<Value>() })
    });
    let example = |group: &str, title: &str, sql: &str| json!({ "group": group, "title": title, "sql": sql.trim() });
    let demo = dbo_tpch::DEMO_QUERIES.iter().map(|(title, sql)| example("Demo", title, sql));
    let from_file = EXAMPLES.split("-- ").filter_map(|section| {
        let (heading, sql) = section.split_once('\n')?;
        heading.split_once(": ").map(|(group, title)| example(group, title, sql))
    });
    let tpch = (1..=dbo_tpch::QUERY_COUNT).filter_map(|number| {
        let sql = dbo_tpch::query(number, scale.unwrap_or(1.0))?.replace('\t', "  ");
        Some(example("TPC-H", &format!("Query {number}"), &sql))
    });
    Ok(json!({
        "directory": database.store().directory().to_string_lossy(),
        "tables": tables.collect::<Value>(),
        "views": Vec::from_iter(catalog.views().keys()),
        "running": jobs.running(),
        "tpch_scale": scale,
        "examples": demo.chain(from_file).chain(tpch).collect::<Value>(),
        "keywords": Vec::from_iter(KEYWORDS.split_whitespace()),
    }))
}
