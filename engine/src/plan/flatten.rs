//! Flattening a logical plan into lists of expressions: those above its one aggregate, and those
//! below it. Any other shape has no estimate.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, NullEquality, TableReference};
use datafusion::logical_expr::{
    Aggregate, Expr, FetchType, Join, JoinType, LogicalPlan, Operator, SkipType, SortExpr,
    TableScan, Volatility, binary_expr, when,
};

use super::{Planned, no_estimate, sets, windows};
use crate::exact::stored_table;
use crate::expr::{Input, Inputs, schema_with_rowid};

/// Substituting columns can double an expression at every level of a query.
const MAX_SUBSTITUTED_NODES: usize = 100_000;
/// Compiling takes time in proportion to size times depth.
const MAX_DEPTH: usize = 200;

/// What is done with the groups, in terms of the aggregate's own columns.
pub(super) struct Top<'a> {
    pub aggregate: &'a Aggregate,
    pub columns: Vec<Expr>,
    pub having: Vec<Expr>,
    /// Each adds a column, and `qualify` then filters as HAVING does before them.
    pub windows: Vec<Expr>,
    pub qualify: Vec<Expr>,
    pub order: Vec<SortExpr>,
    pub skip: usize,
    pub fetch: Option<usize>,
}

/// What is aggregated, in terms of stored columns.
#[derive(Default)]
pub(super) struct Body {
    pub inputs: Vec<Input>,
    /// Those of WHERE and of inner joins.
    pub conditions: Vec<Expr>,
    /// For each input, those of the outer join that makes it optional.
    pub outer_conditions: Vec<Vec<Expr>>,
    pub keys: Vec<Expr>,
    /// See [`sets::keys_and_sets`].
    pub sets: Vec<u64>,
    pub aggregates: Vec<Expr>,
}

pub(super) fn top(plan: &LogicalPlan) -> Planned<Top<'_>> {
    let input = match plan {
        LogicalPlan::Aggregate(aggregate) => {
            let columns = aggregate.schema.iter().map(Expr::from).collect();
            return Ok(Top {
                aggregate,
                columns,
                having: Vec::new(),
                windows: Vec::new(),
                qualify: Vec::new(),
                order: Vec::new(),
                skip: 0,
                fetch: None,
            });
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Limit(_) => plan.inputs()[0],
        _ if !plan.exists(|node| Ok(matches!(node, LogicalPlan::Aggregate(_))))? => {
            return no_estimate("it computes no aggregate");
        }
        other => return no_estimate(format!("it has {} above an aggregate", describe(other))),
    };
    let mut top = top(input)?;
    let is_limited = top.skip > 0 || top.fetch.is_some();
    let resolve = |expr: &Expr| substitute(expr, input.schema(), &top.columns);
    match plan {
        LogicalPlan::Projection(projection) => {
            top.columns = projection.expr.iter().map(resolve).collect::<Planned<_>>()?
        }
        LogicalPlan::SubqueryAlias(_) => {}
        _ if is_limited => return no_estimate("it works on the result of a LIMIT"),
        LogicalPlan::Filter(filter) if top.windows.is_empty() => {
            top.having.push(resolve(&filter.predicate)?)
        }
        LogicalPlan::Filter(filter) => top.qualify.push(resolve(&filter.predicate)?),
        LogicalPlan::Window(_) if !top.qualify.is_empty() => {
            return no_estimate("it has a window function on rows that another has filtered");
        }
        LogicalPlan::Window(window) => {
            for call in window.window_expr.iter().map(resolve).collect::<Planned<Vec<_>>>()? {
                top.columns.push(Expr::Column(Column::new_unqualified(windows::column_name(
                    top.windows.len(),
                ))));
                top.windows.push(call);
            }
        }
        LogicalPlan::Sort(sort) => {
            top.order = sort
                .expr
                .iter()
                .map(|key| Ok(key.with_expr(resolve(&key.expr)?)))
                .collect::<Planned<_>>()?;
            top.fetch = sort.fetch;
        }
        LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
            (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
                (top.skip, top.fetch) = (skip, fetch)
            }
            _ => return no_estimate("its LIMIT or OFFSET is not a plain number"),
        },
        _ => unreachable!("other nodes were refused above"),
    }
    Ok(top)
}

pub(super) fn body(aggregate: &Aggregate) -> Planned<Body> {
    let mut body = Body::default();
    let columns = body.add(&aggregate.input, None)?;
    let resolve = |expr| substitute(expr, aggregate.input.schema(), &columns);
    let (keys, sets) = sets::keys_and_sets(&aggregate.group_expr)?;
    (body.keys, body.sets) = (keys.into_iter().map(resolve).collect::<Planned<_>>()?, sets);
    body.aggregates = aggregate.aggr_expr.iter().map(resolve).collect::<Planned<_>>()?;
    Ok(body)
}

impl Body {
    /// Takes in the inputs and conditions of `plan`, and gives its columns.
    fn add(&mut self, plan: &LogicalPlan, alias: Option<&str>) -> Planned<Vec<Expr>> {
        match plan {
            LogicalPlan::TableScan(scan) => self.add_scan(scan, alias),
            LogicalPlan::SubqueryAlias(named) => self.add(&named.input, Some(named.alias.table())),
            LogicalPlan::Projection(projection) => {
                let columns = self.add(&projection.input, None)?;
                projection
                    .expr
                    .iter()
                    .map(|expr| substitute(expr, projection.input.schema(), &columns))
                    .collect()
            }
            LogicalPlan::Filter(filter) => {
                let columns = self.add(&filter.input, None)?;
                self.conditions.push(substitute(
                    &filter.predicate,
                    filter.input.schema(),
                    &columns,
                )?);
                Ok(columns)
            }
            LogicalPlan::Join(join) => self.add_join(join),
            other => no_estimate(format!(
                "it has {} below its aggregate, which a sample of rows would bias",
                describe(other)
            )),
        }
    }

    fn add_scan(&mut self, scan: &TableScan, alias: Option<&str>) -> Planned<Vec<Expr>> {
        let Some(table) = stored_table(scan) else {
            return no_estimate(format!("{} is not a stored table", scan.table_name));
        };
        if self.inputs.len() == Inputs::MAX_LEN {
            return no_estimate(format!("it joins more than {} tables", Inputs::MAX_LEN));
        }
        let mut name = alias.unwrap_or(table.name()).to_owned();
        while self.inputs.iter().any(|input| input.name == name) {
            name.push('\'');
        }
        let columns = scan
            .projected_schema
            .fields()
            .iter()
            .map(|field| column(&name, field.name()))
            .collect();
        self.inputs.push(Input { name, table, is_optional: false });
        self.outer_conditions.push(Vec::new());
        Ok(columns)
    }

    fn add_join(&mut self, join: &Join) -> Planned<Vec<Expr>> {
        let optional_side = match join.join_type {
            JoinType::Inner => None,
            JoinType::Left => Some(1),
            JoinType::Right => Some(0),
            other => {
                return no_estimate(format!("it has a {} join", other.to_string().to_uppercase()));
            }
        };
        let (mut columns, mut optional) = (Vec::new(), None);
        for (side, plan) in [&join.left, &join.right].into_iter().enumerate() {
            let (input, earlier_conditions) = (self.inputs.len(), self.conditions.len());
            let side_columns = self.add(plan, None)?;
            if optional_side == Some(side) {
                if self.inputs.len() > input + 1 {
                    return no_estimate("the optional side of an outer join is itself a join");
                }
                self.inputs[input].is_optional = true;
                self.outer_conditions[input] = self.conditions.split_off(earlier_conditions);
                optional = Some((input, columns.len()..columns.len() + side_columns.len()));
            }
            columns.extend(side_columns);
        }
        let equals = if join.null_equality == NullEquality::NullEqualsNull {
            Operator::IsNotDistinctFrom
        } else {
            Operator::Eq
        };
        let on =
            join.on.iter().map(|(left, right)| binary_expr(left.clone(), equals, right.clone()));
        let conditions = on
            .chain(join.filter.clone())
            .map(|condition| substitute(&condition, &join.schema, &columns));
        let conditions = conditions.collect::<Planned<Vec<_>>>()?;
        let Some((input, positions)) = optional else {
            self.conditions.extend(conditions);
            return Ok(columns);
        };
        self.outer_conditions[input].extend(conditions);
        // A computed column of the optional side, even a constant, is NULL where no row was found.
        let Input { name, table, .. } = &self.inputs[input];
        for computed in
            columns[positions].iter_mut().filter(|expr| !matches!(expr, Expr::Column(_)))
        {
            let schema = schema_with_rowid(table);
            let Some(witness) = schema.fields().iter().rfind(|field| !field.is_nullable()) else {
                return no_estimate("the optional side of an outer join has computed columns");
            };
            *computed = when(column(name, witness.name()).is_not_null(), computed.clone()).end()?;
        }
        Ok(columns)
    }
}

fn column(input: &str, name: &str) -> Expr {
    Expr::Column(Column::new(Some(TableReference::bare(input)), name))
}

/// Replaces each column of `schema` by the expression at its position in `columns`.
fn substitute(expr: &Expr, schema: &DFSchema, columns: &[Expr]) -> Planned<Expr> {
    let mut nodes = 0;
    let substituted = expr.clone().transform_up(|part| match part {
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        Expr::Column(name) if nodes <= MAX_SUBSTITUTED_NODES => {
            let replacement = &columns[schema.index_of_column(&name)?];
            replacement.apply(|_| {
                nodes += 1;
                Ok(TreeNodeRecursion::Continue)
            })?;
            Ok(Transformed::yes(replacement.clone()))
        }
        other => Ok(Transformed::no(other)),
    })?;
    match obstacle(&substituted.data) {
        Some(reason) => no_estimate(reason),
        None if nodes > MAX_SUBSTITUTED_NODES => no_estimate("one of its expressions is too large"),
        None => Ok(substituted.data),
    }
}

/// Why our own kernels must leave `expr` to DataFusion's operators, if they must.
pub(crate) fn obstacle(expr: &Expr) -> Option<&'static str> {
    fn at_depth(expr: &Expr, depth: usize) -> Option<&'static str> {
        let depth = match expr {
            _ if depth > MAX_DEPTH => return Some("one of its expressions is too deep"),
            Expr::ScalarSubquery(_)
            | Expr::InSubquery(_)
            | Expr::Exists(_)
            | Expr::SetComparison(_)
            | Expr::OuterReferenceColumn(..) => {
                return Some("it has a subquery in an expression");
            }
            Expr::GroupingSet(_) => return Some("it has ROLLUP, CUBE or GROUPING SETS"),
            Expr::HigherOrderFunction(_) | Expr::Placeholder(_) => {
                return Some("it has a lambda or a placeholder");
            }
            Expr::ScalarFunction(call)
                if call.func.signature().volatility == Volatility::Volatile =>
            {
                return Some("it calls a function whose value changes, such as random()");
            }
            // Chains of AND and OR are compiled as lists.
            Expr::BinaryExpr(binary) if binary.op.is_logic_operator() => depth,
            _ => depth + 1,
        };
        let mut found = None;
        let visited = expr.apply_children(|child| {
            found = found.or_else(|| at_depth(child, depth));
            Ok(TreeNodeRecursion::Continue)
        });
        visited.ok().and(found)
    }
    at_depth(expr, 0)
}

fn describe(plan: &LogicalPlan) -> &'static str {
    match plan {
        LogicalPlan::Aggregate(_) => "another aggregate",
        LogicalPlan::Window(_) => "a window function",
        LogicalPlan::Union(_) => "a UNION",
        LogicalPlan::Distinct(_) => "DISTINCT",
        LogicalPlan::Limit(_) => "a LIMIT",
        LogicalPlan::Sort(_) => "an ORDER BY",
        LogicalPlan::Join(_) => "a join",
        LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => "a list of values",
        LogicalPlan::Unnest(_) => "UNNEST",
        _ => "a nested query",
    }
}
