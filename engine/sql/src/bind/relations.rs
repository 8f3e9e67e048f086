//! Finding the tables, views and files that a query reads.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use dbo_formats::Format;
use sqlparser::ast::{self, TableFactor, VisitMut, VisitorMut};

use crate::parse::table_name;
use crate::rewrite::build;

/// What a query reads.
#[derive(Default)]
pub(super) struct Relations {
    /// The name of a table, a view or a WITH query for each time that one is used.
    pub names: Vec<String>,
    pub files: Vec<FileUse>,
}

/// A file in a FROM clause.
pub(super) struct FileUse {
    /// The name by which the query now refers to it.
    pub name: String,
    pub path: PathBuf,
    /// The format that a call such as `read_csv` asks for.
    pub format: Option<Format>,
}

impl Relations {
    /// Finds what `query` reads, and replaces each file there by the name of a table.
    pub fn of(query: &mut ast::Query) -> Self {
        let mut relations = Self::default();
        let _ = query.visit(&mut relations);
        relations
    }
}

impl VisitorMut for Relations {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        let TableFactor::Table { name, alias, args, .. } = factor else {
            return ControlFlow::Continue(());
        };
        let Some((path, format)) = file_of(name, args.as_ref()) else {
            self.names.extend(table_name(name).ok().filter(|_| args.is_none()));
            return ControlFlow::Continue(());
        };
        let own_name = format!("file {}", self.files.len() + 1);
        let stem = Path::new(&path).file_prefix().unwrap_or_default().to_string_lossy();
        alias.get_or_insert(build::alias(build::name(&stem), []));
        *name = build::name(&own_name).into();
        *args = None;
        self.files.push(FileUse { name: own_name, path: path.into(), format });
        ControlFlow::Continue(())
    }
}

/// The path and any format, if a table is written as `'path'`, or as a call such as
/// `read_csv('path')`.
fn file_of(
    name: &ast::ObjectName,
    arguments: Option<&ast::TableFunctionArgs>,
) -> Option<(String, Option<Format>)> {
    let [ast::ObjectNamePart::Identifier(name)] = &name.0[..] else { return None };
    match arguments.map(|arguments| &arguments.args[..]) {
        None => (name.quote_style == Some('\'')).then(|| (name.value.clone(), None)),
        Some([ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(ast::Expr::Value(path)))]) => {
            let format = Format::named(
                name.value.to_lowercase().strip_prefix("read_")?.trim_end_matches("_auto"),
            )?;
            Some((path.value.clone().into_string()?, Some(format)))
        }
        Some(_) => None,
    }
}
