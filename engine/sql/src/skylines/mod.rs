//! SKYLINE OF as a window function, whose algorithms are in [`dbo_skyline`].
//!
//! For a one-time query it says whether a row is in the skyline of its partition. For EMIT CHANGES it
//! replays the partition as a stream, and lists for each row the arrivals at which it came and went.

mod keys;
mod replay;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result as DataFusionResult;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Expr, LogicalPlan, PartitionEvaluator, Signature, SortExpr, Volatility, WindowFrame,
    WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
};
use dbo_common::error::Result;
use dbo_common::handle::{Handle, Interrupt};
use dbo_skyline::{Criteria, Window, mark_skyline};

pub use self::replay::Replay;
use crate::ordered::spans;

/// The window function. Its arguments are the dimensions, and then for a window of time the times, as integers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Skyline {
    /// A one-time query has no DIFF here, as those dimensions are its partition's keys.
    criteria: Criteria,
    /// The sliding window of EMIT CHANGES, or `None` for a one-time query.
    replayed: Option<Window>,
    /// The exact engine cannot end a function that is under way, so it is told of a cancellation.
    run: Handle,
    name: String,
    signature: Signature,
}

impl Skyline {
    pub fn call(
        criteria: Criteria,
        replayed: Option<Window>,
        args: Vec<Expr>,
        partition_by: Vec<Expr>,
        order_by: Vec<SortExpr>,
    ) -> Expr {
        let name =
            criteria.goals().fold("skyline".to_owned(), |name, goal| format!("{name}_{goal:?}"));
        let signature = Signature::any(args.len(), Volatility::Immutable);
        let function = WindowUDF::from(Self {
            criteria,
            replayed,
            run: Handle::default(),
            name: name.to_lowercase(),
            signature,
        });
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame: WindowFrame::new(None),
            filter: None,
            null_treatment: None,
            distinct: false,
        };
        WindowFunction { fun: WindowFunctionDefinition::WindowUDF(function.into()), params }.into()
    }

    /// The function, if `call` is a one-time query. Only the rows that it marks are ever used.
    pub fn of(call: &Expr) -> Option<&Self> {
        Self::called_by(call).filter(|own| own.replayed.is_none())
    }

    /// The function, if `call` is an EMIT CHANGES. Its lists are unnested at once, so a row may be
    /// left out if it has no changes, or be repeated with some of them each time.
    pub fn of_changes(call: &Expr) -> Option<&Self> {
        Self::called_by(call).filter(|own| own.replayed.is_some())
    }

    fn called_by(call: &Expr) -> Option<&Self> {
        match call {
            Expr::Alias(alias) => Self::called_by(&alias.expr),
            Expr::WindowFunction(call)
                if let WindowFunctionDefinition::WindowUDF(function) = &call.fun =>
            {
                function.inner().downcast_ref()
            }
            _ => None,
        }
    }

    /// Has `run` cancel all the skylines of a plan.
    pub fn cancelled_by(plan: LogicalPlan, run: &Handle) -> DataFusionResult<LogicalPlan> {
        let of_expr = |mut expr: Expr| {
            if let Expr::WindowFunction(call) = &mut expr
                && let WindowFunctionDefinition::WindowUDF(function) = &mut call.fun
                && let Some(own) = function.inner().downcast_ref::<Self>()
            {
                *function = WindowUDF::from(Self { run: run.clone(), ..own.clone() }).into();
                return Ok(Transformed::yes(expr));
            }
            Ok(Transformed::no(expr))
        };
        plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::Window(_) => node.map_expressions(|expr| expr.transform_up(of_expr)),
            _ => Ok(Transformed::no(node)),
        })
        .data()
    }

    /// Says for each row whether it is in the skyline of its group. The `groups` lie end to end.
    pub fn marks(
        &self,
        arguments: &[ArrayRef],
        groups: &[Range<usize>],
        interrupt: Interrupt,
    ) -> Result<Vec<bool>> {
        let keys = keys::of_rows(arguments, self.criteria.goals())?;
        let width = arguments.len();
        let mut marks = vec![false; arguments[0].len()];
        for rows in groups {
            let keys = &keys[rows.start * width..rows.end * width];
            mark_skyline(keys, self.criteria.is_distinct, &mut marks[rows.clone()], &|| {
                interrupt.check()
            })?;
        }
        Ok(marks)
    }

    /// Replays whole partitions, which lie between the `starts`, and gives each row the list of its
    /// changes.
    pub fn changes(
        &self,
        arguments: &[ArrayRef],
        starts: &[u32],
        interrupt: Interrupt,
    ) -> Result<ArrayRef> {
        let types: Vec<_> = arguments.iter().map(|values| values.data_type().clone()).collect();
        let lists = spans(starts).map(|rows| {
            let own = arguments.iter().map(|values| values.slice(rows.start, rows.len()));
            self.replay(&types)?.push(&own.collect::<Vec<_>>(), interrupt)
        });
        let lists = lists.collect::<Result<Vec<_>>>()?;
        Ok(concat(&lists.iter().map(|lists| lists as &dyn Array).collect::<Vec<_>>())?)
    }

    /// Begins to replay one partition, whose arguments have these types.
    pub fn replay(&self, arguments: &[DataType]) -> Result<Replay> {
        let window = self.replayed.expect("only EMIT CHANGES is replayed");
        Replay::new(&self.criteria, window, arguments)
    }
}

impl WindowUDFImpl for Skyline {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> DataFusionResult<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }

    fn field(&self, call: WindowUDFFieldArgs) -> DataFusionResult<FieldRef> {
        let data_type =
            self.replayed.map_or(DataType::Boolean, |_| DataType::new_list(DataType::Int64, true));
        Ok(Field::new(call.name(), data_type, true).into())
    }
}

impl PartitionEvaluator for Skyline {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], rows: usize) -> DataFusionResult<ArrayRef> {
        let interrupt = self.run.interrupt(None);
        Ok(match self.replayed {
            Some(_) => self.changes(arguments, &[0, rows as u32], interrupt)?,
            None => Arc::new(BooleanArray::from(self.marks(
                arguments,
                std::slice::from_ref(&(0..rows)),
                interrupt,
            )?)),
        })
    }
}
