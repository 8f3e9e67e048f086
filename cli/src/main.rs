//! The `dbo` command.

mod arguments;
mod commands;
mod interrupt;
mod print;
mod script;
mod shell;
mod stdout;
mod view;
mod watch;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::{CommandFactory, Parser};
use dbo_engine::Database;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let outcome = run(Arguments::parse());
    let is_closed_pipe = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    };
    let failure = outcome.err().filter(|error| !is_closed_pipe(error));
    if let Some(error) = &failure {
        let _ = writeln!(io::stderr(), "error: {error:#}");
    }
    match failure {
        _ if interrupt::was_pressed() => ExitCode::from(interrupt::EXIT_STATUS),
        Some(_) => ExitCode::FAILURE,
        None => ExitCode::SUCCESS,
    }
}

fn run(arguments: Arguments) -> anyhow::Result<()> {
    interrupt::install()?;
    // The database is leaked, as the end of the process frees it faster than dropping it would.
    let database = || {
        Database::open_with(&arguments.db, arguments.resources())
            .map(|open| &*Box::leak(open.into()))
    };
    match arguments.command.as_ref().unwrap_or(&Command::Shell) {
        Command::Demo(demo) => commands::demo::run(database()?, demo),
        Command::Tpch(tpch) => commands::tpch::run(database()?, tpch),
        Command::Load(load) => commands::load::run(database()?, load),
        Command::Query(query) => commands::query::run(database()?, query),
        Command::Shell => shell::run(database()?),
        Command::Serve(serve) => commands::serve::run(database()?, serve),
        Command::Skyline(skyline) => commands::skyline::run(skyline),
        Command::Check => commands::check::run(database()?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Arguments::command(), "dbo", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}
