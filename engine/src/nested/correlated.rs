//! A correlated subquery as a function of the outer row.
//!
//! Looking up each outer row's group needs no preparation, but reads a group again for every row that
//! asks. So, as with a sieve, all groups are computed once when lookups have cost a part of that.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Metadata, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result as DataFusionResult};
use datafusion::logical_expr::interval_arithmetic::Interval as Bounds;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use dbo_common::error::{Error, Result};
use dbo_common::handle::Handle;
use dbo_common::unplanned::{Planned, Unplanned};
use dbo_estimator::Interval;
use dbo_sql::dialect::physical;
use dbo_sql::evaluate::evaluate;
use dbo_sql::exprs::inline;
use dbo_sql::inspect::list;

use super::Planner;
use super::reduction::{Reduction, call_name};
use crate::expr::{Compiler, Inputs, SUBQUERY};
use crate::groupwise::Aggregates;
use crate::online::Probe;
use crate::plan::{
    Body, Joins, MIN_SAMPLED_ROWS, aggregated_range, lookup_cost, parameter, simplifier,
    simplify_all,
};

/// With more tuples than this for each outer row, lookups are not even begun.
const MAX_LOOKUP_TUPLES: f64 = 256.0;
/// Rough costs in nanoseconds of adding a tuple to its group, and of storing a group.
const TUPLE_COST: f64 = 15.0;
const GROUP_COST: f64 = 60.0;
/// All groups are computed once lookups have cost this share of that.
const RENT_SHARE: f64 = 0.25;

pub(super) struct Correlated {
    references: Vec<Expr>,
    first: Way,
    /// What would take over from it, until that is built.
    pending: Mutex<Option<Reduction>>,
    whole: OnceLock<Way>,
    lookups: AtomicU64,
    handle: Handle,
}

struct Way {
    probe: Probe,
    result: Arc<dyn PhysicalExpr>,
    /// The parameters, and then the aggregates.
    schema: SchemaRef,
    /// How many lookups cost as much as computing all groups.
    worth_of_whole: f64,
    lines: Vec<String>,
    /// That of its values, if it is known.
    range: Option<Interval>,
}

impl Way {
    /// With `is_optional` it is refused if all groups had better be computed at once.
    fn new(
        reduction: &Reduction,
        references: &[Expr],
        is_optional: bool,
        planner: &Arc<Planner>,
    ) -> Planned<Self> {
        let source =
            planner.source(Body::with_parameters(&reduction.rows, references)?, None, true)?;
        let inputs = Inputs::new(source.body.inputs.clone())?;
        let (simplifier, properties) =
            (simplifier(&inputs.schema, &planner.state), planner.state.execution_props());
        let mut compiler = Compiler::new(&inputs, properties);
        let (_, joins) = source.compile(&[], &simplifier, &mut compiler)?;
        // To hash one table is as much work as to compute its groups, but less than to join it first.
        let is_costly = joins.steps.iter().any(|step| {
            let is_hashed = step.index.is_none() && step.table.rows() > MIN_SAMPLED_ROWS;
            step.fan_out > if is_hashed && joins.steps.len() == 1 { 2.0 } else { MAX_LOOKUP_TUPLES }
        });
        if is_optional && is_costly {
            return Err(Unplanned::NoEstimate(String::new()));
        }
        let calls = simplify_all(&source.body.resolve_all(&reduction.calls)?, &simplifier)?;

        let parameters = inputs
            .schema
            .iter()
            .take(references.len())
            .map(|(qualifier, field)| Ok((qualifier.cloned(), field.clone())));
        let results = calls.iter().enumerate().map(|(number, call)| {
            Ok((None, Field::new(call_name(number), call.get_type(&inputs.schema)?, true).into()))
        });
        let schema = Arc::new(DFSchema::new_with_metadata(
            parameters.chain(results).collect::<Result<_>>()?,
            Metadata::default(),
        )?);
        let result = reduction.result.clone().transform_up(|part| match part {
            Expr::OuterReferenceColumn(_, name) => {
                Ok(Transformed::yes(Expr::Column(parameter(&name))))
            }
            other => Ok(Transformed::no(other)),
        });
        let formula = crate::plan::simplifier(&schema, &planner.state).simplify(result.data()?)?;
        let result = physical(&formula, &schema, properties)?;

        let (lines, worth_of_whole) =
            (joins.explain(&inputs, "", |_| None), worth_of_whole(&joins));
        let before = planner.budget.partition_bytes().saturating_sub(planner.made().bytes);
        let mut free_bytes = before;
        let probe = Probe::new(
            joins,
            Aggregates::new(&calls, &mut compiler)?,
            &mut free_bytes,
            planner.handle.interrupt(None),
        )?;
        planner.made().bytes += before - free_bytes;
        let operands: Vec<_> =
            schema.iter().take(references.len()).map(Expr::from).chain(calls).collect();
        let range = aggregated_range(
            &inline(&formula, &schema, &operands)?,
            probe.max_tuples(),
            &mut compiler,
        );
        Ok(Self { probe, result, schema: schema.inner().clone(), worth_of_whole, lines, range })
    }
}

fn worth_of_whole(joins: &Joins) -> f64 {
    let Some(step) = joins.steps.first() else { return f64::INFINITY };
    let (filter, rows) = (&joins.filters[step.input], f64::from(step.table.rows()));
    let later_fan_out: f64 = joins.steps[1..].iter().map(|step| step.fan_out.max(1.0)).product();
    let whole = rows
        * (filter.cost()
            + filter.selectivity() * later_fan_out * TUPLE_COST
            + filter.selectivity().min(step.fan_out.recip()) * GROUP_COST);
    whole
        / (lookup_cost(step.table.rows()) * (1.0 + step.fan_out) / 2.0
            + step.fan_out * (filter.cost() + (later_fan_out - 1.0) * TUPLE_COST))
}

impl Correlated {
    /// A call whose arguments are still outer references.
    pub fn call(reduction: Reduction, planner: &Arc<Planner>) -> Planned<Expr> {
        let (references, mut pending) = (reduction.references()?, reduction.decorrelated()?);
        let first = match Way::new(&reduction, &references, pending.is_some(), planner) {
            Err(refusal)
                if refusal.is_for_exact_engine()
                    && let Some(whole) = pending.take() =>
            {
                Way::new(&whole, &references, false, planner)?
            }
            outcome => outcome?,
        };
        let (data_type, mut made) = (first.result.data_type(&first.schema)?, planner.made());
        let name = format!("{SUBQUERY}{}", made.subqueries.len() + 1);
        made.lines.push(match &reduction.keys()[..] {
            [] => format!("{name} runs for each outer row"),
            keys => format!(
                "{name} is groupwise on {}, and looks up each outer row's group",
                list(keys, ", ")
            ),
        });
        made.lines.extend(first.lines.clone());
        let arguments = references.clone();
        let subquery = Arc::new(Self {
            references,
            first,
            pending: pending.into(),
            whole: OnceLock::new(),
            lookups: 0.into(),
            handle: planner.handle.clone(),
        });
        made.subqueries.push(subquery.clone());
        Ok(ScalarUDF::from(Function {
            signature: Signature::any(arguments.len(), Volatility::Immutable),
            name,
            data_type,
            subquery,
        })
        .call(arguments))
    }

    pub fn lookups(&self) -> u64 {
        self.lookups.load(Relaxed)
    }

    /// A run has made so many `lookups`, and has `odds` times as much still to do.
    pub fn make_whole_if_due(&self, lookups: u64, odds: f64, planner: &Arc<Planner>) -> Result<()> {
        let (lookups, worth) = (lookups as f64, self.first.worth_of_whole);
        let is_due = lookups >= RENT_SHARE * worth && lookups * odds > worth;
        let Some(reduction) =
            self.pending.lock().unwrap_or_else(PoisonError::into_inner).take_if(|_| is_due)
        else {
            return Ok(());
        };
        match Way::new(&reduction, &self.references, false, planner) {
            Ok(whole) => drop(self.whole.set(whole)),
            Err(Unplanned::Failed(Error::Cancelled)) => return Err(Error::Cancelled),
            // It may have failed on a group that no outer row asks for.
            Err(_) => {}
        }
        Ok(())
    }

    fn run(&self, mut columns: Vec<ArrayRef>, len: usize) -> Result<ArrayRef> {
        self.lookups.fetch_add(len as u64, Relaxed);
        let way = self.whole.get().unwrap_or(&self.first);
        columns.extend(way.probe.run(columns.clone(), len, self.handle.interrupt(None))?);
        evaluate(&way.result, &RecordBatch::try_new(way.schema.clone(), columns)?)
    }
}

struct Function {
    name: String,
    signature: Signature,
    data_type: DataType,
    subquery: Arc<Correlated>,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.data_type.clone())
    }

    /// As doubles, for the pad of a sum over it.
    fn evaluate_bounds(&self, _: &[&Bounds]) -> DataFusionResult<Bounds> {
        let range = self.subquery.first.range;
        Bounds::make(range.map(|range| range.low), range.map(|range| range.high))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let fields = self.subquery.first.schema.fields();
        let columns = call.args.into_iter().zip(fields).map(|(values, field)| {
            values.cast_to(field.data_type(), None)?.into_array(call.number_rows)
        });
        Ok(self.subquery.run(columns.collect::<DataFusionResult<_>>()?, call.number_rows)?.into())
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
