//! Window functions on all the groups of a slice at once.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, UInt32Array, UInt64Array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_null, take};
use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, WindowFunctionDefinition, cast};
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_kernels::mask::gather;
use dbo_sql::dialect::AggregateKind;
use dbo_sql::inspect::constant;
use dbo_sql::ordered::{Starts, shifted, spans};
use dbo_sql::skylines::Skyline;

use super::Aggregates;
use super::arrangement::{Arranged, Arrangement, Order};
use super::carry::Piece;
use super::frames::{FrameCall, Method};
use super::programs::VectorCall;
use crate::expr::{Compiler, Tuples, Values};
use crate::plan::{Planned, unsupported};

/// Functions that share their partitions and their order.
pub(super) struct Windows {
    pub arrangement: Arrangement,
    pub functions: Vec<Function>,
    /// The type of each function's values.
    pub types: Vec<DataType>,
    /// The name of each function in error messages.
    pub names: Vec<String>,
}

pub(super) enum Function {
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
    /// One aggregate of the whole partition.
    Aggregate(Aggregates),
    Vector(VectorCall),
    /// A one-time skyline, and its dimensions.
    Skyline(Skyline, Vec<Values>),
    /// A skyline that emits its changes, and its arguments.
    Changes(Skyline, Vec<Values>),
    /// Any other function, which DataFusion runs on one partition at a time.
    Other(FrameCall),
}

/// The same call without its window, if that is the whole partition and has no order.
pub fn as_aggregate(call: &Expr) -> Option<Expr> {
    let Expr::WindowFunction(call) = call else { return None };
    without_window(call).filter(|_| call.params.order_by.is_empty())
}

/// The same call without its window, if that is the whole partition and its order does not matter.
fn without_window(call: &WindowFunction) -> Option<Expr> {
    let WindowFunctionDefinition::AggregateUDF(function) = &call.fun else { return None };
    let params = call.params.clone();
    let frame = &params.window_frame;
    let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
    let ignores_order = params.order_by.is_empty() || AggregateKind::of(function.name()).is_some();
    (is_whole && ignores_order).then(|| {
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
        // A later condition such as `row_number <= 3` means that only the first tuples are needed.
        let kept = later
            .iter()
            .flat_map(split_conjunction)
            .filter_map(limit)
            .min()
            .filter(|_| matches!(functions[..], [Function::RowNumber]));
        let name = |(call, function): (&Expr, &Function)| match (call, function) {
            (_, Function::Vector(call)) => call.text().to_owned(),
            (_, Function::Skyline(..) | Function::Changes(..)) => "SKYLINE OF".to_owned(),
            (Expr::WindowFunction(call), _) => format!("the frame of {}()", call.fun.name()),
            _ => call.to_string(),
        };
        let fields = compiler.inputs.list[output].table.schema().fields();
        Ok(Self {
            types: fields.iter().map(|field| field.data_type().clone()).collect(),
            names: calls.iter().zip(&functions).map(name).collect(),
            arrangement: Arrangement::new(order, keys, kept.map(|kept| [kept, 0]), compiler)?,
            functions,
        })
    }

    /// Whether the only function is a one-time skyline, in which case only its members are emitted.
    pub fn is_skyline(&self) -> bool {
        matches!(self.functions[..], [Function::Skyline(..)])
    }

    fn methods(&self) -> impl Iterator<Item = Method> {
        self.functions.iter().filter_map(|function| match function {
            Function::Other(call) => Some(call.method),
            _ => None,
        })
    }

    /// How often a large partition must be read in order before any value can be given.
    pub fn passes(&self) -> usize {
        let passes = self.functions.iter().map(|function| match function {
            Function::Vector(call) => call.compiled.passes(),
            Function::Other(call) => usize::from(call.method == Method::AtLastRow),
            _ => 0,
        });
        passes.max().unwrap_or(0)
    }

    /// Whether a value depends on the last of its tuple's peers.
    pub fn needs_last_peers(&self) -> bool {
        self.methods().any(|method| matches!(method, Method::AtLastPeer | Method::CumeDist))
    }

    /// Whether the functions can run in one pass, over pieces that may end anywhere and without
    /// knowing the length of the partition.
    pub fn can_stream(&self) -> bool {
        let needs_partition =
            |own: &Function| matches!(own, Function::Aggregate(_) | Function::Skyline(..));
        self.passes() == 0
            && self.methods().all(|method| method == Method::Sliding)
            && !self.functions.iter().any(needs_partition)
    }

    /// Reads what the functions need of some consecutive tuples of a partition.
    pub fn read_piece(&self, sorted: Tuples) -> Result<Piece> {
        let needs_ties = self.needs_last_peers()
            || self.methods().any(|method| method == Method::PercentRank)
            || self.functions.iter().any(|function| matches!(function, Function::Rank { .. }));
        let arguments = self.functions.iter().map(|function| function.arguments(&sorted));
        Ok(Piece {
            arguments: arguments.collect::<Result<_>>()?,
            ties: if needs_ties { self.arrangement.ties(&sorted)? } else { Vec::new() },
            tuples: sorted,
        })
    }

    /// Gives the tuples by group and in order, and the functions' values.
    pub fn apply(
        &self,
        tuples: &Tuples,
        ids: &[u32],
        groups: usize,
        interrupt: Interrupt,
    ) -> Result<(Tuples, Vec<ArrayRef>)> {
        let Arranged { positions, starts } = self.arrangement.arrange(tuples, ids, groups)?;
        let starts = Starts::from(starts);
        let sorted = tuples.take(&positions);
        let columns = self.functions.iter().map(|function| match function {
            Function::RowNumber => {
                let mut numbers = Vec::with_capacity(sorted.len());
                spans(&starts).for_each(|span| numbers.extend(1..span.len() as u64 + 1));
                Ok(Arc::new(UInt64Array::from(numbers)) as _)
            }
            Function::Rank { is_dense } => {
                let ties = self.arrangement.ties(&sorted)?;
                let mut values = Vec::with_capacity(ties.len());
                for span in spans(&starts) {
                    let mut ranks = Ranks::default();
                    values.extend(ties[span].iter().map(|&tie| ranks.advance(tie).get(*is_dense)));
                }
                Ok(Arc::new(UInt64Array::from(values)) as _)
            }
            Function::Vector(call) => call.run(&sorted, &starts)?.along(&starts),
            Function::Skyline(skyline, _) => {
                let spans: Vec<_> = spans(&starts).collect();
                let marks = skyline.marks(&function.arguments(&sorted)?, &spans, interrupt)?;
                Ok(Arc::new(BooleanArray::from(marks)) as _)
            }
            Function::Changes(skyline, _) => {
                skyline.changes(&function.arguments(&sorted)?, &starts, interrupt)
            }
            Function::Shift { values, distance, default } => {
                let sources = shifted(spans(&starts), *distance);
                let found = take(&values.evaluate(&sorted)?, &sources, None)?;
                default.as_ref().map_or(Ok(found.clone()), |default| {
                    Ok(zip(&is_null(&sources)?, &default.evaluate(&sorted)?, &found)?)
                })
            }
            Function::Aggregate(aggregate) => Ok(take(
                &aggregate.of_groups(tuples, ids, groups)?[0],
                &UInt32Array::from(gather(ids, &positions)),
                None,
            )?),
            Function::Other(call) => call.evaluate(&call.columns.read(&sorted)?, &starts),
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
        let mut dimensions = || {
            let dimensions = arguments.iter().map(|own| Values::for_sorting(own, compiler));
            dimensions.collect::<Result<_>>()
        };
        if let Some(skyline) = Skyline::of(call) {
            return Ok(Self::Skyline(skyline.clone(), dimensions()?));
        } else if let Some(skyline) = Skyline::of_changes(call) {
            return Ok(Self::Changes(skyline.clone(), dimensions()?));
        }
        let distance = arguments
            .get(1)
            .map_or(Some(1.0), constant)
            .filter(|_| window.params.null_treatment.is_none());
        Ok(match (window.fun.name(), distance, without_window(window)) {
            (.., Some(aggregate)) => Self::Aggregate(Aggregates::new(&[aggregate], compiler)?),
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
            _ => Self::Other(FrameCall::new(window, compiler)?),
        })
    }

    /// The values that the function takes from each tuple.
    fn arguments(&self, tuples: &Tuples) -> Result<Vec<ArrayRef>> {
        match self {
            Self::RowNumber | Self::Rank { .. } | Self::Aggregate(_) => Ok(Vec::new()),
            Self::Shift { values, default, .. } => {
                [values].into_iter().chain(default).map(|own| own.evaluate(tuples)).collect()
            }
            Self::Vector(call) => call.read(tuples),
            Self::Skyline(_, dimensions) | Self::Changes(_, dimensions) => {
                dimensions.iter().map(|dimension| dimension.evaluate(tuples)).collect()
            }
            Self::Other(call) if call.method.is_positional() => Ok(Vec::new()),
            Self::Other(call) => Ok(call.columns.read(tuples)?.columns().to_vec()),
        }
    }
}

/// The row number, rank and dense rank of a tuple. The default comes before the first tuple.
#[derive(Clone, Copy, Default)]
pub(super) struct Ranks {
    pub rows: u64,
    rank: u64,
    dense_rank: u64,
}

impl Ranks {
    /// Moves on to the next tuple, and gives its ranks. `is_tied` says that it is a peer of this
    /// one.
    pub fn advance(&mut self, is_tied: bool) -> Self {
        self.rows += 1;
        if !is_tied || self.rows == 1 {
            self.rank = self.rows;
            self.dense_rank += 1;
        }
        *self
    }

    pub fn get(self, is_dense: bool) -> u64 {
        if is_dense { self.dense_rank } else { self.rank }
    }
}
