//! The expressions above the aggregate: how each is computed, and what can be said of its error.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Metadata, Schema, SchemaRef};
use datafusion::common::{Column, DFSchema, DFSchemaRef, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use dbo_estimator::{Formula, Layout};

use super::flatten::Top;
use super::ranges::resolution;
use super::{Aggregate, simplifier};
use crate::error::Result;
use crate::expr::physical;
use crate::sql::{ROUND_TO_EVEN, arithmetic_parts};

pub(crate) struct Outputs {
    /// The keys and then the aggregates of each group.
    pub group_schema: SchemaRef,
    pub schema: SchemaRef,
    pub columns: Vec<Output>,
    pub having: Option<Arc<dyn PhysicalExpr>>,
    /// For each comparison in HAVING, the difference of its sides. A group's place is decided once
    /// all their bounds exclude zero.
    pub margins: Vec<Certainty>,
    pub order: Vec<(Output, SortOptions)>,
    pub skip: usize,
    pub fetch: Option<usize>,
    /// The doubles to which [`Formula::Known`] refers.
    pub known: Vec<Arc<dyn PhysicalExpr>>,
}

pub(crate) struct Output {
    pub expr: Arc<dyn PhysicalExpr>,
    pub certainty: Certainty,
}

#[derive(PartialEq)]
pub(crate) enum Certainty {
    /// It depends on the group's keys alone.
    Exact,
    Bounded(Formula),
    /// It depends on estimates in a way for which there are no valid bounds.
    Unbounded,
}

impl Outputs {
    pub(super) fn new(
        top: Top,
        result: &DFSchema,
        aggregates: &[Aggregate],
        state: &SessionState,
    ) -> Result<Self> {
        let nullable = top.aggregate.schema.iter().map(|(qualifier, field)| {
            (qualifier.cloned(), Arc::new(field.as_ref().clone().with_nullable(true)))
        });
        let schema =
            Arc::new(DFSchema::new_with_metadata(nullable.collect(), Metadata::default())?);
        let simplifier = simplifier(&schema, state);
        let mut builder = Builder { schema, aggregates, state, simplifier, known: Vec::new() };

        let columns =
            top.columns.iter().map(|expr| builder.output(expr)).collect::<Result<Vec<_>>>()?;
        let group_schema = builder.schema.inner().clone();
        let fields = columns.iter().zip(result.fields()).map(|(column, field)| {
            Ok(Field::new(field.name(), column.expr.data_type(&group_schema)?, true))
        });
        let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        let (having, mut margins) = (conjunction(top.having), Vec::new());
        having.iter().try_for_each(|condition| builder.find_margins(condition, &mut margins))?;
        let order = top.order.iter().map(|key| {
            Ok((builder.output(&key.expr)?, SortOptions::new(!key.asc, key.nulls_first)))
        });
        Ok(Self {
            order: order.collect::<Result<_>>()?,
            having: having.map(|condition| builder.physical(condition)).transpose()?,
            known: builder.known,
            skip: top.skip,
            fetch: top.fetch,
            group_schema,
            schema,
            columns,
            margins,
        })
    }

    /// The moments that each group must keep.
    pub fn layout(&self, totals: usize) -> Layout {
        let outputs = self.columns.iter().chain(self.order.iter().map(|(key, _)| key));
        let certainties = outputs.map(|output| &output.certainty).chain(&self.margins);
        Layout::new(totals, certainties.filter_map(Certainty::formula))
    }
}

impl Certainty {
    pub fn formula(&self) -> Option<&Formula> {
        match self {
            Self::Bounded(formula) => Some(formula),
            _ => None,
        }
    }
}

struct Builder<'a> {
    schema: DFSchemaRef,
    aggregates: &'a [Aggregate],
    state: &'a SessionState,
    simplifier: ExprSimplifier,
    known: Vec<Arc<dyn PhysicalExpr>>,
}

impl Builder<'_> {
    fn physical(&self, expr: Expr) -> Result<Arc<dyn PhysicalExpr>> {
        let expr =
            if matches!(expr, Expr::Column(_)) { expr } else { self.simplifier.simplify(expr)? };
        physical(&expr, &self.schema, self.state.execution_props())
    }

    fn output(&mut self, expr: &Expr) -> Result<Output> {
        Ok(Output { expr: self.physical(expr.clone())?, certainty: self.certainty(expr)? })
    }

    fn certainty(&mut self, expr: &Expr) -> Result<Certainty> {
        if !self.is_estimated(expr) {
            return Ok(Certainty::Exact);
        }
        Ok(self.formula(expr)?.map_or(Certainty::Unbounded, Certainty::Bounded))
    }

    fn find_margins(&mut self, condition: &Expr, margins: &mut Vec<Certainty>) -> Result<()> {
        use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
        let compared: Vec<(&Expr, &Expr)> = match condition {
            _ if !self.is_estimated(condition) => Vec::new(),
            Expr::Not(inner) => return self.find_margins(inner, margins),
            Expr::BinaryExpr(BinaryExpr { left, op: And | Or, right }) => {
                return [left, right].iter().try_for_each(|side| self.find_margins(side, margins));
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Eq | NotEq | Lt | LtEq | Gt | GtEq,
                right,
            }) => vec![(left, right)],
            Expr::Between(between) => {
                vec![(&between.expr, &between.low), (&between.expr, &between.high)]
            }
            _ => {
                margins.push(Certainty::Unbounded);
                Vec::new()
            }
        };
        for (left, right) in compared {
            let sides = self.formula(left)?.zip(self.formula(right)?);
            margins.push(sides.map_or(Certainty::Unbounded, |(a, b)| {
                Certainty::Bounded(Formula::Subtract(a.into(), b.into()))
            }));
        }
        Ok(())
    }

    fn aggregate(&self, name: &Column) -> Option<Aggregate> {
        let keys = self.schema.fields().len() - self.aggregates.len();
        Some(self.aggregates[self.schema.maybe_index_of_column(name)?.checked_sub(keys)?])
    }

    fn is_estimated(&self, expr: &Expr) -> bool {
        expr.column_refs().into_iter().any(|name| self.aggregate(name).is_some())
    }

    fn formula(&mut self, expr: &Expr) -> Result<Option<Formula>> {
        let data_type = expr.get_type(&self.schema)?;
        if !data_type.is_numeric() {
            return Ok(None);
        }
        if !self.is_estimated(expr) {
            self.known.push(self.physical(cast(expr.clone(), DataType::Float64))?);
            return Ok(Some(Formula::Known(self.known.len() - 1)));
        }
        let rounded = |inner: Formula, slack: f64| {
            if slack > 0.0 { Formula::Rounded(inner.into(), slack) } else { inner }
        };
        if let Some((left, operator, right)) = arithmetic_parts(expr) {
            return Ok(self.formula(left)?.zip(self.formula(right)?).map(
                |(a, b)| match operator {
                    Operator::Plus => Formula::Add(a.into(), b.into()),
                    Operator::Minus => Formula::Subtract(a.into(), b.into()),
                    Operator::Multiply => Formula::Multiply(a.into(), b.into()),
                    _ => rounded(Formula::Divide(a.into(), b.into()), resolution(&data_type)),
                },
            ));
        }
        Ok(match expr {
            Expr::Column(name) => self.aggregate(name).map(Aggregate::formula),
            Expr::Negative(inner) => self
                .formula(&lit(0.0))?
                .zip(self.formula(inner)?)
                .map(|(a, b)| Formula::Subtract(a.into(), b.into())),
            Expr::Cast(cast) => {
                let is_coarser =
                    resolution(&data_type) > resolution(&cast.expr.get_type(&self.schema)?);
                self.formula(&cast.expr)?.map(|inner| {
                    rounded(inner, if is_coarser { resolution(&data_type) } else { 0.0 })
                })
            }
            Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                // An estimate with bounds is not NULL.
                ("coalesce" | "nvl", [inner, ..]) if self.is_estimated(inner) => {
                    self.formula(inner)?
                }
                ("nullif", [inner, other]) => {
                    self.formula(inner)?.zip(self.formula(other)?).map(|(value, other)| {
                        Formula::Provided(
                            value.clone().into(),
                            Formula::Subtract(value.into(), other.into()).into(),
                        )
                    })
                }
                (ROUND_TO_EVEN, [inner]) => self.formula(inner)?.map(|inner| rounded(inner, 0.5)),
                ("round", [inner, places @ ..]) => {
                    let places = self.simplifier.simplify(cast(
                        places.first().cloned().unwrap_or(lit(0)),
                        DataType::Int32,
                    ))?;
                    let Expr::Literal(ScalarValue::Int32(Some(places)), _) = places else {
                        return Ok(None);
                    };
                    self.formula(inner)?.map(|inner| rounded(inner, 0.5 / 10f64.powi(places)))
                }
                _ => None,
            },
            _ => None,
        })
    }
}
