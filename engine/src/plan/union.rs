//! A UNION ALL at the top of a statement, whose branches are estimated one by one.

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

/// How the rows of the branches make the result.
pub(crate) struct Union {
    /// Both go by the columns of the branches.
    pub columns: Vec<usize>,
    pub order: Vec<(usize, SortOptions)>,
    pub schema: SchemaRef,
}

impl Union {
    /// `None` unless `plan` only picks and sorts the columns of a UNION ALL.
    pub fn of(plan: &LogicalPlan) -> Option<(Self, Vec<&LogicalPlan>)> {
        let schema = plan.schema().inner().clone();
        let input = match plan {
            LogicalPlan::Union(_) => {
                return Some((
                    Self {
                        columns: (0..schema.fields().len()).collect(),
                        order: Vec::new(),
                        schema,
                    },
                    branches(plan),
                ));
            }
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Sort(_) => {
                plan.inputs()[0]
            }
            _ => return None,
        };
        let (mut union, branches) = Self::of(input)?;
        let source = |expr: &Expr| Some(union.columns[position(expr, input.schema())?]);
        match plan {
            LogicalPlan::Projection(projection) => {
                union.columns = projection.expr.iter().map(source).collect::<Option<_>>()?
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                union.order = sort
                    .expr
                    .iter()
                    .map(|key| {
                        Some((source(&key.expr)?, SortOptions::new(!key.asc, key.nulls_first)))
                    })
                    .collect::<Option<_>>()?;
            }
            LogicalPlan::Sort(_) => return None,
            _ => {}
        }
        Some((Self { schema, ..union }, branches))
    }
}

fn branches(plan: &LogicalPlan) -> Vec<&LogicalPlan> {
    match plan {
        LogicalPlan::Union(union) => {
            union.inputs.iter().flat_map(|input| branches(input)).collect()
        }
        // Types are made to agree by a projection, and the result's are given to all at the end.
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

/// Of a column, whose value any cast keeps.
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
