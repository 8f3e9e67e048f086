//! Operands that DataFusion's simplifier would write out more than once.
//!
//! It turns `coalesce(a, b)` into `CASE WHEN a IS NOT NULL THEN a ELSE b END`, and `a BETWEEN b AND c` into two
//! comparisons. That draws a volatile `a` twice, and doubles the plan at each level where such expressions are
//! nested. In both cases the expression becomes a call of [`Once`], which takes `a` as an argument.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::physical_expr::PhysicalExpr;

use super::lowering::{Simplifier, physical};

/// So many levels of repetition are written out. Our planner sees through those, but not through [`Once`].
const MAX_WRITTEN_LEVELS: usize = 3;

/// Hides an expression from the simplifier if an operand that it repeats is volatile or deeply nested.
pub(super) fn evaluate_once(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let must_not_repeat =
        |operand: &Expr| operand.is_volatile() || levels(operand) >= MAX_WRITTEN_LEVELS;
    let Some(position) = repeated_operands(&expr).iter().position(must_not_repeat) else {
        return Ok(Transformed::no(expr));
    };
    // An argument of `coalesce` is evaluated only where all before it are NULL, so it starts a call of its own.
    if let (Expr::ScalarFunction(call), 1..) = (&mut expr, position) {
        let rest = call.func.call(call.args.split_off(position));
        call.args.push(evaluate_once(rest, schema)?.data);
        return Ok(Transformed::yes(expr));
    }
    if let Expr::ScalarFunction(call) = &mut expr
        && call.name() == "coalesce"
        && call.args.len() > 2
    {
        let rest = call.func.call(call.args.split_off(1));
        call.args.push(evaluate_once(rest, schema)?.data);
    }
    call_once(expr, schema).map(Transformed::yes)
}

/// The operands that the simplifier copies, or tests for NULL in a CASE, which takes as long to analyse.
fn repeated_operands(expr: &Expr) -> &[Expr] {
    match expr {
        Expr::Between(range) => std::slice::from_ref(&range.expr),
        // A short list becomes comparisons, but only if the operand is a column or becomes one on the way.
        Expr::InList(test) if test.expr.is_volatile() => std::slice::from_ref(&test.expr),
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("coalesce" | "nvl", [tested @ .., _]) => tested,
            ("nvl2", [tested, ..]) => std::slice::from_ref(tested),
            _ => &[],
        },
        _ => &[],
    }
}

/// How often the most repeated part of `expr` would be doubled. A call of [`Once`] is not to be repeated at all.
fn levels(expr: &Expr) -> usize {
    if matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<Once>()) {
        return MAX_WRITTEN_LEVELS;
    }
    // The repeated operands are the first ones.
    let repeated = repeated_operands(expr).len();
    let mut position = 0;
    let mut most = 0;
    let _ = expr.apply_children(|operand| {
        most = most.max(levels(operand) + usize::from(position < repeated));
        position += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    most
}

/// Makes a call whose first argument is the first operand of `expr`. The other operands stay in the formula, so that
/// they are still evaluated only where they are needed. What they take from outside becomes further arguments.
fn call_once(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let mut arguments = Vec::new();
    let mut fields = Vec::new();
    let formula = expr.map_children(|operand| {
        operand.transform_down(|part| {
            if !arguments.is_empty() && !needs_statement(&part) {
                return Ok(Transformed::no(part));
            }
            let name = arguments.len().to_string();
            fields.push(Field::new(&name, part.get_type(schema)?, true));
            arguments.push(part);
            Ok(Transformed::yes(Expr::Column(Column::new_unqualified(name))))
        })
    })?;
    let own_schema = Arc::new(DFSchema::try_from(Schema::new(fields))?);
    let context = SimplifyContext::builder().with_schema(own_schema.clone()).build();
    let simplified = Simplifier::new(context).simplify(formula.data)?;
    let once = Once {
        formula: physical(&simplified, &own_schema, &ExecutionProps::new())?,
        schema: own_schema.inner().clone(),
        signature: Signature::variadic_any(Volatility::Immutable),
    };
    Ok(ScalarUDF::from(once).call(arguments))
}

/// Whether a part needs more than the values of its operands: a row, a subquery, the clock or a generator.
fn needs_statement(part: &Expr) -> bool {
    match part {
        Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Immutable,
        Expr::Column(_)
        | Expr::OuterReferenceColumn(..)
        | Expr::LambdaVariable(_)
        | Expr::HigherOrderFunction(_)
        | Expr::Placeholder(_)
        | Expr::ScalarSubquery(_)
        | Expr::Exists(_)
        | Expr::InSubquery(_)
        | Expr::SetComparison(_) => true,
        _ => false,
    }
}

/// A function that evaluates a formula of the columns of `schema`, which are its arguments.
#[derive(Debug, Eq)]
struct Once {
    formula: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    signature: Signature,
}

impl PartialEq for Once {
    fn eq(&self, other: &Self) -> bool {
        self.schema == other.schema && *self.formula == *other.formula
    }
}

impl Hash for Once {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.schema.hash(state);
    }
}

impl ScalarUDFImpl for Once {
    fn name(&self) -> &str {
        "once"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        self.formula.data_type(&self.schema)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let operands = call.args.into_iter().map(|operand| operand.into_array(call.number_rows));
        let options = RecordBatchOptions::new().with_row_count(Some(call.number_rows));
        let rows = RecordBatch::try_new_with_options(
            self.schema.clone(),
            operands.collect::<Result<_>>()?,
            &options,
        )?;
        self.formula.evaluate(&rows)
    }
}
