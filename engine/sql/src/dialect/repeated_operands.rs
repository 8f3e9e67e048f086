//! Operands that DataFusion's simplifier would write out more than once.
//!
//! It turns `coalesce(a, b)` into `CASE WHEN a IS NOT NULL THEN a ELSE b END`, and `a BETWEEN b AND
//! c` into two comparisons. That draws a volatile `a` twice, and doubles the plan at each level
//! where such expressions are nested. In both cases the expression becomes a call of [`Once`],
//! which takes `a` as an argument.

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

/// So many levels of such expressions are written out. Our planner sees through those, but not
/// through [`Once`].
const MAX_WRITTEN_LEVELS: usize = 3;

/// Hides an expression from the simplifier if it repeats a volatile operand, or has too many of its
/// kind inside.
pub(super) fn evaluate_once(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Some(repeated) = repeated_operands(&expr) else { return Ok(Transformed::no(expr)) };
    if !repeated.iter().any(Expr::is_volatile) && levels(&expr) <= MAX_WRITTEN_LEVELS {
        return Ok(Transformed::no(expr));
    }
    // A later argument of `coalesce` is evaluated only where all before it are NULL, so it starts a
    // call of its own.
    let must_not_repeat =
        |operand: &Expr| operand.is_volatile() || levels(operand) >= MAX_WRITTEN_LEVELS;
    let later = repeated.iter().skip(1).position(must_not_repeat);
    if let (Some(later), Expr::ScalarFunction(call)) = (later, &mut expr) {
        let rest = call.func.call(call.args.split_off(1 + later));
        call.args.push(evaluate_once(rest, schema)?.data);
    }
    call_once(expr, schema).map(Transformed::yes)
}

/// The operands that the simplifier copies or tests, if it expands `expr`.
fn repeated_operands(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::Between(range) => Some(std::slice::from_ref(&range.expr)),
        // The simplifier expands a list only if the operand is cheap to repeat.
        Expr::InList(test) if test.expr.is_volatile() => Some(std::slice::from_ref(&test.expr)),
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("coalesce" | "nvl", [tested @ .., _]) => Some(tested),
            ("nvl2", [tested, ..]) => Some(std::slice::from_ref(tested)),
            _ => None,
        },
        _ => None,
    }
}

/// How deeply the expressions that the simplifier expands are nested in `expr`. A call of [`Once`]
/// counts as the most that are written out, so that it is never copied.
fn levels(expr: &Expr) -> usize {
    if matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<Once>()) {
        return MAX_WRITTEN_LEVELS;
    }
    let mut most = 0;
    let _ = expr.apply_children(|operand| {
        most = most.max(levels(operand));
        Ok(TreeNodeRecursion::Continue)
    });
    most + usize::from(repeated_operands(expr).is_some())
}

/// Makes a call whose first argument is the first operand of `expr`. The other operands stay in the
/// formula, so that they are still evaluated only where they are needed. What they take from
/// outside becomes further arguments.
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
    let simplified = Simplifier::new(context).expand(formula.data)?;
    let once = Once {
        formula: physical(&simplified, &own_schema, &ExecutionProps::new())?,
        schema: own_schema.inner().clone(),
        signature: Signature::variadic_any(Volatility::Immutable),
    };
    Ok(ScalarUDF::from(once).call(arguments))
}

/// Whether a part needs more than the values of its operands: a row, a subquery, the clock or a
/// generator.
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
