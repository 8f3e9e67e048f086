//! A program whose types are known, and running it on whole vectors.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{EmitTo, Expr, GroupsAccumulator, cast};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use dbo_common::error::{Error, Result};

use super::program::{Node, child};
use super::vectors::groups_of;
use super::{Analysis, Function, Shape, Starts, Value, neighbours, positions, running};
use crate::dialect::{physical, physical_aggregate};
use crate::evaluate::{accumulator, evaluate};

/// A *causal* function: one that gives each row a value from that row and those before it.
///
/// It starts afresh at each vector but the first of a call, which goes on from where the call before
/// ended. So one long vector can be handed to it a piece at a time.
pub(super) trait Kernel: Send {
    /// The last of `arguments` are the values.
    fn run(&mut self, arguments: &[ArrayRef], starts: &[u32]) -> Result<ArrayRef>;

    /// The memory that it keeps of earlier rows.
    fn bytes(&self) -> usize;
}

pub(super) type MakeKernel = Box<dyn Fn() -> Box<dyn Kernel> + Send + Sync>;

/// A node of a program, with its descendants.
pub struct Compiled {
    pub(super) operation: Operation,
    pub(super) children: Vec<Compiled>,
    /// The type of one element of its result.
    pub data_type: DataType,
    /// Whether it gives each group one value, and not a vector.
    pub is_scalar: bool,
}

pub(super) enum Operation {
    Leaf(usize),
    Constant(ScalarValue),
    /// An ordinary expression, of which the children are the columns.
    Map(Arc<dyn PhysicalExpr>, SchemaRef),
    Causal(MakeKernel),
    /// A function that picks values by position, and its constant argument if it has one.
    ByPosition(Function, Option<i64>),
    /// The last child is the condition of its FILTER.
    Aggregate(Arc<AggregateFunctionExpr>, SchemaRef),
}

impl std::fmt::Debug for Compiled {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.data_type.fmt(out)
    }
}

impl Compiled {
    /// `leaves` has the element type and the shape of each leaf.
    pub(super) fn new(
        node: &Node,
        leaves: &[(DataType, Shape)],
        analysis: &Analysis,
    ) -> Result<Self> {
        let children = match node {
            Node::Leaf(_) => &[][..],
            Node::Map(_, children) | Node::Call(_, children) => children,
        };
        let children = children.iter().map(|child| Self::new(child, leaves, analysis));
        let mut children = children.collect::<Result<Vec<_>>>()?;
        let types: Vec<_> = children.iter().map(|child| child.data_type.clone()).collect();
        let properties = ExecutionProps::new();
        let (operation, data_type) = match node {
            Node::Leaf(leaf) => (Operation::Leaf(*leaf), leaves[*leaf].0.clone()),
            Node::Map(expr, _) => match analysis.analyse(expr.clone(), &types)? {
                (Expr::Literal(value, _), _) if children.is_empty() => {
                    (Operation::Constant(value.clone()), value.data_type())
                }
                (expr, schema) => {
                    let expr = physical(&expr, &schema, &properties)?;
                    let data_type = expr.data_type(schema.inner())?;
                    (Operation::Map(expr, schema.inner().clone()), data_type)
                }
            },
            Node::Call(Function::Aggregate { function, is_distinct }, _) => {
                let call = AggregateFunction::new_udf(
                    function.clone(),
                    (0..types.len() - 1).map(child).collect(),
                    *is_distinct,
                    Some(cast(child(types.len() - 1), DataType::Boolean).into()),
                    Vec::new(),
                    None,
                );
                let (call, schema) = analysis.analyse(Expr::AggregateFunction(call), &types)?;
                let (function, _) = physical_aggregate(&call, &schema, &properties)?;
                let data_type = function.field().data_type().clone();
                (Operation::Aggregate(function, schema.inner().clone()), data_type)
            }
            Node::Call(function, arguments) => {
                let data_type = function.data_type(&types)?;
                let is_ranged = matches!(arguments[0], Node::Call(Function::Range, _));
                (Operation::of(function, is_ranged, &mut children)?, data_type)
            }
        };
        let is_scalar = match &operation {
            Operation::Leaf(leaf) => leaves[*leaf].1 == Shape::Scalar,
            Operation::Constant(_) | Operation::Aggregate(..) => true,
            Operation::Map(..) => children.iter().all(|child| child.is_scalar),
            Operation::ByPosition(Function::First | Function::Last, count) => count.is_none(),
            Operation::ByPosition(Function::At, _) => children[1].is_scalar,
            Operation::ByPosition(..) | Operation::Causal(_) => false,
        };
        Ok(Self { operation, children, data_type, is_scalar })
    }

    /// How many first and last rows of each group the program looks at, or `None` if that may be all.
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

    /// Runs on whole vectors. `rows` are the lengths at which a scalar repeats where a vector is needed.
    pub fn run(&self, leaves: &[Value], rows: &Starts) -> Result<Value> {
        if let Operation::Leaf(leaf) = self.operation {
            return Ok(leaves[leaf].clone());
        }
        let arguments = self.children.iter().map(|child| child.run(leaves, rows));
        self.apply(&arguments.collect::<Result<Vec<_>>>()?, rows)
    }

    /// Applies this node alone to the values of its children.
    pub(super) fn apply(&self, arguments: &[Value], rows: &Starts) -> Result<Value> {
        let vector_starts = arguments.iter().find_map(Value::starts);
        let starts = vector_starts.unwrap_or(rows);
        let groups = rows.len() - 1;
        Ok(match &self.operation {
            Operation::Leaf(_) => unreachable!("a leaf is read, and has no arguments"),
            Operation::Constant(value) => Value::Scalars(value.to_array_of_size(groups)?),
            Operation::Map(expr, schema) if vector_starts.is_none() => {
                let columns = arguments.iter().cloned().map(Value::into_column);
                let scalars = batch(schema, columns.collect::<Result<_>>()?, groups)?;
                Value::Scalars(evaluate(expr, &scalars)?)
            }
            Operation::Map(expr, schema) => {
                let columns = Value::all_along(arguments, starts)?;
                let elements = batch(schema, columns, starts[groups] as usize)?;
                Value::Vectors(evaluate(expr, &elements)?, starts.clone())
            }
            Operation::Causal(make) => {
                let values = make().run(&Value::all_along(arguments, starts)?, starts)?;
                Value::Vectors(values, starts.clone())
            }
            Operation::ByPosition(function, count) => {
                let starts = arguments[0].starts().unwrap_or(rows);
                let values = arguments[0].along(starts)?;
                positions::apply(function, *count, &values, starts, arguments.get(1))?
            }
            Operation::Aggregate(..) if groups == 0 => {
                Value::Scalars(new_empty_array(&self.data_type))
            }
            Operation::Aggregate(function, schema) => {
                let mut state = accumulator(function)?;
                accumulate(function, schema, state.as_mut(), arguments, starts)?;
                Value::Scalars(state.evaluate(EmitTo::All)?)
            }
        })
    }
}

fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, len: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// Adds the elements of each vector to the `state` of its group.
pub(super) fn accumulate(
    function: &AggregateFunctionExpr,
    schema: &SchemaRef,
    state: &mut dyn GroupsAccumulator,
    arguments: &[Value],
    starts: &Starts,
) -> Result<()> {
    let groups = starts.len() - 1;
    let elements = batch(schema, Value::all_along(arguments, starts)?, starts[groups] as usize)?;
    let values = function.expressions().into_iter().map(|argument| evaluate(&argument, &elements));
    let values = values.collect::<Result<Vec<_>>>()?;
    let filter = arrow::compute::cast(elements.column(arguments.len() - 1), &DataType::Boolean)?;
    let filter = match filter.null_count() {
        0 => filter.as_boolean().clone(),
        _ => prep_null_mask_filter(filter.as_boolean()),
    };
    let ids: Vec<_> = groups_of(starts).into_iter().map(|group| group as usize).collect();
    Ok(state.update_batch(&values, &ids, Some(&filter), groups)?)
}

impl Operation {
    /// Compiles a call, and takes any constant off the front of its `arguments`. `is_ranged` says
    /// that the first argument is a call of `range`.
    fn of(function: &Function, is_ranged: bool, arguments: &mut Vec<Compiled>) -> Result<Self> {
        let name = function.name();
        let data_type = arguments[arguments.len() - 1].data_type.clone();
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
