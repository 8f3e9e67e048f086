//! `dbo query`.

use anyhow::Result;
use dbo_engine::Database;

use crate::arguments::{self, Arguments, Format, Source};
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
    Session { options: arguments.options(), format, snapshots, ..Session::new(database) }.run(&sql)
}
