//! `dbo check`.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use dbo_engine::Database;
use dbo_engine::display::numbers::counted;
use dbo_engine::display::printable;
use dbo_engine::storage::Table;

pub fn run(database: &Database) -> Result<()> {
    let store = database.store();
    ensure!(store.directory().is_dir(), "there is no database in {}", store.directory().display());
    let catalog = store.catalog()?;
    let mut damaged = 0;
    for name in catalog.table_names() {
        let verify =
            |table: &Arc<Table>| database.with_threads(|| table.verify()).map(|()| table.clone());
        let verdict = match catalog.find(name).and_then(|table| table.map(verify).transpose()) {
            Ok(None) => continue,
            Ok(Some(table)) => format!(
                "{}, {}, intact",
                counted(table.live_rows().into(), "row"),
                ByteSize(table.bytes()).display().si()
            ),
            Err(error) => {
                damaged += 1;
                writeln!(io::stderr(), "{}", printable(&format!("{name}: {error}")))?;
                continue;
            }
        };
        writeln!(io::stdout(), "{}: {verdict}", printable(name))?;
    }
    ensure!(damaged == 0, "{} cannot be read whole", counted(damaged.into(), "table"));
    Ok(())
}
