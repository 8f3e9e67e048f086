//! SKYLINE OF as a window function, whose algorithms are in [`dbo_skyline`].
//!
//! For a one-time query it says whether a row is in the skyline of its partition. For EMIT CHANGES it
//! replays the partition as a stream, and lists for each row the arrivals at which it came and went.

mod keys;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Builder, ListBuilder};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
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
use dbo_skyline::{Criteria, Goal, SlidingSkyline, Window, mark_skyline};

/// Its arguments are the dimensions, and then for a window of time the times, as integers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Skyline {
    /// Without DIFF unless it is `replayed`, as those dimensions are otherwise the partition's keys.
    criteria: Criteria,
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
        match call {
            Expr::Alias(alias) => Self::of(&alias.expr),
            Expr::WindowFunction(call)
                if let WindowFunctionDefinition::WindowUDF(function) = &call.fun =>
            {
                function.inner().downcast_ref().filter(|own: &&Self| own.replayed.is_none())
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

    /// For rows that are in these `groups`, one after the other.
    pub fn marks(
        &self,
        arguments: &[ArrayRef],
        groups: &[Range<usize>],
        interrupt: Interrupt,
    ) -> Result<Vec<bool>> {
        let (keys, width) = (keys::of_rows(arguments, self.criteria.goals())?, arguments.len());
        let mut marks = vec![false; arguments[0].len()];
        for rows in groups {
            let keys = &keys[rows.start * width..rows.end * width];
            mark_skyline(keys, self.criteria.is_distinct, &mut marks[rows.clone()], &|| {
                interrupt.check()
            })?;
        }
        Ok(marks)
    }

    /// For each row, any arrival that added it, and the negative of any that removed it.
    fn replay(
        &self,
        window: Window,
        arguments: &[ArrayRef],
        interrupt: Interrupt,
    ) -> Result<ArrayRef> {
        let (dimensions, times) = arguments.split_at(self.criteria.dimensions.len());
        let (keys, times) = (
            keys::of_rows(dimensions, self.criteria.goals())?,
            times.first().map(|times| times.as_primitive::<Int64Type>()),
        );
        // In the keys, less is better.
        let mut criteria = self.criteria.clone();
        criteria
            .dimensions
            .iter_mut()
            .filter(|(_, goal)| *goal == Goal::Max)
            .for_each(|(_, goal)| *goal = Goal::Min);
        let mut stream = SlidingSkyline::new(&criteria, &[window])?;
        stream.subscribe(window)?;
        let mut events = vec![[0; 2]; arguments[0].len()];
        for (row, point) in keys.chunks(dimensions.len()).enumerate() {
            interrupt.check()?;
            stream.push_at(times.map_or(0, |times| times.value(row).into()), point, ())?;
            for change in stream.changes() {
                events[change.element as usize - 1][usize::from(change.is_added)] = row as i64 + 1;
            }
        }
        let mut lists = ListBuilder::new(Int64Builder::new());
        for [removed, added] in events {
            lists.append_value(
                [added, -removed].into_iter().filter(|&arrival| arrival != 0).map(Some),
            );
        }
        Ok(Arc::new(lists.finish()))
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
            Some(window) => self.replay(window, arguments, interrupt)?,
            None => Arc::new(BooleanArray::from(self.marks(
                arguments,
                std::slice::from_ref(&(0..rows)),
                interrupt,
            )?)),
        })
    }
}
