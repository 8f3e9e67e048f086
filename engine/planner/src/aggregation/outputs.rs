//! Compiling the expressions above an aggregate, and deriving the formulas that bound them.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Metadata, Schema};
use datafusion::common::{Column, DFSchema, DFSchemaRef, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Operator, WindowFrameBound, WindowFrameUnits, cast, lit,
};
use datafusion::physical_expr::PhysicalExpr;
use dbo_common::error::Result;
use dbo_estimator::{Formula, Function};
use dbo_executor::plan::windows::{self, Window};
use dbo_executor::plan::{Aggregate, Certainty, Output, Outputs};
use dbo_sql::dialect::{ROUND_TO_EVEN, Simplifier, arithmetic_parts, physical};
use dbo_sql::inspect::constant;

use super::{Top, simplifier};
use crate::ranges::resolution;

/// Compiles the steps of `top`, which work on the keys and `aggregates` of each group.
pub(crate) fn outputs(
    top: Top,
    result: &DFSchema,
    aggregates: &[Aggregate],
    state: &SessionState,
) -> Result<Outputs> {
    let nullable = top.base.schema().iter().map(|(qualifier, field)| {
        (qualifier.cloned(), Arc::new(field.as_ref().clone().with_nullable(true)))
    });
    let mut fields: Vec<_> = nullable.collect();
    let keys = fields.len() - aggregates.len();
    let schema_of =
        |fields: &[_]| DFSchema::new_with_metadata(fields.to_vec(), Metadata::default());
    let group_schema = schema_of(&fields)?.inner().clone();
    for (number, call) in top.windows.iter().enumerate() {
        fields.push((
            None,
            Field::new(windows::column_name(number), call.get_type(&schema_of(&fields)?)?, true)
                .into(),
        ));
    }
    fields.extend(
        (!top.windows.is_empty())
            .then(|| (None, Field::new(windows::POSITION, DataType::UInt32, true).into())),
    );
    let schema = Arc::new(schema_of(&fields)?);
    let simplifier = simplifier(&schema, state);
    let mut builder = Builder {
        schema,
        keys,
        aggregates,
        state,
        simplifier,
        known: Vec::new(),
        windows: Vec::new(),
        needs_all_groups: Vec::new(),
    };

    // A window has bounds only if its frames will hold the same groups in the end, and no row is in
    // two groups.
    let has_sets = top.base.expressions().iter().any(|key| matches!(key, Expr::GroupingSet(_)));
    let are_frames_fixed =
        !has_sets && !top.having.iter().any(|condition| builder.is_estimated(condition));
    let windows = top
        .windows
        .iter()
        .map(|call| builder.window(call, are_frames_fixed))
        .collect::<Result<_>>()?;
    let columns =
        top.columns.iter().map(|expr| builder.output(expr)).collect::<Result<Vec<_>>>()?;
    let row_schema = builder.schema.inner().clone();
    let fields = columns.iter().zip(result.fields()).map(|(column, field)| {
        Ok(Field::new(field.name(), column.expr.data_type(&row_schema)?, true))
    });
    let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
    let having = conjunction(top.having);
    let mut margins = Vec::new();
    having.iter().try_for_each(|condition| builder.find_margins(condition, &mut margins))?;
    margins.extend((!top.qualify.is_empty()).then_some(Certainty::Unbounded));
    let order = top
        .order
        .iter()
        .map(|key| Ok((builder.output(&key.expr)?, SortOptions::new(!key.asc, key.nulls_first))));
    Ok(Outputs {
        order: order.collect::<Result<_>>()?,
        having: having.map(|condition| builder.physical(condition)).transpose()?,
        qualify: conjunction(top.qualify)
            .map(|condition| builder.physical(condition))
            .transpose()?,
        windows,
        row_schema,
        needs_all_groups: builder.needs_all_groups,
        known: builder.known,
        skip: top.skip,
        fetch: top.fetch,
        group_schema,
        schema,
        columns,
        margins,
    })
}

/// Compiles expressions on the row of a group: its keys, then its aggregates, then its windows.
struct Builder<'a> {
    schema: DFSchemaRef,
    /// The number of keys, which are the first columns of `schema`.
    keys: usize,
    aggregates: &'a [Aggregate],
    state: &'a SessionState,
    simplifier: Simplifier,
    /// The exact values to which [`Formula::Known`] refers.
    known: Vec<Arc<dyn PhysicalExpr>>,
    /// The formula of each window compiled so far, if it has one.
    windows: Vec<Option<Formula>>,
    /// For each window, whether it has bounds only once every group has been seen.
    needs_all_groups: Vec<bool>,
}

impl Builder<'_> {
    fn physical(&self, expr: Expr) -> Result<Arc<dyn PhysicalExpr>> {
        let expr =
            if matches!(expr, Expr::Column(_)) { expr } else { self.simplifier.simplify(expr)? };
        Ok(physical(&expr, &self.schema, self.state.execution_props())?)
    }

    fn output(&mut self, expr: &Expr) -> Result<Output> {
        Ok(Output { expr: self.physical(expr.clone())?, certainty: self.certainty(expr)? })
    }

    fn certainty(&mut self, expr: &Expr) -> Result<Certainty> {
        if !self.is_estimated(expr) {
            return Ok(Certainty::Exact);
        }
        if let Some(&Aggregate::OrderStatistic(statistic)) = self.plain_aggregate(expr) {
            return Ok(Certainty::OrderStatistic(statistic));
        }
        Ok(self.formula(expr)?.map_or(Certainty::Unbounded, Certainty::Bounded))
    }

    /// Adds a margin for each comparison of estimates in a HAVING `condition`. A margin is the
    /// difference of the two sides, so the comparison is decided once its bounds exclude zero.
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
            margins.push(sides.map_or(Certainty::Unbounded, |(a, b)| Certainty::Bounded(a - b)));
        }
        Ok(())
    }

    /// The position of a column among the estimated ones, which follow the keys. It is `None` for a
    /// key.
    fn estimated(&self, name: &Column) -> Option<usize> {
        self.schema.maybe_index_of_column(name)?.checked_sub(self.keys)
    }

    fn is_estimated(&self, expr: &Expr) -> bool {
        expr.column_refs().into_iter().any(|name| self.estimated(name).is_some())
    }

    /// The aggregate that `expr` refers to, if it does nothing more than cast that to a double.
    fn plain_aggregate(&self, expr: &Expr) -> Option<&Aggregate> {
        match expr {
            Expr::Column(name) => self.aggregates.get(self.estimated(name)?),
            Expr::Cast(cast) if *cast.field.data_type() == DataType::Float64 => {
                self.plain_aggregate(&cast.expr)
            }
            _ => None,
        }
    }

    /// Compiles a window call, and records its formula if it can have bounds.
    fn window(&mut self, call: &Expr, are_frames_fixed: bool) -> Result<Window> {
        let Expr::WindowFunction(call) = &self.simplifier.simplify(call.clone())? else {
            unreachable!("a window has a function")
        };
        let name = call.fun.name();
        let params = &call.params;
        let is_linear = match name {
            "sum" | "avg" | "first_value" | "last_value" | "nth_value" => true,
            "lag" | "lead" => params.args.len() < 3,
            _ => false,
        };
        let mut keys =
            params.partition_by.iter().chain(params.order_by.iter().map(|key| &key.expr));
        let is_plain = params.filter.is_none()
            && params.null_treatment.is_none()
            && !params.distinct
            && !keys.any(|key| self.is_estimated(key));
        let inner = if are_frames_fixed && is_linear && is_plain {
            self.formula(&params.args[0])?
        } else {
            None
        };
        // A window of windows would take time in the cube of the groups.
        let inner = inner.filter(|inner| !inner.has_frames());
        let window = Window::new(call, inner.is_some(), &self.schema, self.state.execution_props());
        // A sum over the groups with certain keys is a total like any other, to which an unseen
        // group is just more unseen rows. A frame that counts groups would shift.
        let frame = &params.window_frame;
        let is_by_keys = frame.units == WindowFrameUnits::Range
            || [&frame.start_bound, &frame.end_bound]
                .iter()
                .all(|end| end.is_unbounded() || **end == WindowFrameBound::CurrentRow);
        self.needs_all_groups.push(
            !(name == "sum" && is_by_keys && inner.as_ref().is_some_and(Formula::is_additive)),
        );
        self.windows.push(inner.map(|inner| Formula::Over {
            frame: self.windows.len(),
            inner: inner.into(),
            is_mean: name == "avg",
        }));
        window
    }

    /// Translates `expr` into a formula of totals, or returns `None` if the estimator cannot bound
    /// it.
    fn formula(&mut self, expr: &Expr) -> Result<Option<Formula>> {
        let data_type = expr.get_type(&self.schema)?;
        if !data_type.is_numeric() {
            return Ok(None);
        }
        if !self.is_estimated(expr) {
            let value = self.simplifier.simplify(cast(expr.clone(), DataType::Float64))?;
            if let Some(value) = constant(&value) {
                return Ok(Some(Formula::Constant(value)));
            }
            self.known.push(self.physical(value)?);
            return Ok(Some(Formula::Known(self.known.len() - 1)));
        }
        let rounded = |inner: Formula, slack: f64| {
            if slack > 0.0 { Formula::Rounded(inner.into(), slack) } else { inner }
        };
        if let Some((left, operator, right)) = arithmetic_parts(expr) {
            return Ok(self.formula(left)?.zip(self.formula(right)?).map(
                |(a, b)| match operator {
                    Operator::Plus => a + b,
                    Operator::Minus => a - b,
                    Operator::Multiply => a * b,
                    _ => rounded(a / b, resolution(&data_type)),
                },
            ));
        }
        Ok(match expr {
            Expr::Column(name) => self.estimated(name).and_then(|position| {
                match position.checked_sub(self.aggregates.len()) {
                    None => self.aggregates[position].formula(),
                    Some(window) => self.windows[window].clone(),
                }
            }),
            Expr::Negative(inner) => {
                self.formula(inner)?.map(|inner| Formula::Constant(0.0) - inner)
            }
            Expr::Cast(cast) => {
                let is_coarser =
                    resolution(&data_type) > resolution(&cast.expr.get_type(&self.schema)?);
                self.formula(&cast.expr)?.map(|inner| {
                    rounded(inner, if is_coarser { resolution(&data_type) } else { 0.0 })
                })
            }
            Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                ("//", [a, b]) => {
                    self.formula(a)?.zip(self.formula(b)?).map(|(a, b)| rounded(a / b, 1.0))
                }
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
                ("sqrt", [inner]) => self.formula(inner)?.map(|inner| inner.power(0.5)),
                ("power" | "pow", [inner, exponent]) if data_type.is_floating() => self
                    .formula(inner)?
                    .zip(constant(exponent))
                    .map(|(inner, exponent)| inner.power(exponent)),
                ("exp", [inner]) => self
                    .formula(inner)?
                    .map(|inner| Formula::Apply(Function::Exponential, inner.into())),
                ("abs", [inner]) => self
                    .formula(inner)?
                    .map(|inner| Formula::Apply(Function::Absolute, inner.into())),
                (name @ ("ln" | "log" | "log10" | "log2"), [inner]) => {
                    self.formula(inner)?.map(|inner| {
                        let base = match name {
                            "ln" => std::f64::consts::E,
                            "log2" => 2.0,
                            _ => 10.0,
                        };
                        Formula::Apply(Function::Logarithm, inner.into())
                            / Formula::Constant(base.ln())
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
