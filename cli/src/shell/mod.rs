//! `dbo shell`.

mod editing;

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use dbo_engine::Database;
use rustyline::error::ReadlineError;
use rustyline::{CompletionType, Config, Editor};

use self::editing::Editing;
use crate::arguments::Format;
use crate::interrupt;
use crate::script::{self, Session};

const MAX_HISTORY_ENTRIES: usize = 5000;
/// The name of each command, the form of its argument, and what it does.
const COMMANDS: [(&str, &str, &str); 10] = [
    (".tables", "", "list the tables and views"),
    (".describe", "NAME", "list the columns of one"),
    (".format", "table|csv|verbatim_csv|json", "choose how results are printed"),
    (".timer", "on|off", "say how long an exact answer took"),
    (".settings", "", "show the settings"),
    (".read", "FILE", "run the statements of a file"),
    (".demo", "1..5", "run a query of the demo"),
    (".tpch", "1..22", "run a TPC-H query"),
    (".help", "", "show this"),
    (".quit", "", "leave; so does Ctrl-D"),
];
const HELP: &str = "
End a statement with a semicolon. Tab completes, Ctrl-R searches the history,
and Ctrl-C stops a query and keeps its estimate. To stop sooner by a rule:

  SELECT ... ERROR WITHIN 1%;     SET error = '1%';     RESET error;

SET also takes time, fraction, confidence, bounds, assume_range, seed,
exact, twin and no_index.";

pub fn run(database: &Database) -> Result<()> {
    let mut session = Session::new(database);
    if !io::stdin().is_terminal() {
        return run_text(&mut session, &script::read(None)?).map(drop);
    }
    let config = Config::builder().completion_type(CompletionType::List).auto_add_history(true);
    let mut editor = Editor::with_config(config.max_history_size(MAX_HISTORY_ENTRIES)?.build())?;
    editor.set_helper(Some(Editing(database.clone())));
    let history = std::env::var_os("DBO_HISTORY")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".dbo_history")));
    // The shell is still of use without a history, as in a home that cannot be written.
    if let Some(path) = &history {
        let _ = editor.load_history(path);
    }
    writeln!(
        io::stderr(),
        "dbo {} on {}. Type .help for help.",
        env!("CARGO_PKG_VERSION"),
        database.store().directory().display()
    )?;
    loop {
        interrupt::carry_on();
        let text = match editor.readline("dbo> ") {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        if let Some(path) = &history {
            let _ = editor.append_history(path);
        }
        match run_text(&mut session, &text) {
            Ok(ControlFlow::Break(())) => return Ok(()),
            Ok(ControlFlow::Continue(())) => {}
            Err(error) => writeln!(io::stderr(), "error: {error:#}")?,
        }
    }
}

/// Runs any mix of statements and commands, as when several are pasted at once. `.quit` gives `Break`.
fn run_text(session: &mut Session, text: &str) -> Result<ControlFlow<()>> {
    for part in editing::parts(text).into_iter().take_while(|_| !interrupt::was_pressed()) {
        match part.trim().trim_end_matches(';') {
            ".quit" | ".exit" => return Ok(ControlFlow::Break(())),
            line if line.starts_with('.') => command(session, line)?,
            _ => session.run(part)?,
        }
    }
    Ok(ControlFlow::Continue(()))
}

fn command(session: &mut Session, line: &str) -> Result<()> {
    let (name, argument) =
        line.split_once(char::is_whitespace).map_or((line, ""), |(name, rest)| (name, rest.trim()));
    let (_, form, _) = COMMANDS
        .iter()
        .find(|(own, ..)| *own == name)
        .with_context(|| format!("there is no command {name}; .help lists them"))?;
    let mut out = io::stdout();
    match (name, argument, argument.parse()) {
        (".tables", "", _) => session.run("SHOW TABLES")?,
        (".describe", table, _) if !table.is_empty() => {
            session.run(&format!("DESCRIBE {table}"))?
        }
        (".format", format, _) if let Ok(format) = Format::from_str(format, true) => {
            session.style.format = format
        }
        (".timer", "on" | "off", _) => session.style.shows_time = argument == "on",
        (".settings", "", _) => session
            .options
            .settings()
            .iter()
            .try_for_each(|(name, value)| writeln!(out, "{name:<12}{value}"))?,
        (".read", path, _) if !path.is_empty() => {
            session.run(&script::read(Some(Path::new(path.trim_matches(['\'', '"']))))?)?
        }
        (".demo", _, Ok(number)) => session.run(&script::demo_query(number)?)?,
        (".tpch", _, Ok(number)) => session.run(&script::tpch_query(number, session.database)?)?,
        (".help", ..) => {
            COMMANDS.iter().try_for_each(|(name, form, effect)| {
                writeln!(out, "{:<24}{effect}", format!("{name} {form}"))
            })?;
            writeln!(out, "{HELP}")?;
        }
        _ => bail!("write {name} {form}"),
    }
    Ok(())
}
