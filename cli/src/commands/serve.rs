//! `dbo serve`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use dbo_engine::Database;
use dbo_server::Server;

use crate::arguments::Serve;

pub fn run(database: &Database, &Serve { port, allow_changes, disk }: &Serve) -> Result<()> {
    let served = if allow_changes { database.clone() } else { database.confined() };
    let server = Server::bind(served, port)
        .with_context(|| format!("cannot serve on port {port}; choose another with --port"))?
        .with_disk_limit(disk.as_u64());
    writeln!(
        io::stderr(),
        "Serving {} until Ctrl-C. Open this address:",
        database.store().directory().display()
    )?;
    writeln!(io::stdout(), "{}", server.address()?)?;
    Ok(server.run()?)
}
