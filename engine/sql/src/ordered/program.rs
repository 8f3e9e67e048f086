//! A vector expression, cut off from its query: what it takes from each row are its *leaves*.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder};
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;

use super::{Call, Compiled, Function};
use crate::dialect::{Simplifier, analyse};

/// What an expression has for one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Shape {
    Scalar,
    /// A value for each row.
    Rows,
    /// A vector of any length.
    Other,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Leaf(usize),
    /// An ordinary expression of the children's elements, which it names by their positions.
    Map(Expr, Vec<Node>),
    Call(Function, Vec<Node>),
}

#[derive(Debug)]
pub struct Program {
    pub(super) root: Node,
    /// The shape of each leaf.
    pub leaves: Vec<Shape>,
    pub shape: Shape,
    pub text: String,
    analysis: Arc<Analysis>,
    /// One compilation for each list of leaf types, as those may change while the plan is analysed.
    compiled: Mutex<Vec<(Vec<DataType>, Arc<Compiled>)>>,
}

/// Whether `expr` has one value for the whole statement, which can be known beforehand.
fn is_constant(expr: &Expr) -> bool {
    let varies = |part: &Expr| {
        Ok(matches!(
            part,
            Expr::Column(_)
                | Expr::OuterReferenceColumn(..)
                | Expr::ScalarSubquery(_)
                | Expr::Exists(_)
                | Expr::InSubquery(_)
                | Expr::SetComparison(_)
        ) || part.is_volatile_node())
    };
    !expr.exists(varies).unwrap_or(true)
}

/// The shape of `expr` in groups by `keys`. A key is a scalar, except as the argument of a vector
/// function or an aggregate.
pub fn shape_of(expr: &Expr, keys: &[Expr]) -> Shape {
    let Some((function, arguments)) = Call::of(expr).filter(|_| !keys.contains(expr)) else {
        let is_of_row = match expr {
            Expr::Column(_) => true,
            Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
            Expr::Exists(test) => !test.subquery.outer_ref_columns.is_empty(),
            Expr::InSubquery(test) => !test.subquery.outer_ref_columns.is_empty(),
            _ => false,
        };
        let mut shape = if is_of_row { Shape::Rows } else { Shape::Scalar };
        let _ = expr.apply_children(|child| {
            shape = shape.max(shape_of(child, keys));
            Ok(TreeNodeRecursion::Continue)
        });
        return if keys.contains(expr) { Shape::Scalar } else { shape };
    };
    let last = shape_of(&arguments[arguments.len() - 1], &[]);
    match (function, arguments) {
        (Function::Aggregate { .. }, _) | (Function::First | Function::Last, [_]) => Shape::Scalar,
        (Function::First | Function::Last | Function::Drop | Function::Index, _) => Shape::Other,
        (Function::At, [_, position]) => shape_of(position, keys),
        _ => last.max(Shape::Rows),
    }
}

impl Program {
    /// Makes a program of `expr`, and gives the expression for each of its leaves too.
    pub fn new(expr: &Expr, keys: &[Expr], analysis: &Arc<Analysis>) -> Result<(Self, Vec<Expr>)> {
        let mut leaves = Vec::new();
        let root = Node::new(expr, keys, &mut leaves)?;
        let (exprs, leaves) = leaves.into_iter().unzip();
        let shape = shape_of(expr, keys);
        let text = expr.human_display().to_string();
        Ok((
            Self {
                root,
                leaves,
                shape,
                text,
                analysis: analysis.clone(),
                compiled: Mutex::default(),
            },
            exprs,
        ))
    }

    /// The expression that the program was made from, given the expressions of its `leaves`.
    pub fn inlined(&self, leaves: &[Expr]) -> Result<Expr> {
        self.root.inlined(leaves)
    }

    /// Compiles the program for leaves whose elements have these types.
    pub fn compile(&self, types: &[DataType]) -> Result<Arc<Compiled>> {
        let mut known = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, compiled)) = known.iter().find(|(own, _)| own == types) {
            return Ok(compiled.clone());
        }
        let leaves: Vec<_> = types.iter().cloned().zip(self.leaves.iter().copied()).collect();
        let compiled = Arc::new(Compiled::new(&self.root, &leaves, &self.analysis)?);
        known.push((types.to_vec(), compiled.clone()));
        Ok(compiled)
    }
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        (&self.root, &self.leaves) == (&other.root, &other.leaves)
    }
}

impl Eq for Program {}

impl std::hash::Hash for Program {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.root.hash(state);
    }
}

/// The column by which a [`Node::Map`] refers to one of its children.
pub(super) fn child(position: usize) -> Expr {
    Expr::Column(Column::new_unqualified(position.to_string()))
}

impl Node {
    fn inlined(&self, leaves: &[Expr]) -> Result<Expr> {
        let all = |nodes: &[Self]| {
            nodes.iter().map(|node| node.inlined(leaves)).collect::<Result<Vec<_>>>()
        };
        Ok(match self {
            Self::Leaf(position) => leaves[*position].clone(),
            Self::Call(function, arguments) => function.clone().call(all(arguments)?)?,
            Self::Map(expr, children) => {
                let children = all(children)?;
                let inline = |part: Expr| {
                    let position = (0..children.len()).find(|&position| child(position) == part);
                    Ok(position.map_or(Transformed::no(part), |position| {
                        Transformed::yes(children[position].clone())
                    }))
                };
                expr.clone().transform_up(inline)?.data
            }
        })
    }

    fn new(expr: &Expr, keys: &[Expr], leaves: &mut Vec<(Expr, Shape)>) -> Result<Self> {
        let mut leaf = |expr: &Expr, shape| {
            let leaf = (expr.clone(), shape);
            let known = leaves.iter().position(|known| *known == leaf).unwrap_or(leaves.len());
            if known == leaves.len() {
                leaves.push(leaf);
            }
            Ok(Self::Leaf(known))
        };
        match Call::of(expr) {
            _ if keys.contains(expr) => leaf(expr, Shape::Scalar),
            Some((Function::Elements, [column])) => leaf(column, Shape::Other),
            Some((function, arguments)) => {
                let keys_of = |position: usize| {
                    if *function == Function::At && position == 1 { keys } else { &[] }
                };
                let arguments = arguments
                    .iter()
                    .enumerate()
                    .map(|(position, argument)| Self::new(argument, keys_of(position), leaves));
                Ok(Self::Call(function.clone(), arguments.collect::<Result<_>>()?))
            }
            None if !Call::is_in(expr) && !is_constant(expr) => leaf(expr, shape_of(expr, keys)),
            None => {
                let mut children = Vec::new();
                let cut = |part: Expr| {
                    if is_constant(&part)
                        || Call::of(&part).is_none() && Call::is_in(&part) && !keys.contains(&part)
                    {
                        return Ok(Transformed::no(part));
                    }
                    children.push(Self::new(&part, keys, leaves)?);
                    Ok(Transformed::new(child(children.len() - 1), true, TreeNodeRecursion::Jump))
                };
                Ok(Self::Map(expr.clone().transform_down(cut)?.data, children))
            }
        }
    }
}

/// Gives the ordinary parts of a program the meaning that they have anywhere else in a statement.
#[derive(Debug)]
pub struct Analysis {
    pub options: Arc<ConfigOptions>,
}

impl Analysis {
    /// Coerces and simplifies an expression, or an aggregate, whose children have these types. It
    /// gives the schema of the children too.
    pub(super) fn analyse(&self, expr: Expr, types: &[DataType]) -> Result<(Expr, Arc<DFSchema>)> {
        let fields = types
            .iter()
            .enumerate()
            .map(|(position, data_type)| Field::new(position.to_string(), data_type.clone(), true));
        let schema = Arc::new(DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?);
        let rows = LogicalPlanBuilder::from(LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: false,
            schema: schema.clone(),
        }));
        let plan = if matches!(expr, Expr::AggregateFunction(_)) {
            rows.aggregate(Vec::<Expr>::new(), [expr])
        } else {
            rows.project([expr])
        };
        let analysed = analyse(plan?.build()?, &self.options, Interrupt::NEVER)?
            .expressions()
            .remove(0)
            .unalias_nested()
            .data;
        let context = SimplifyContext::builder()
            .with_schema(schema.clone())
            .with_config_options(self.options.clone())
            .with_query_execution_start_time(Some(std::time::SystemTime::now().into()));
        Ok((Simplifier::new(context.build()).simplify(analysed)?, schema))
    }
}
