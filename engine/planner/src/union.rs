//! Planning a UNION ALL at the top of a query, branch by branch.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, FetchType, LogicalPlan, SkipType};
use dbo_common::error::Result;
use dbo_executor::context::Planning;
use dbo_executor::plan::{Plan, Planned, Sort, Union, unsupported};

use crate::Planner;
use crate::flatten::Top;
use crate::rewrite::project_as;

/// A UNION ALL with what the query does above it.
struct UnionShape {
    branches: Vec<LogicalPlan>,
    /// The schema of the union itself.
    schema: SchemaRef,
    /// For each column of the result, its position in a branch.
    columns: Vec<usize>,
    sort: Sort,
}

impl Planner {
    /// Plans `query` as a union. It returns `None` unless `query` only filters, projects, sorts and
    /// limits the rows of a UNION ALL.
    pub(crate) fn union(&self, query: &LogicalPlan) -> Planned<Option<Plan>> {
        let Some(UnionShape { branches, schema, columns, sort }) = shape(query)? else {
            return Ok(None);
        };
        let branches =
            branches.iter().map(|branch| self.plan(branch)).collect::<Result<Vec<_>>>()?;
        let reason = |plan: &Plan| {
            if let Plan::Conventional(node) = plan { node.reason.clone() } else { None }
        };
        if let Some(mut reasons) = branches.iter().map(reason).collect::<Option<Vec<_>>>() {
            return unsupported(reasons.swap_remove(0));
        }
        let is_estimated =
            sort.skip == 0 && sort.fetch.is_none() && branches.iter().any(may_have_estimates);
        let union = Union {
            branches,
            branch_schema: nullable(&schema),
            sort,
            columns,
            schema: nullable(query.schema().inner()),
            is_estimated,
        };
        Ok(Some(Plan::Union(union.into())))
    }
}

fn may_have_estimates(plan: &Plan) -> bool {
    plan.has_estimates()
        || matches!(plan, Plan::Deferred(node) if Top::of_aggregate(&node.query).is_some())
}

fn nullable(schema: &Schema) -> SchemaRef {
    let fields = schema
        .fields()
        .iter()
        .map(|field| Field::new(field.name(), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Finds the UNION ALL under `plan`, if a union node can do all that lies above it.
fn shape(plan: &LogicalPlan) -> Result<Option<UnionShape>> {
    use LogicalPlan::{Filter, Limit, Projection, SubqueryAlias};
    let of_branches = |branches| UnionShape {
        branches,
        schema: plan.schema().inner().clone(),
        columns: (0..plan.schema().fields().len()).collect(),
        sort: Sort::default(),
    };
    let input = match plan {
        LogicalPlan::Union(_) => {
            return Ok(Some(of_branches(branches(plan).into_iter().cloned().collect())));
        }
        Projection(_) | SubqueryAlias(_) | Filter(_) | LogicalPlan::Sort(_) | Limit(_) => {
            plan.inputs()[0]
        }
        _ => return Ok(None),
    };
    let Some(mut union) = shape(input)? else { return Ok(None) };
    let is_limited = union.sort.skip > 0 || union.sort.fetch.is_some();
    let branch_column = |expr: &Expr| Some(union.columns[position(expr, input.schema())?]);
    match plan {
        SubqueryAlias(_) => {}
        Projection(projection)
            if let Some(columns) = projection.expr.iter().map(branch_column).collect() =>
        {
            union.columns = columns
        }
        _ if is_limited => return Ok(None),
        LogicalPlan::Sort(sort) => {
            let keys = sort.expr.iter().map(|key| {
                Some((branch_column(&key.expr)?, SortOptions::new(!key.asc, key.nulls_first)))
            });
            let Some(keys) = keys.collect() else { return Ok(None) };
            union.sort = Sort { keys, skip: 0, fetch: sort.fetch };
        }
        Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
            (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
                union.sort = Sort { skip, fetch, ..union.sort }
            }
            _ => return Ok(None),
        },
        // Any other projection or filter is done in each branch.
        _ if union.sort.keys.is_empty()
            && plan.expressions().iter().all(|expr| !expr.is_volatile()) =>
        {
            let in_branch = |branch: &LogicalPlan| {
                let columns =
                    union.columns.iter().zip(input.schema().fields()).map(|(&column, field)| {
                        Expr::from(branch.schema().qualified_field(column))
                            .cast_to(field.data_type(), branch.schema())
                    });
                let columns = columns.collect::<Result<Vec<_>, _>>()?;
                let rows = project_as(branch.clone().into(), columns.into_iter(), input)?;
                Ok(plan.with_new_exprs(plan.expressions(), vec![rows])?)
            };
            return Ok(Some(of_branches(
                union.branches.iter().map(in_branch).collect::<Result<_>>()?,
            )));
        }
        _ => return Ok(None),
    }
    Ok(Some(union))
}

/// Lists the branches of `plan`, looking through nested unions.
fn branches(plan: &LogicalPlan) -> Vec<&LogicalPlan> {
    match plan {
        LogicalPlan::Union(union) => {
            union.inputs.iter().flat_map(|input| branches(input)).collect()
        }
        // A projection that only makes types agree can be skipped, as every branch is cast to the
        // union's types in the end.
        LogicalPlan::Projection(projection)
            if matches!(*projection.input, LogicalPlan::Union(_))
                && projection
                    .expr
                    .iter()
                    .map(|expr| position(expr, projection.input.schema()))
                    .eq((0..projection.input.schema().fields().len()).map(Some)) =>
        {
            branches(&projection.input)
        }
        _ => vec![plan],
    }
}

/// The position of the column that `expr` refers to, looking through aliases and casts that keep
/// its value.
fn position(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Column(name) => schema.maybe_index_of_column(name),
        Expr::Alias(alias) => position(&alias.expr, schema),
        Expr::Cast(cast) => {
            let is_kept = match (cast.expr.get_type(schema).ok()?, cast.field.data_type()) {
                (DataType::Decimal256(_, from), DataType::Decimal128(_, to)) => from == *to,
                (from, to) => {
                    from.is_string() && to.is_string()
                        || from.is_numeric() && *to == DataType::Float64
                }
            };
            position(&cast.expr, schema).filter(|_| is_kept)
        }
        _ => None,
    }
}
