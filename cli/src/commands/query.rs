//! `dbo query`.

use anyhow::Result;
use dbo_engine::Database;

use crate::arguments::{self, Arguments, Format, Source};
use crate::print::Style;
use crate::script::{self, Session};

pub fn run(database: &Database, arguments: &arguments::Query) -> Result<()> {
    let &arguments::Query { format, snapshots, .. } = arguments;
    if snapshots && format != Format::Json {
        Arguments::refuse("--snapshots needs --format json");
    }
    let sql = match &arguments.source {
        Source { sql: Some(sql), .. } => sql.clone(),
        Source { demo: Some(number), .. } => script::demo_query(*number)?,
        Source { tpch: Some(number), .. } => script::tpch_query(*number, database)?,
        Source { file, .. } => script::read(file.as_deref())?,
    };
    let style = Style { format, snapshots, ..Style::default() };
    Session { database, options: arguments.options(), style }.run(&sql)
}
