//! Constructors for nodes of the syntax tree.
//!
//! A query that dbo writes is built from these, and is never printed and parsed. The printer
//! guesses which quotes are escaped already, so a user's name or text could change, or turn into
//! SQL.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, Ident, ObjectName, Query, Select, SelectItem, SetExpr,
    TableAlias, TableFactor, TableWithJoins, Value, WildcardAdditionalOptions,
};

/// A name that is taken as it is, whatever it holds.
pub fn name(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub fn column(column: &str) -> Expr {
    Expr::Identifier(name(column))
}

pub(crate) fn null() -> Expr {
    Expr::value(Value::Null)
}

pub(crate) fn text(text: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(text.to_owned()))
}

pub(crate) fn number(number: impl ToString) -> Expr {
    Expr::value(Value::Number(number.to_string(), false))
}

pub(crate) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

pub(crate) fn cast(operand: Expr, data_type: ast::DataType) -> Expr {
    Expr::Cast { kind: ast::CastKind::Cast, expr: operand.into(), data_type, format: None }
}

/// Takes an expression out of its place, and leaves NULL there.
pub(crate) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, null())
}

pub(crate) fn argument(expr: Expr) -> FunctionArg {
    FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr))
}

pub(crate) fn call(function: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    Expr::Function(call_of(Ident::new(function), arguments))
}

pub(crate) fn call_of(function: Ident, arguments: impl IntoIterator<Item = Expr>) -> ast::Function {
    ast::Function {
        name: function.into(),
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args: arguments.into_iter().map(argument).collect(),
            clauses: Vec::new(),
        }),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    }
}

/// `count(*)`, of the rows that pass any `filter`.
pub(crate) fn count(filter: Option<Expr>) -> Expr {
    Expr::Function(ast::Function {
        filter: filter.map(Box::new),
        ..call_of("count".into(), [number(1)])
    })
}

/// The select item `expr AS alias`.
pub fn item(expr: Expr, alias: &str) -> SelectItem {
    SelectItem::ExprWithAlias { expr, alias: name(alias) }
}

/// The select item `*`, without the `excluded` columns.
pub(crate) fn all_but(excluded: Vec<Ident>) -> SelectItem {
    let names: Vec<ObjectName> = excluded.into_iter().map(Into::into).collect();
    let opt_exclude = (!names.is_empty()).then_some(ast::ExcludeSelectItem::Multiple(names));
    SelectItem::Wildcard(WildcardAdditionalOptions { opt_exclude, ..Default::default() })
}

pub(crate) fn all() -> SelectItem {
    all_but(Vec::new())
}

/// The select item `table.*`.
pub(crate) fn all_of(table: Ident) -> SelectItem {
    let table = ast::SelectItemQualifiedWildcardKind::ObjectName(table.into());
    SelectItem::QualifiedWildcard(table, Default::default())
}

/// The alias `table (columns)`. The columns keep their names if none is given.
pub(crate) fn alias(table: Ident, columns: impl IntoIterator<Item = Ident>) -> TableAlias {
    let columns =
        columns.into_iter().map(|name| ast::TableAliasColumnDef { name, data_type: None });
    TableAlias { explicit: true, name: table, columns: columns.collect(), at: None }
}

/// A table, or with `arguments` the call of a table function.
pub(crate) fn table(name: ObjectName, arguments: Option<Vec<Expr>>) -> TableFactor {
    let args = arguments.map(|arguments| ast::TableFunctionArgs {
        args: arguments.into_iter().map(argument).collect(),
        settings: None,
    });
    TableFactor::Table {
        name,
        args,
        alias: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

/// A subquery in FROM.
pub(crate) fn derived(subquery: Box<Query>, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery, alias, sample: None }
}

/// A FROM clause with one table.
pub(crate) fn from(relation: TableFactor) -> Vec<TableWithJoins> {
    vec![TableWithJoins { relation, joins: Vec::new() }]
}

/// A SELECT with no further clause.
pub fn select(projection: Vec<SelectItem>, from: Vec<TableWithJoins>) -> Select {
    Select {
        projection,
        from,
        select_token: AttachedToken::empty(),
        optimizer_hints: Vec::new(),
        distinct: None,
        select_modifiers: None,
        top: None,
        top_before_distinct: false,
        exclude: None,
        into: None,
        lateral_views: Vec::new(),
        prewhere: None,
        selection: None,
        connect_by: Vec::new(),
        group_by: ast::GroupByExpr::Expressions(Vec::new(), Vec::new()),
        cluster_by: Vec::new(),
        distribute_by: Vec::new(),
        sort_by: Vec::new(),
        having: None,
        named_window: Vec::new(),
        qualify: None,
        window_before_qualify: false,
        value_table_mode: None,
        flavor: ast::SelectFlavor::Standard,
    }
}

/// A body that holds the place of one that has been taken out.
pub(crate) fn no_body() -> SetExpr {
    SetExpr::Table(ast::Table { table_name: None, schema_name: None }.into())
}

/// A query with no WITH, ORDER BY or LIMIT.
pub(crate) fn query_of(body: SetExpr) -> Box<Query> {
    Box::new(Query {
        body: body.into(),
        with: None,
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    })
}

pub fn query(select: Select) -> Box<Query> {
    query_of(SetExpr::Select(select.into()))
}

/// Adds a WITH query to `query`, before any that it has.
pub(crate) fn define(query: &mut Query, alias: TableAlias, definition: Box<Query>) {
    let with = query.with.get_or_insert_with(|| ast::With {
        with_token: AttachedToken::empty(),
        recursive: false,
        cte_tables: Vec::new(),
    });
    let definition = ast::Cte {
        alias: TableAlias { explicit: false, ..alias },
        query: definition,
        from: None,
        materialized: None,
        closing_paren_token: AttachedToken::empty(),
    };
    with.cte_tables.insert(0, definition);
}

/// Selects these `columns` of a table, a view or a file, or all of them if none is given.
pub fn select_from(source: ObjectName, columns: Vec<Ident>) -> Box<Query> {
    let items = match columns.is_empty() {
        true => vec![all()],
        false => columns.into_iter().map(Expr::Identifier).map(SelectItem::UnnamedExpr).collect(),
    };
    query(select(items, from(table(source, None))))
}

/// Has `query` give its rows by these `columns`, ascending.
pub fn ordered(mut query: Box<Query>, columns: impl IntoIterator<Item = Expr>) -> Box<Query> {
    let keys = columns.into_iter().map(|expr| ast::OrderByExpr {
        expr,
        options: Default::default(),
        with_fill: None,
    });
    query.order_by = Some(ast::OrderBy {
        kind: ast::OrderByKind::Expressions(keys.collect()),
        interpolate: None,
    });
    query
}

/// Selects one value of the `key` columns that several rows of a table share, if there is one
/// without NULLs.
pub fn repeated_key(source: &str, key: &[&str]) -> Box<Query> {
    let columns = || key.iter().map(|own| column(own));
    let items = columns().map(SelectItem::UnnamedExpr).collect();
    let mut repeated = query(Select {
        selection: columns()
            .map(|own| Expr::IsNotNull(own.into()))
            .reduce(|all, next| binary(all, BinaryOperator::And, next)),
        group_by: ast::GroupByExpr::Expressions(columns().collect(), Vec::new()),
        having: Some(binary(count(None), BinaryOperator::Gt, number(1))),
        ..select(items, from(table(name(source).into(), None)))
    });
    repeated.limit_clause = Some(ast::LimitClause::LimitOffset {
        limit: Some(number(1)),
        offset: None,
        limit_by: Vec::new(),
    });
    repeated
}
