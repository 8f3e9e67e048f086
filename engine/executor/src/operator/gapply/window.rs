//! Window functions on all the groups of a slice at once.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, UInt32Array, UInt64Array, new_empty_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{concat, is_null, take};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunctionParams};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, WindowFunctionDefinition, cast};
use datafusion::physical_expr::window::WindowExpr;
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_kernels::mask::gather;
use dbo_sql::dialect::physical_window;
use dbo_sql::inspect::constant;
use dbo_sql::ordered::{Run, Starts, shifted, spans};
use dbo_sql::skylines::Skyline;

use super::Aggregates;
use super::arrangement::{Arranged, Arrangement, Order};
use super::programs::VectorCall;
use crate::expr::{Columns, Compiler, Tuples, Values};
use crate::plan::{Planned, unsupported};

/// Functions that share their partitions and their order.
pub struct Windows {
    pub arrangement: Arrangement,
    functions: Vec<Function>,
}

enum Function {
    RowNumber,
    Rank {
        is_dense: bool,
    },
    /// LAG, or with a negative distance LEAD.
    Shift {
        values: Values,
        distance: i64,
        default: Option<Values>,
    },
    Whole(Aggregates),
    Vector(VectorCall),
    Skyline(Skyline, Vec<Values>),
    /// DataFusion runs it on one group at a time.
    Other(Arc<dyn WindowExpr>, Columns),
}

fn is_over_whole_partition(params: &WindowFunctionParams) -> bool {
    params.order_by.is_empty()
        && params.window_frame.start_bound.is_unbounded()
        && params.window_frame.end_bound.is_unbounded()
}

/// The same call without its window, if that is the whole partition.
pub fn as_aggregate(call: &Expr) -> Option<Expr> {
    let Expr::WindowFunction(call) = call else { return None };
    let (WindowFunctionDefinition::AggregateUDF(function), params) =
        (&call.fun, call.params.clone())
    else {
        return None;
    };
    is_over_whole_partition(&params).then(|| {
        Expr::AggregateFunction(AggregateFunction::new_udf(
            function.clone(),
            params.args,
            params.distinct,
            params.filter,
            Vec::new(),
            params.null_treatment,
        ))
    })
}

impl Windows {
    pub fn new(
        calls: &[Expr],
        keys: &[Expr],
        order: &Order,
        output: usize,
        later: &[Expr],
        compiler: &mut Compiler,
    ) -> Planned<Self> {
        let functions =
            calls.iter().map(|call| Function::new(call, compiler)).collect::<Planned<Vec<_>>>()?;
        let limit = |condition: &Expr| match condition {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Operator::Lt | Operator::LtEq | Operator::Eq,
                right,
            }) if matches!(**left, Expr::Column(_))
                && compiler.inputs.used_by(left) == 1 << output =>
            {
                constant(right).map(|most| most as usize)
            }
            _ => None,
        };
        // No more tuples of a group can pass a later condition on their row number.
        let kept = later
            .iter()
            .flat_map(split_conjunction)
            .filter_map(limit)
            .min()
            .filter(|_| matches!(functions[..], [Function::RowNumber]));
        Ok(Self {
            arrangement: Arrangement::new(order, keys, kept.map(|kept| [kept, 0]), compiler)?,
            functions,
        })
    }

    /// The functions, if they can all take one long vector piece by piece.
    pub fn causal(&self) -> Option<Vec<&VectorCall>> {
        self.functions
            .iter()
            .map(|function| {
                if let Function::Vector(call) = function {
                    Some(call).filter(|call| call.compiled.is_causal())
                } else {
                    None
                }
            })
            .collect()
    }

    /// If so, it leaves only the tuples that are in their group's skyline.
    pub fn is_skyline(&self) -> bool {
        matches!(self.functions[..], [Function::Skyline(..)])
    }

    /// The tuples by group and in order, and the functions' values.
    pub fn apply(
        &self,
        tuples: &Tuples,
        ids: &[u32],
        groups: usize,
        interrupt: Interrupt,
    ) -> Result<(Tuples, Vec<ArrayRef>)> {
        let Arranged { places, starts } = self.arrangement.arrange(tuples, ids, groups)?;
        let (spans, starts): (Vec<_>, Starts) = (spans(&starts).collect(), starts.into());
        let sorted = tuples.take(&places);
        let columns = self.functions.iter().map(|function| match function {
            Function::RowNumber => Ok(Arc::new(UInt64Array::from_iter_values(
                spans.iter().flat_map(|span| 1..=span.len() as u64),
            )) as _),
            Function::Rank { is_dense } => {
                let keys = self.arrangement.sort_keys(&sorted)?;
                Ok(ranks(&spans, *is_dense, |place| keys.are_equal(place as u32 - 1, place as u32)))
            }
            Function::Vector(call) => {
                call.run(&mut Run::default(), &call.read(&sorted)?, &starts)?.along(&starts)
            }
            Function::Skyline(skyline, dimensions) => {
                let dimensions = dimensions.iter().map(|values| values.evaluate(&sorted));
                let marks =
                    skyline.marks(&dimensions.collect::<Result<Vec<_>>>()?, &spans, interrupt)?;
                Ok(Arc::new(BooleanArray::from(marks)) as _)
            }
            Function::Shift { values, distance, default } => {
                let sources = shifted(spans.iter().cloned(), *distance);
                let found = take(&values.evaluate(&sorted)?, &sources, None)?;
                default.as_ref().map_or(Ok(found.clone()), |default| {
                    Ok(zip(&is_null(&sources)?, &default.evaluate(&sorted)?, &found)?)
                })
            }
            Function::Whole(aggregate) => Ok(take(
                &aggregate.of_groups(tuples, ids, groups)?[0],
                &UInt32Array::from(gather(ids, &places)),
                None,
            )?),
            Function::Other(function, columns) => {
                let rows = columns.read(&sorted)?;
                let parts =
                    spans.iter().map(|span| function.evaluate(&rows.slice(span.start, span.len())));
                let parts = parts.collect::<Result<Vec<_>, _>>()?;
                Ok(if parts.is_empty() {
                    new_empty_array(function.field()?.data_type())
                } else {
                    concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?
                })
            }
        });
        let columns: Vec<ArrayRef> = columns.collect::<Result<_>>()?;
        if self.is_skyline() {
            let members: Vec<_> = columns[0].as_boolean().values().set_indices_u32().collect();
            return Ok((
                sorted.take(&members),
                vec![Arc::new(BooleanArray::from(vec![true; members.len()]))],
            ));
        }
        Ok((sorted, columns))
    }
}

impl Function {
    fn new(call: &Expr, compiler: &mut Compiler) -> Planned<Self> {
        let Expr::WindowFunction(window) = call else {
            return unsupported(format!("{call} is no window function"));
        };
        if let Some(call) = VectorCall::new(call, compiler)? {
            return Ok(Self::Vector(call));
        }
        let arguments = &window.params.args;
        if let Some(skyline) = Skyline::of(call) {
            let dimensions =
                arguments.iter().map(|dimension| Values::for_sorting(dimension, compiler));
            return Ok(Self::Skyline(skyline.clone(), dimensions.collect::<Result<_>>()?));
        }
        let distance = arguments
            .get(1)
            .map_or(Some(1.0), constant)
            .filter(|_| window.params.null_treatment.is_none());
        Ok(match (window.fun.name(), distance, as_aggregate(call)) {
            (.., Some(aggregate)) => Self::Whole(Aggregates::new(&[aggregate], compiler)?),
            ("row_number", ..) => Self::RowNumber,
            (name @ ("rank" | "dense_rank"), ..) => Self::Rank { is_dense: name == "dense_rank" },
            (name @ ("lag" | "lead"), Some(distance), _) => {
                let data_type = compiler.data_type(call)?;
                let mut typed =
                    |expr: &Expr| Values::new(&cast(expr.clone(), data_type.clone()), compiler);
                Self::Shift {
                    values: typed(&arguments[0])?,
                    distance: if name == "lag" { distance } else { -distance } as i64,
                    default: arguments.get(2).map(typed).transpose()?,
                }
            }
            _ => {
                let columns = Columns::of(call, compiler.inputs)?;
                Self::Other(physical_window(call, &columns.schema, compiler.properties)?, columns)
            }
        })
    }
}

/// `is_tied` says whether a place has the keys of the one before.
fn ranks(spans: &[Range<usize>], is_dense: bool, is_tied: impl Fn(usize) -> bool) -> ArrayRef {
    let mut ranks: Vec<u64> = Vec::new();
    for (span, place) in spans.iter().flat_map(|span| span.clone().map(move |place| (span, place)))
    {
        ranks.push(match place - span.start {
            0 => 1,
            _ if is_tied(place) => ranks[place - 1],
            _ if is_dense => ranks[place - 1] + 1,
            before => before as u64 + 1,
        });
    }
    Arc::new(UInt64Array::from(ranks))
}
