//! The functions that stand for our clauses until the plan is bound.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, Ident};

use crate::rewrite::build;

// The token rewrite writes these markers.

/// Holds the inner query of `gapply`, and the names of its columns.
pub(super) const GAPPLY: &str = "gapply query";
/// Holds the variables after the colon of a GROUP BY.
pub(super) const VARIABLES: &str = "group variables";
/// Holds the conditions of those variables.
pub(super) const SUCH_THAT: &str = "such that";
/// Holds the keys after ASSUMING.
pub(super) const ASSUMING: &str = "assuming order";
/// Holds the query in FLATTEN.
pub(super) const FLATTEN: &str = "flatten rows";
/// Holds the parts of SKYLINE OF, and later its query too.
pub(super) const SKYLINE: &str = "skyline of";

// These markers are added to the syntax tree, and are gone once it is bound.

/// Holds an ordered query.
pub(super) const ORDERED: &str = "ordered query";
/// Holds the arguments of a call that DataFusion could not type.
pub(super) const ARGUMENTS: &str = "own arguments";

// These markers stay in the bound plan until it is lowered.

/// Marks the join of a gapply's keys to its inner query.
pub(super) const APPLIED: &str = "gapply applied";
/// Marks the filter of the rows that a gapply partitions, and holds their keys.
pub(super) const SOURCE: &str = "gapply source";
/// Marks the filter of an aggregate over one variable.
pub(super) const MEMBER: &str = "member of";
/// Marks the filter of an aggregate that stands for the value of a single row.
pub(super) const ROW_VALUE: &str = "row value";

/// The markers that DataFusion binds as scalar functions.
pub(super) fn functions() -> impl Iterator<Item = ScalarUDF> {
    [ARGUMENTS, SUCH_THAT, APPLIED, SOURCE, MEMBER, ROW_VALUE].into_iter().map(|name| {
        Marker { name, signature: Signature::variadic_any(Volatility::Volatile) }.into()
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Marker {
    name: &'static str,
    signature: Signature,
}

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        plan_err!("\"{}\" is not a function that can be called", self.name)
    }
}

/// A call of the marker `name`, with a number and then the `arguments`.
pub(super) fn call(
    name: &str,
    number: usize,
    arguments: impl IntoIterator<Item = ast::Expr>,
) -> ast::Expr {
    let arguments = [build::number(number)].into_iter().chain(arguments);
    ast::Expr::Function(build::call_of(build::name(name), arguments))
}

/// The number and the other arguments, if the bound `expr` is a [`call`] of the marker.
pub(super) fn bound<'a>(expr: &'a Expr, name: &str) -> Option<(i64, &'a [Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let [Expr::Literal(ScalarValue::Int64(Some(number)), _), arguments @ ..] = &call.args[..]
    else {
        return None;
    };
    (call.name() == name).then_some((*number, arguments))
}

/// The arguments, if `expr` calls the marker.
pub(super) fn written(expr: &ast::Expr, name: &str) -> Option<Vec<ast::Expr>> {
    let ast::Expr::Function(ast::Function {
        name: own, args: FunctionArguments::List(list), ..
    }) = expr
    else {
        return None;
    };
    own.0.first()?.as_ident().filter(|own| own.value == name)?;
    plain(&list.args)
}

pub(super) fn plain(arguments: &[FunctionArg]) -> Option<Vec<ast::Expr>> {
    let plain = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    };
    arguments.iter().map(plain).collect()
}

/// The query, if `factor` calls the marker as a table function.
pub(super) fn query_in<'a>(
    factor: &'a mut ast::TableFactor,
    marker: &str,
) -> Option<&'a mut Box<ast::Query>> {
    let ast::TableFactor::Table { name, args: Some(arguments), .. } = factor else { return None };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Subquery(query))), ..] =
        &mut arguments.args[..]
    else {
        return None;
    };
    (name.0.first()?.as_ident()?.value == marker).then_some(query)
}

/// Replaces `select` by a SELECT from the table function `marker`, which gets the original as its
/// argument.
pub(super) fn wrap(select: &mut ast::Select, excluded: Vec<Ident>, marker: &str) {
    let inner =
        std::mem::replace(select, build::select(vec![build::all_but(excluded)], Vec::new()));
    let arguments = vec![ast::Expr::Subquery(build::query(inner))];
    select.from = build::from(build::table(build::name(marker).into(), Some(arguments)));
}

/// A call that reaches [`super::calls`] with its arguments bound. An operator is the one hook that
/// does that.
pub(super) fn own_call(name: &str, arguments: impl IntoIterator<Item = ast::Expr>) -> ast::Expr {
    let (left, right) =
        (call(ARGUMENTS, 0, arguments).into(), ast::Expr::value(ast::Value::Null).into());
    ast::Expr::Nested(
        ast::Expr::BinaryOp { left, op: ast::BinaryOperator::Custom(name.to_owned()), right }
            .into(),
    )
}

pub(super) fn take_from_group_by(select: &mut ast::Select, name: &str) -> Option<Vec<ast::Expr>> {
    let ast::GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return None };
    let arguments = written(keys.last()?, name)?;
    keys.pop();
    Some(arguments)
}
