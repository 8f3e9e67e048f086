//! Running a program whose types are known.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, new_empty_array,
};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{EmitTo, Expr, cast};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use dbo_common::error::{Error, Result};

use super::program::{Node, child};
use super::vectors::groups_of;
use super::{Analysis, Function, Starts, Value, neighbours, positions, running};
use crate::dialect::{physical, physical_aggregate};
use crate::evaluate::{accumulator, evaluate};

/// A function that gives each row a value from that row and those before it.
///
/// It starts afresh at each vector but the first of a call, which goes on from where the call before
/// ended. So one long vector can be handed to it a piece at a time.
pub(super) trait Kernel: Send {
    /// The last of `arguments` are the values.
    fn run(&mut self, arguments: &[ArrayRef], starts: &[u32]) -> Result<ArrayRef>;
}

pub(super) type MakeKernel = Box<dyn Fn() -> Box<dyn Kernel> + Send + Sync>;

pub struct Compiled {
    operation: Operation,
    children: Vec<Compiled>,
    /// That of one element.
    pub data_type: DataType,
}

enum Operation {
    Leaf(usize),
    Constant(ScalarValue),
    Map(Arc<dyn PhysicalExpr>, SchemaRef),
    Causal(MakeKernel),
    /// With its constant, if it has one.
    ByPosition(Function, Option<i64>),
    Aggregate(Arc<AggregateFunctionExpr>, SchemaRef),
}

impl std::fmt::Debug for Compiled {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.data_type.fmt(out)
    }
}

impl Compiled {
    pub(super) fn new(node: &Node, leaves: &[DataType], analysis: &Analysis) -> Result<Self> {
        let children = match node {
            Node::Leaf(leaf) => {
                return Ok(Self {
                    operation: Operation::Leaf(*leaf),
                    children: Vec::new(),
                    data_type: leaves[*leaf].clone(),
                });
            }
            Node::Map(_, children) | Node::Call(_, children) => children,
        };
        let mut children = children
            .iter()
            .map(|child| Self::new(child, leaves, analysis))
            .collect::<Result<Vec<_>>>()?;
        let (types, properties): (Vec<_>, _) =
            (children.iter().map(|child| child.data_type.clone()).collect(), ExecutionProps::new());
        let (operation, data_type) = match node {
            Node::Map(expr, _) => match analysis.analyse(expr.clone(), &types)? {
                (Expr::Literal(value, _), _) if children.is_empty() => {
                    (Operation::Constant(value.clone()), value.data_type())
                }
                (expr, schema) => {
                    let expr = physical(&expr, &schema, &properties)?;
                    (
                        Operation::Map(expr.clone(), schema.inner().clone()),
                        expr.data_type(schema.inner())?,
                    )
                }
            },
            Node::Call(Function::Aggregate { function, is_distinct }, _) => {
                let (arguments, filter) = (
                    (0..types.len() - 1).map(child).collect(),
                    cast(child(types.len() - 1), DataType::Boolean),
                );
                let (call, schema) = analysis.analyse(
                    Expr::AggregateFunction(AggregateFunction::new_udf(
                        function.clone(),
                        arguments,
                        *is_distinct,
                        Some(filter.into()),
                        Vec::new(),
                        None,
                    )),
                    &types,
                )?;
                let (function, _) = physical_aggregate(&call, &schema, &properties)?;
                (
                    Operation::Aggregate(function.clone(), schema.inner().clone()),
                    function.field().data_type().clone(),
                )
            }
            Node::Call(function, arguments) => {
                let data_type = function.data_type(&types)?;
                (
                    Operation::of(
                        function,
                        matches!(arguments[0], Node::Call(Function::Range, _)),
                        &mut children,
                    )?,
                    data_type,
                )
            }
            Node::Leaf(_) => unreachable!("a leaf has no children"),
        };
        Ok(Self { operation, children, data_type })
    }

    /// Whether it can be run on a vector piece by piece.
    pub fn is_causal(&self) -> bool {
        !matches!(self.operation, Operation::ByPosition(..) | Operation::Aggregate(..))
            && self.children.iter().all(Self::is_causal)
    }

    /// How many first and last rows of each group it looks at, unless that may be all.
    pub fn ends(&self) -> Option<[usize; 2]> {
        let is_of_row = |child: &Self| matches!(child.operation, Operation::Leaf(_));
        match &self.operation {
            Operation::ByPosition(end @ (Function::First | Function::Last), count)
                if self.children.iter().all(is_of_row) =>
            {
                let count = count.unwrap_or(1) as usize;
                Some(if *end == Function::First { [count, 0] } else { [0, count] })
            }
            Operation::Constant(_) | Operation::Map(..) => {
                self.children.iter().try_fold([0, 0], |[first, last], child| {
                    child.ends().map(|own| [first.max(own[0]), last.max(own[1])])
                })
            }
            _ => None,
        }
    }

    /// `rows` are the lengths at which a scalar repeats where a vector is needed.
    pub fn run(&self, leaves: &[Value], rows: &Starts) -> Result<Value> {
        self.resume(&mut Run::default(), leaves, rows)
    }

    /// For the next piece of one vector.
    pub fn resume(&self, run: &mut Run, leaves: &[Value], rows: &Starts) -> Result<Value> {
        run.children.resize_with(self.children.len(), Run::default);
        let arguments = self
            .children
            .iter()
            .zip(&mut run.children)
            .map(|(child, run)| child.resume(run, leaves, rows));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let own = arguments.iter().find_map(Value::starts);
        let (starts, groups) = (own.unwrap_or(rows), rows.len() - 1);
        let vectors =
            || arguments.iter().map(|argument| argument.along(starts)).collect::<Result<Vec<_>>>();
        let batch = |schema: &SchemaRef, columns, len| {
            RecordBatch::try_new_with_options(
                schema.clone(),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(len)),
            )
        };
        Ok(match &self.operation {
            Operation::Leaf(leaf) => leaves[*leaf].clone(),
            Operation::Constant(value) => Value::Scalars(value.to_array_of_size(groups)?),
            Operation::Map(expr, schema) if own.is_none() => {
                let columns =
                    arguments.iter().cloned().map(Value::into_column).collect::<Result<_>>()?;
                Value::Scalars(evaluate(expr, &batch(schema, columns, groups)?)?)
            }
            Operation::Map(expr, schema) => Value::Vectors(
                evaluate(expr, &batch(schema, vectors()?, starts[groups] as usize)?)?,
                starts.clone(),
            ),
            Operation::Causal(make) => Value::Vectors(
                run.kernel.get_or_insert_with(make).run(&vectors()?, starts)?,
                starts.clone(),
            ),
            Operation::ByPosition(function, count) => {
                let starts = arguments[0].starts().unwrap_or(rows);
                positions::apply(
                    function,
                    *count,
                    &arguments[0].along(starts)?,
                    starts,
                    arguments.get(1),
                )?
            }
            Operation::Aggregate(function, schema) => {
                let elements = batch(schema, vectors()?, starts[groups] as usize)?;
                let values = function
                    .expressions()
                    .iter()
                    .map(|argument| evaluate(argument, &elements))
                    .collect::<Result<Vec<_>>>()?;
                let filter = arrow::compute::cast(
                    &elements.columns()[arguments.len() - 1],
                    &DataType::Boolean,
                )?;
                let filter: BooleanArray = if filter.null_count() > 0 {
                    prep_null_mask_filter(filter.as_boolean())
                } else {
                    filter.as_boolean().clone()
                };
                let (mut state, ids): (_, Vec<_>) = (
                    accumulator(function)?,
                    groups_of(starts).into_iter().map(|group| group as usize).collect(),
                );
                state.update_batch(&values, &ids, Some(&filter), groups)?;
                Value::Scalars(if groups == 0 {
                    new_empty_array(&self.data_type)
                } else {
                    state.evaluate(EmitTo::All)?
                })
            }
        })
    }
}

impl Operation {
    /// Takes any constant off the front of `arguments`. `is_ranged` says that the first calls `range`.
    fn of(function: &Function, is_ranged: bool, arguments: &mut Vec<Compiled>) -> Result<Self> {
        let (name, data_type) = (function.name(), arguments[arguments.len() - 1].data_type.clone());
        let has_constant = arguments.len() == 2 && *function != Function::At;
        let constant = match &arguments[0].operation {
            Self::Constant(value) if has_constant => Some(value.clone()),
            _ => None,
        };
        if constant.is_some() {
            arguments.remove(0);
        }
        let count = |least: i64, what: &str| {
            let count = constant
                .as_ref()
                .filter(|count| count.data_type().is_integer())
                .and_then(|count| i64::try_from(count.cast_to(&DataType::Int64).ok()?).ok());
            match count.filter(|&count| count >= least) {
                None if has_constant => {
                    Err(Error::refused(format!("the first argument of {name} must be {what}")))
                }
                count => Ok(count),
            }
        };
        let natural = || count(0, "a constant whole number from 0");
        Ok(match function {
            Function::Running(statistic) if is_ranged && has_constant => {
                Self::Causal(running::kernel(*statistic, &data_type, None))
            }
            Function::Running(statistic) => Self::Causal(running::kernel(
                *statistic,
                &data_type,
                count(1, "a positive constant or a call of range")?,
            )),
            Function::Range => Self::Causal(neighbours::range(constant.as_ref(), &data_type)?),
            Function::Deltas | Function::Ratios | Function::Fills => {
                Self::Causal(neighbours::kernel(function.clone(), 1))
            }
            Function::Prev => {
                Self::Causal(neighbours::kernel(Function::Prev, natural()?.unwrap_or(1) as usize))
            }
            Function::Drop => {
                Self::ByPosition(Function::Drop, count(i64::MIN, "a constant whole number")?)
            }
            Function::At | Function::Index => Self::ByPosition(function.clone(), None),
            _ => Self::ByPosition(function.clone(), natural()?),
        })
    }
}

/// What the kernels of a program carry from one piece of a vector to the next.
#[derive(Default)]
pub struct Run {
    kernel: Option<Box<dyn Kernel>>,
    children: Vec<Run>,
}
