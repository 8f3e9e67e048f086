//! The type that values of several types are brought to, wherever they are compared or share a
//! column.
//!
//! These rules run before DataFusion's own coercion, which is left only the cases in which it
//! agrees with DuckDB. By itself it would make a double a decimal of 15 places, and a date or text
//! a timestamp in nanoseconds, which ends in the year 2262.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, IntervalUnit, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::binary::{comparison_coercion, type_union_coercion};
use datafusion::logical_expr::expr::{
    Alias, Cast, InSubquery, SetComparison, WindowFunctionParams,
};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator,
    Subquery, Union, WindowFrameBound, WindowFrameUnits, cast,
};

use super::casts;
use super::pass::cast_columns;

pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// Functions whose result is one of their arguments.
pub(super) const CHOOSERS: [&str; 7] =
    ["coalesce", "nvl", "nullif", "greatest", "least", "make_array", "ifnull"];

/// The reason why values of several types must have one.
#[derive(Clone, Copy, PartialEq)]
enum Meeting {
    Compared,
    /// One of them is chosen, as among the results of a CASE or the rows of VALUES.
    Chosen,
    /// They are the branches of a UNION, where any value can become text.
    United,
}

/// The type that all the `types` are cast to, or `None` if DataFusion's own choice is right.
fn common_type(types: &[DataType], meeting: Meeting) -> Option<DataType> {
    use DataType::*;
    let mut types = types.iter().filter(|data_type| !data_type.is_null()).peekable();
    let first = *types.peek()?;
    if types.clone().all(|other| other == first) {
        return None;
    }
    let (texts, others): (Vec<_>, Vec<_>) = types.partition(|data_type| data_type.is_string());
    let all = |test: fn(&DataType) -> bool| others.iter().all(|other| test(other));
    let first = *others.first()?;
    if !texts.is_empty() && meeting == Meeting::United {
        Some(Utf8View)
    } else if others.iter().all(|other| *other == first) {
        match first {
            Timestamp(unit, zone) => {
                Some(Timestamp(TimeUnit::Microsecond.max(*unit), zone.clone()))
            }
            _ if first.is_binary() => None,
            _ => Some(first.clone()),
        }
    } else if all(|other| other.is_numeric() || *other == Boolean) {
        let float = others.iter().copied().filter(|other| other.is_floating()).max();
        float.cloned().or(all(|other| other.is_signed_integer() || *other == Boolean)
            .then_some(Int64)
            .filter(|_| others.contains(&&Boolean)))
    } else if all(is_instant) {
        let mut finest = TimeUnit::Microsecond;
        let mut any_zone = None;
        for other in others {
            if let Timestamp(unit, zone) = other {
                (finest, any_zone) = (finest.max(*unit), any_zone.or(zone.clone()));
            }
        }
        Some(Timestamp(finest, any_zone))
    } else if all(|other| matches!(other, Duration(_) | Interval(_))) {
        // Intervals are compared by their lengths alone, and a duration fits a word.
        let longest = others.iter().copied().filter(|other| matches!(other, Duration(_))).max();
        let is_length = meeting == Meeting::Compared || all(|other| matches!(other, Duration(_)));
        let length = longest.map(|longest| longest.clone().max(Duration(TimeUnit::Microsecond)));
        length.filter(|_| is_length).or(Some(INTERVAL))
    } else {
        None
    }
}

/// Whether `operand` is a literal date outside the years that nanoseconds span.
fn is_far_date(operand: &Expr) -> bool {
    match operand {
        Expr::Alias(Alias { expr, .. }) | Expr::Cast(Cast { expr, .. }) => is_far_date(expr),
        Expr::Literal(text, _) => text
            .try_as_str()
            .flatten()
            .and_then(casts::year_of)
            .is_some_and(|year| !(1678..2262).contains(&year)),
        _ => false,
    }
}

fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

/// Casts the `operands` to their common type, and says whether that changed any.
fn unify<'a>(
    operands: impl IntoIterator<Item = &'a mut Expr>,
    meeting: Meeting,
    schema: &DFSchema,
) -> bool {
    let operands: Vec<_> = operands.into_iter().collect();
    let Ok(types) =
        operands.iter().map(|operand| operand.get_type(schema)).collect::<Result<Vec<_>>>()
    else {
        return false;
    };
    let Some(mut common) = common_type(&types, meeting) else { return false };
    if let DataType::Timestamp(unit @ TimeUnit::Nanosecond, _) = &mut common
        && operands.iter().any(|operand| is_far_date(operand))
    {
        *unit = TimeUnit::Microsecond;
    }
    for (operand, _) in operands.into_iter().zip(&types).filter(|(_, own)| **own != common) {
        *operand = cast(std::mem::take(operand), common.clone());
    }
    true
}

/// Casts the operands of one part of an expression to their common type, if they need one.
pub(super) fn unify_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is = |operand: &Expr, test: fn(&DataType) -> bool| {
        operand.get_type(schema).is_ok_and(|data_type| test(&data_type))
    };
    let has_changed = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if is_comparison(*op)
                || *op == Operator::Minus && is(right, is_instant) && is(left, is_instant) =>
        {
            unify([&mut **left, &mut **right], Meeting::Compared, schema)
        }
        Expr::Between(range) => {
            unify([&mut *range.expr, &mut *range.low, &mut *range.high], Meeting::Compared, schema)
        }
        Expr::InList(test) => {
            unify([&mut *test.expr].into_iter().chain(&mut test.list), Meeting::Compared, schema)
        }
        Expr::Case(case) => {
            let (mut tests, mut results): (Vec<_>, Vec<_>) = case
                .when_then_expr
                .iter_mut()
                .map(|(when, then)| (&mut **when, &mut **then))
                .unzip();
            results.extend(case.else_expr.as_deref_mut());
            let has_compared = case.expr.as_deref_mut().is_some_and(|subject| {
                tests.push(subject);
                unify(tests, Meeting::Compared, schema)
            });
            has_compared | unify(results, Meeting::Chosen, schema)
        }
        Expr::ScalarFunction(call) if CHOOSERS.contains(&call.name()) => {
            unify(&mut call.args, Meeting::Chosen, schema)
        }
        Expr::ScalarFunction(call) if call.args.len() > 1 => {
            let is_fraction = |kind: &DataType| kind.is_floating() || kind.is_decimal();
            let takes_any_types =
                ["struct", "named_struct", "concat", "concat_ws"].contains(&call.name());
            let fractions = call.args.iter_mut().filter(|argument| is(argument, is_fraction));
            !takes_any_types && unify(fractions, Meeting::Chosen, schema)
        }
        Expr::InSubquery(InSubquery { expr: sought, subquery, .. })
        | Expr::SetComparison(SetComparison { expr: sought, subquery, .. }) => {
            unify_with_subquery(sought, subquery, schema)?
        }
        Expr::WindowFunction(call) => widen_range_key(&mut call.params, schema),
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, has_changed))
}

/// Widens the key of a RANGE frame. DataFusion gives the offsets the type of the key, which would
/// round them.
fn widen_range_key(window: &mut WindowFunctionParams, schema: &DFSchema) -> bool {
    use WindowFrameBound::{CurrentRow, Following, Preceding};
    let frame = &window.window_frame;
    let ([key], WindowFrameUnits::Range) = (&mut window.order_by[..], frame.units) else {
        return false;
    };
    let places = [&frame.start_bound, &frame.end_bound].into_iter().filter_map(|bound| {
        let offset = match bound {
            Preceding(offset) | Following(offset) => offset.try_as_str()??,
            CurrentRow => return None,
        };
        i8::try_from(offset.split_once('.').map_or(0, |(_, fraction)| fraction.len())).ok()
    });
    let scale = match (key.expr.get_type(schema), places.max()) {
        (Ok(DataType::Decimal128(_, scale)), Some(places)) => scale.max(places),
        (Ok(own), Some(places @ 1..)) if own.is_integer() => places,
        _ => return false,
    };
    let wide = DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale);
    key.expr = cast(std::mem::take(&mut key.expr), wide);
    true
}

/// Gives the `alternatives` one type while they are bound, when their own operands have not been
/// unified yet.
pub fn unify_early<'a>(
    alternatives: impl IntoIterator<Item = &'a mut Expr>,
    schema: &DFSchema,
) -> Result<()> {
    let mut alternatives: Vec<_> = alternatives.into_iter().collect();
    for own in &mut alternatives {
        **own = unify_within(std::mem::take(*own), schema)?.data;
    }
    unify(alternatives, Meeting::Chosen, schema);
    Ok(())
}

/// Unifies the operands throughout `expr`, except in the calls whose own were unified when they
/// were bound.
fn unify_within(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if matches!(&expr, Expr::ScalarFunction(call) if CHOOSERS.contains(&call.name())) {
        return Ok(Transformed::no(expr));
    }
    expr.map_children(|operand| unify_within(operand, schema))?
        .transform_data(|expr| unify_operands(expr, schema))
}

/// Casts back each cell of VALUES whose type has changed since it was bound.
pub(super) fn keep_types_of_values(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Values(mut values) = node else { return Ok(Transformed::no(node)) };
    let schema = DFSchema::empty();
    for (cell, field) in
        values.values.iter_mut().flat_map(|row| row.iter_mut().zip(values.schema.fields()))
    {
        *cell = std::mem::take(cell).cast_to(field.data_type(), &schema)?;
    }
    Ok(Transformed::no(LogicalPlan::Values(values)))
}

pub(super) fn is_comparison(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// Casts the value that IN, ANY or ALL seeks, and the column of its subquery, to one type.
fn unify_with_subquery(
    sought: &mut Expr,
    subquery: &mut Subquery,
    schema: &DFSchema,
) -> Result<bool> {
    let ([column], Ok(own)) = (&subquery.subquery.schema().fields()[..], sought.get_type(schema))
    else {
        return Ok(false);
    };
    let types = [own.clone(), column.data_type().clone()];
    let by_datafusion =
        || comparison_coercion(&types[0], &types[1]).filter(|_| types[0] != types[1]);
    let Some(common) = common_type(&types, Meeting::Compared).or_else(by_datafusion) else {
        return Ok(false);
    };
    if types[1] != common {
        // Under its old name, the cast column would be taken for the one that a correlation needs.
        let values = Expr::from(subquery.subquery.schema().qualified_field(0));
        let rows = LogicalPlanBuilder::from(subquery.subquery.clone());
        subquery.subquery =
            rows.project([cast(values, common.clone()).alias("compared value")])?.build()?.into();
    }
    if own != common {
        *sought = cast(std::mem::take(sought), common);
    }
    Ok(true)
}

/// Gives each column of a UNION, INTERSECT or EXCEPT one type in all branches.
pub(super) fn unify_branches(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match node {
        LogicalPlan::Union(union) => {
            let inputs = with_common_types(union.inputs)?;
            // The schema that the union was bound with may have types that no branch has any more.
            let schema = if inputs.transformed { inputs.data[0].schema() } else { &union.schema };
            let fields =
                union.schema.iter().zip(schema.fields()).map(|((qualifier, own), typed)| {
                    (
                        qualifier.cloned(),
                        Arc::new((**own).clone().with_data_type(typed.data_type().clone())),
                    )
                });
            let schema =
                DFSchema::new_with_metadata(fields.collect(), union.schema.metadata().clone())?
                    .into();
            Ok(inputs.update_data(|inputs| LogicalPlan::Union(Union { inputs, schema })))
        }
        // Only INTERSECT and EXCEPT are bound with keys, which are all the columns of both sides.
        LogicalPlan::Join(mut join) if is_set_operation(&join) => {
            let sides = with_common_types(vec![join.left.clone(), join.right.clone()])?;
            Ok(sides.update_data(|sides| {
                (join.left, join.right) = (sides[0].clone(), sides[1].clone());
                LogicalPlan::Join(join)
            }))
        }
        other => Ok(Transformed::no(other)),
    }
}

fn is_set_operation(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && [&join.left, &join.right]
            .iter()
            .all(|side| side.schema().fields().len() == join.on.len())
}

fn with_common_types(
    branches: Vec<Arc<LogicalPlan>>,
) -> Result<Transformed<Vec<Arc<LogicalPlan>>>> {
    let common_at = |position: usize| {
        let types =
            branches.iter().map(|branch| branch.schema().field(position).data_type().clone());
        let types: Vec<_> = types.collect();
        // DataFusion would choose too, but only after the plan above has been rewritten.
        let by_datafusion = || {
            types[1..]
                .iter()
                .try_fold(types[0].clone(), |all, next| type_union_coercion(&all, next))
        };
        common_type(&types, Meeting::United)
            .or_else(by_datafusion)
            .filter(|common| types.iter().any(|own| own != common))
    };
    let targets: Vec<_> = (0..branches[0].schema().fields().len()).map(common_at).collect();
    let cast = |branch| {
        cast_columns(branch, |position, _| targets[position].clone()).map(|cast| cast.data)
    };
    let branches = branches.into_iter().map(cast).collect::<Result<_>>()?;
    Ok(Transformed::new_transformed(branches, targets.iter().any(Option::is_some)))
}
