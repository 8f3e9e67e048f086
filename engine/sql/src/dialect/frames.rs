//! Window aggregates whose frames never subtract.
//!
//! DataFusion slides a frame by taking the rows that leave it out of the running state again. With
//! floats that is wrong for good once a huge value or a NaN has passed through.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Float64Type, Schema};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature, WindowFunctionDefinition,
};
use datafusion::physical_expr::PhysicalExpr;
use dbo_kernels::sliding::{Monoid, Queue};

use super::{AggregateKind, Divisor, MomentStatistic};

/// Replaces a window aggregate by one that never subtracts. That goes for frames that only grow as
/// well, as DataFusion would run them backwards to save a sort.
pub(super) fn never_subtract(mut expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
    let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun else {
        return Ok(Transformed::no(expr));
    };
    *function = Arc::new(Framed(function.clone()).into());
    Ok(Transformed::yes(expr))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Framed(Arc<AggregateUDF>);

impl AggregateUDFImpl for Framed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(arguments)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.0.inner().supports_null_handling_clause()
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(call)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let has_doubles =
            call.expr_fields.iter().all(|field| *field.data_type() == DataType::Float64);
        let statistic = statistic(self.name()).filter(|_| has_doubles);
        if let Some(statistic) = statistic.filter(|_| !call.is_distinct) {
            return Ok(Box::new(SlidingMoments { statistic, queue: Queue::default(), len: 0 }));
        }
        // The other aggregates that can take a row out again do so exactly.
        let exact = self.0.create_sliding_accumulator(call.clone()).ok();
        Ok(match exact.filter(|exact| statistic.is_none() && exact.supports_retract_batch()) {
            Some(exact) => exact,
            None => Box::new(Recomputed::new(self.0.clone(), &call)),
        })
    }
}

/// The count, sum, means and centred products of pairs, merged as by Chan, Golub and LeVeque
/// (1979). A function of one argument has it as both `y` and `x`.
#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    sum: f64,
    mean_y: f64,
    mean_x: f64,
    yy: f64,
    xx: f64,
    yx: f64,
}

impl Moments {
    fn of(y: f64, x: f64) -> Self {
        // These products are 0, or NaN for a value that is not finite and so has no variance.
        let (yy, xx) = (y * 0.0, x * 0.0);
        Self {
            count: 1.0,
            sum: y,
            mean_y: y,
            mean_x: x,
            yy: yy.abs(),
            xx: xx.abs(),
            yx: (yy * xx).abs(),
        }
    }

    fn per_sample(&self, products: f64) -> Option<f64> {
        (self.count > 1.0).then(|| products / (self.count - 1.0))
    }

    fn slope(&self) -> Option<f64> {
        (self.xx != 0.0).then(|| self.yx / self.xx)
    }

    fn correlation(&self) -> Option<f64> {
        (self.xx != 0.0 && self.yy != 0.0).then(|| self.yx / self.xx.sqrt() / self.yy.sqrt())
    }
}

impl Monoid for Moments {
    fn and(self, later: Self) -> Self {
        if self.count == 0.0 || later.count == 0.0 {
            return if self.count == 0.0 { later } else { self };
        }
        let count = self.count + later.count;
        let (gap_y, gap_x) = (later.mean_y - self.mean_y, later.mean_x - self.mean_x);
        let share = later.count / count;
        let weight = self.count * share;
        Self {
            count,
            sum: self.sum + later.sum,
            mean_y: self.mean_y + gap_y * share,
            mean_x: self.mean_x + gap_x * share,
            yy: self.yy + later.yy + weight * gap_y * gap_y,
            xx: self.xx + later.xx + weight * gap_x * gap_x,
            yx: self.yx + later.yx + weight * gap_y * gap_x,
        }
    }
}

/// The value of an aggregate on at least one row.
type Statistic = fn(&Moments) -> Option<f64>;

fn statistic(name: &str) -> Option<Statistic> {
    use Divisor::{Population, Sample};
    use MomentStatistic::*;
    let statistic = match AggregateKind::of(name)? {
        AggregateKind::Sum => return Some(|of| Some(of.sum)),
        AggregateKind::Average => return Some(|of| Some(of.sum / of.count)),
        AggregateKind::Statistic(statistic) => statistic,
        _ => return None,
    };
    Some(match statistic {
        Variance(Sample) => |of| of.per_sample(of.yy),
        Variance(Population) => |of| Some(of.yy / of.count),
        Deviation(Sample) => |of| of.per_sample(of.yy).map(f64::sqrt),
        Deviation(Population) => |of| Some((of.yy / of.count).sqrt()),
        Covariance(Sample) => |of| of.per_sample(of.yx),
        Covariance(Population) => |of| Some(of.yx / of.count),
        Correlation => Moments::correlation,
        Slope => Moments::slope,
        Intercept => |of| Some(of.mean_y - of.slope()? * of.mean_x),
        RSquared => |of| of.slope().map(|_| of.correlation().map_or(1.0, |r| r * r)),
        MeanY => |of| Some(of.mean_y),
        MeanX => |of| Some(of.mean_x),
        Syy => |of| Some(of.yy),
        Sxx => |of| Some(of.xx),
        Sxy => |of| Some(of.yx),
        // A count is no double, and DataFusion's own slides without error.
        Pairs => return None,
    })
}

#[derive(Debug)]
struct SlidingMoments {
    statistic: Statistic,
    queue: Queue<Moments>,
    /// The number of rows in the frame, including those with a NULL.
    len: usize,
}

impl Accumulator for SlidingMoments {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let [ys, xs] =
            [0, arguments.len() - 1].map(|side| arguments[side].as_primitive::<Float64Type>());
        for (y, x) in ys.iter().zip(xs) {
            self.queue.push(y.zip(x).map_or(Moments::default(), |(y, x)| Moments::of(y, x)));
        }
        self.len += ys.len();
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.len -= arguments[0].len();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let moments = self.queue.keep_last(self.len);
        Ok(Some(&moments).filter(|moments| moments.count > 0.0).and_then(self.statistic).into())
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.queue.bytes()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        never_merged()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        never_merged()
    }
}

fn never_merged<T>() -> Result<T> {
    datafusion::common::internal_err!("the frames of a window are never merged")
}

/// Keeps the rows of the frame, and aggregates them afresh for each result.
#[derive(Debug)]
struct Recomputed {
    function: Arc<AggregateUDF>,
    batches: VecDeque<Vec<ArrayRef>>,
    // The remaining fields are copies of the parts of the call, which only lends them.
    return_field: FieldRef,
    schema: Schema,
    ignore_nulls: bool,
    is_distinct: bool,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    expr_fields: Vec<FieldRef>,
}

impl Recomputed {
    fn new(function: Arc<AggregateUDF>, call: &AccumulatorArgs) -> Self {
        Self {
            function,
            batches: VecDeque::new(),
            return_field: call.return_field.clone(),
            schema: call.schema.clone(),
            ignore_nulls: call.ignore_nulls,
            is_distinct: call.is_distinct,
            exprs: call.exprs.to_vec(),
            expr_fields: call.expr_fields.to_vec(),
        }
    }
}

impl Accumulator for Recomputed {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.batches.push_back(arguments.to_vec());
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let mut leaving = arguments[0].len();
        while let Some(oldest) = self.batches.pop_front_if(|oldest| oldest[0].len() <= leaving) {
            leaving -= oldest[0].len();
        }
        for values in self.batches.front_mut().into_iter().flatten() {
            *values = values.slice(leaving, values.len() - leaving);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut accumulator = self.function.accumulator(AccumulatorArgs {
            return_field: self.return_field.clone(),
            schema: &self.schema,
            ignore_nulls: self.ignore_nulls,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: self.is_distinct,
            exprs: &self.exprs,
            expr_fields: &self.expr_fields,
        })?;
        self.batches.iter().try_for_each(|arguments| accumulator.update_batch(arguments))?;
        accumulator.evaluate()
    }

    fn size(&self) -> usize {
        // The arrays are slices of the window's own input.
        size_of_val(self) + self.batches.capacity() * size_of::<Vec<ArrayRef>>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        never_merged()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        never_merged()
    }
}
