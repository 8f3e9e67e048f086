//! `dbo check`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use dbo_engine::Database;

use crate::view::numbers::grouped;

pub fn run(database: &Database) -> Result<()> {
    let store = database.store();
    ensure!(store.directory().is_dir(), "there is no database in {}", store.directory().display());
    for table in store.catalog()?.tables() {
        database.with_threads(|| table.verify())?;
        let size = ByteSize(table.bytes()).display().si();
        writeln!(
            io::stdout(),
            "{}: {} rows, {size}, intact",
            table.name(),
            grouped(table.rows().into(), 0)
        )?;
    }
    Ok(())
}
