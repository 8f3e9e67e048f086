//! Finding the tables, views and files that a query reads.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use dbo_formats::Format;
use sqlparser::ast::{self, Ident, TableFactor, VisitorMut};

use crate::parse::table_name;

/// Finds what a query reads, and gives each file a name as a table.
#[derive(Default)]
pub(super) struct Relations {
    pub names: Vec<String>,
    pub files: Vec<(String, PathBuf, Option<Format>)>,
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
        let stem = Ident::with_quote(
            '"',
            Path::new(&path).file_prefix().unwrap_or_default().to_string_lossy(),
        );
        alias.get_or_insert(ast::TableAlias {
            explicit: true,
            name: stem,
            columns: Vec::new(),
            at: None,
        });
        (*name, *args) = (Ident::with_quote('"', &own_name).into(), None);
        self.files.push((own_name, path.into(), format));
        ControlFlow::Continue(())
    }
}

/// For `'path'`, and for `read_csv('path')` and its like.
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
