//! Ordered queries and FLATTEN as relational operators: windows, aggregates and sorts.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{NullHandling, Result as DataFusionResult, ScalarValue, UnnestOptions};
use datafusion::functions::core::expr_fn::{get_field, r#struct};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, SortExpr, lit,
};
use dbo_common::error::{Error, Result};
use sqlparser::ast::TableFactor;

use super::arrival::{Arriving, place};
use super::assuming::Part;
use super::columns::{columns, hidden, named_as};
use super::markers::{self, FLATTEN, ORDERED, SKYLINE};
use crate::dialect::AggregateKind;
use crate::ordered::udfs::VectorFunction;
use crate::ordered::{Analysis, Call, Function, Program, Shape, Statistic, element_type, shape_of};

/// Plans the table functions that stand for ASSUMING ORDER, FLATTEN and SKYLINE OF.
#[derive(Debug)]
pub(super) struct OwnRelations(pub Arc<Analysis>);

impl RelationPlanner for OwnRelations {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> DataFusionResult<RelationPlanning> {
        let alias =
            if let TableFactor::Table { alias, .. } = &relation { alias.clone() } else { None };
        for marker in [ORDERED, FLATTEN, SKYLINE] {
            if let Some(query) = markers::query_in(&mut relation, marker) {
                let inner = super::lower(context.plan(TableFactor::Derived {
                    lateral: false,
                    subquery: query.clone(),
                    alias: None,
                    sample: None,
                })?)?;
                let plan = match marker {
                    ORDERED => OrderedQuery::lower(&inner, &self.0)?,
                    FLATTEN => flatten(&inner, &self.0)?,
                    _ => super::skyline::lower(&inner, &relation, context)?,
                };
                return Ok(RelationPlanning::Planned(PlannedRelation::new(plan, alias).into()));
            }
        }
        Ok(RelationPlanning::Original(relation.into()))
    }
}

/// Repeats each row for each element of its `lists`, which are columns.
pub(super) fn unnest(rows: LogicalPlanBuilder, lists: &[Expr]) -> Result<LogicalPlanBuilder> {
    let columns = lists.iter().filter_map(|list| list.try_as_col().cloned()).collect();
    Ok(rows.unnest_columns_with_options(
        columns,
        UnnestOptions::new().with_null_handling(NullHandling::Drop),
    )?)
}

/// FLATTEN: turns the lists of each row into rows, side by side and in order.
fn flatten(plan: &LogicalPlan, analysis: &Arc<Analysis>) -> Result<LogicalPlan> {
    let is_list = |column: &Expr| {
        column.get_type(plan.schema()).is_ok_and(|data_type| element_type(&data_type).is_some())
    };
    let all = columns(plan.schema());
    let Arriving { rows, mut order } = Arriving::of(plan)?;
    let lists: Vec<_> = all.iter().filter(|column| is_list(column)).cloned().collect();
    if lists.is_empty() {
        return Ok(plan.clone());
    }
    // Counting the elements of all lists side by side also checks their lengths.
    let each = lists.iter().try_fold(lit(true), |any, list| {
        Function::Elements.call(vec![list.clone()]).map(|element| any.or(element.is_null()))
    })?;
    let (named, position) = hidden(VectorFunction::each(Program::new(
        &Function::Running(Statistic::Sum).call(vec![each])?,
        &[],
        analysis,
    )?));
    let rows = rows.project(
        all.iter().cloned().chain(order.iter().map(|key| key.expr.clone())).chain([named]),
    )?;
    let rows = unnest(rows, &[lists, vec![position.clone()]].concat())?;
    order.push(position.sort(true, false));
    // An unnested column has lost the name of its table.
    let elements = named_as(columns(rows.schema())[..all.len()].to_vec(), plan.schema(), 0);
    Ok(rows.sort(order)?.project(elements)?.build()?)
}

/// A query with ASSUMING ORDER, while its plan is being built.
struct OrderedQuery<'a> {
    rows: LogicalPlanBuilder,
    /// The assumed keys, and then all that break their ties.
    order: Vec<SortExpr>,
    analysis: &'a Arc<Analysis>,
}

impl OrderedQuery<'_> {
    /// Builds the real plan from `plan`, which is the stand-in SELECT that [`super::assuming`] wrote.
    fn lower(plan: &LogicalPlan, analysis: &Arc<Analysis>) -> Result<LogicalPlan> {
        let is_own_step = |input: &&LogicalPlan| {
            use LogicalPlan::{Aggregate, Filter, Unnest, Window};
            matches!(input, Window(_) | Aggregate(_) | Unnest(_) | Filter(_))
        };
        let has_own_steps = plan.inputs().iter().any(is_own_step);
        let (LogicalPlan::Projection(select), false) = (plan, has_own_steps) else {
            return Err(Error::refused(
                "OVER, UNNEST and aggregates with an order of their own are not supported in an ordered query; put one of the two in a subquery",
            ));
        };
        let all: Vec<_> = select
            .expr
            .iter()
            .zip(plan.schema().fields())
            .map(|(expr, field)| (Part::named(field.name()), expr.clone().unalias_nested().data))
            .collect();
        let of = |wanted| {
            all.iter().filter(move |(part, _)| *part == wanted).map(|(_, expr)| expr.clone())
        };
        let items: Vec<_> = of(None).collect();
        let by_position = |expr: Expr| match expr {
            Expr::Literal(ScalarValue::Int64(Some(position)), _) => items
                .get((position as usize).wrapping_sub(1))
                .cloned()
                .ok_or_else(|| Error::refused(format!("the select list has no column {position}"))),
            other => Ok(other),
        };
        let mut assumed = Vec::new();
        let mut sorted = Vec::new();
        for (part, expr) in all.iter().cloned() {
            match part {
                Some(Part::Assumed(..)) if Call::is_in(&expr) || !expr.any_column_refs() => {
                    return Err(Error::refused(
                        "ASSUMING ORDER takes columns, or plain expressions of them",
                    ));
                }
                Some(Part::Assumed(ascends, nulls_first)) => {
                    assumed.push(expr.sort(ascends, nulls_first))
                }
                Some(Part::Sorted(ascends, nulls_first)) => {
                    sorted.push(by_position(expr)?.sort(ascends, nulls_first))
                }
                _ => {}
            }
        }
        let Arriving { rows, order } = Arriving::of(&select.input)?;
        let mut query = OrderedQuery { rows, order: [assumed, order].concat(), analysis };
        let (dependent, plain): (Vec<_>, Vec<_>) =
            of(Some(Part::Where)).flat_map(split_conjunction_owned).partition(Call::is_in);
        for conditions in [plain, dependent] {
            if let Some(condition) = conjunction(conditions) {
                let condition = query.of_rows(vec![condition], &[])?.remove(0);
                query.rows = query.rows.filter(condition)?;
            }
        }

        let keys = of(Some(Part::Key)).map(by_position).collect::<Result<Vec<_>>>()?;
        let having = of(Some(Part::Having)).next();
        let mut results: Vec<_> =
            items.iter().cloned().chain(sorted.iter().map(|key| key.expr.clone())).collect();
        let are_scalars = results.iter().all(|expr| shape_of(expr, &[]) == Shape::Scalar)
            && results.iter().any(Call::is_in);
        let is_ungrouped = keys.is_empty() && having.is_none() && !are_scalars;
        if is_ungrouped && results.iter().all(|expr| shape_of(expr, &[]) != Shape::Other) {
            results = query.of_rows(results, &[])?;
        } else {
            let are_vectors: Vec<_> = results
                .iter()
                .map(|expr| keys.is_empty() && shape_of(expr, &[]) != Shape::Scalar)
                .collect();
            results = query.of_groups(results, &keys, having, sorted.is_empty())?;
            if are_vectors.contains(&true) {
                results = query.as_rows(results, &are_vectors)?;
            }
        }
        let sort_keys = results.split_off(items.len());
        let order: Vec<_> = sorted
            .iter()
            .zip(sort_keys)
            .map(|(key, expr)| key.with_expr(expr))
            .chain(query.order)
            .collect();
        if of(Some(Part::Distinct)).next().is_some() {
            let (named, place) = hidden(place(results.clone(), order.clone())?);
            query.rows = query.rows.window([named])?.filter(place.eq(lit(1u64)))?;
        }
        let rows = if order.is_empty() { query.rows } else { query.rows.sort(order)? };
        Ok(rows.project(named_as(results, plan.schema(), 0))?.build()?)
    }

    /// Adds a window for each vector function in `exprs`, and gives them in terms of those.
    fn of_rows(&mut self, exprs: Vec<Expr>, partition: &[Expr]) -> Result<Vec<Expr>> {
        let mut known = Vec::<(Expr, Expr)>::new();
        let mut windows = Vec::new();
        let mut replace = |part: Expr| {
            // Vectors of other lengths may be combined before they meet the rows.
            if Call::of(&part).is_none() && shape_of(&part, &[]) != Shape::Other {
                return Ok(Transformed::no(part));
            } else if known.iter().all(|(expr, _)| *expr != part) {
                let (named, column) = hidden(VectorFunction::window(
                    Program::new(&part, &[], self.analysis)?,
                    partition.to_vec(),
                    self.order.clone(),
                ));
                windows.push(named);
                known.push((part.clone(), column));
            }
            let column = known
                .iter()
                .find(|(expr, _)| *expr == part)
                .map_or(part.clone(), |(_, column)| column.clone());
            Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
        };
        let exprs = exprs
            .into_iter()
            .map(|expr| Ok(expr.transform_down(&mut replace)?.data))
            .collect::<Result<_>>()?;
        if !windows.is_empty() {
            self.rows = self.rows.clone().window(windows)?;
        }
        Ok(exprs)
    }

    /// The keys by which the windows of the other `keys` can be partitioned, which makes the query groupwise.
    ///
    /// A key such as `sums(deltas(time) > 120)` only cuts the rows into runs. If the order begins with other
    /// keys, and no result shows its value, it can as well start afresh for each value of those.
    fn restarting_keys(&self, keys: &[Expr], results: &[Expr]) -> Vec<Expr> {
        let cuts = |key: &Expr| match Call::of(key) {
            Some((Function::Running(Statistic::Sum), [cut])) => {
                let looks_further = |part: &Expr| {
                    Ok(Call::of(part).is_some_and(|(function, arguments)| {
                        *function != Function::Deltas || Call::is_in(&arguments[0])
                    }))
                };
                let is_known = cut.to_field(self.rows.schema()).is_ok_and(|(_, field)| {
                    !field.is_nullable() && *field.data_type() == DataType::Boolean
                });
                is_known
                    && !cut.exists(looks_further).unwrap_or(true)
                    && !results
                        .iter()
                        .any(|result| result.exists(|part| Ok(part == key)).unwrap_or(true))
            }
            _ => !Call::is_in(key),
        };
        let leading = self.order.iter().map(|key| &key.expr).take_while(|key| keys.contains(key));
        leading.filter(|_| keys.iter().all(cuts)).cloned().collect()
    }

    /// Groups the rows, and gives the `results` in terms of the groups. With `keeps_order` the groups
    /// come in the order of their first rows.
    fn of_groups(
        &mut self,
        mut results: Vec<Expr>,
        keys: &[Expr],
        having: Option<Expr>,
        keeps_order: bool,
    ) -> Result<Vec<Expr>> {
        if having.as_ref().is_some_and(|condition| shape_of(condition, keys) != Shape::Scalar) {
            return Err(Error::refused("HAVING needs one value for each group, and not a vector"));
        }
        let count = results.len();
        results.extend(having);
        let key_values = self.of_rows(keys.to_vec(), &self.restarting_keys(keys, &results))?;
        let mut groups =
            Groups { keys, key_values, key_columns: Vec::new(), calls: Vec::new(), query: self };
        let mut named_keys = Vec::new();
        for key in groups.key_values.clone() {
            // A subquery may refer to a key that is a column.
            let (named, column) =
                if matches!(key, Expr::Column(_)) { (key.clone(), key) } else { hidden(key) };
            if !named_keys.contains(&named) {
                named_keys.push(named);
            }
            groups.key_columns.push(column);
        }
        let mut results =
            results.iter().map(|result| groups.value(result)).collect::<Result<Vec<_>>>()?;
        let mut order = Vec::new();
        for key in groups.query.order.clone().iter().filter(|_| keeps_order && !keys.is_empty()) {
            order.push(key.with_expr(groups.value(&if keys.contains(&key.expr) {
                key.expr.clone()
            } else {
                Function::First.call(vec![key.expr.clone()])?
            })?));
        }
        let calls: Vec<_> = groups.calls.into_iter().map(|(_, named, _)| named).collect();
        self.order = order;
        self.rows = results.split_off(count).into_iter().try_fold(
            self.rows.clone().aggregate(named_keys, calls)?,
            LogicalPlanBuilder::filter,
        )?;
        Ok(results)
    }

    /// Without GROUP BY, the vectors of the one group come out as rows.
    fn as_rows(&mut self, results: Vec<Expr>, are_vectors: &[bool]) -> Result<Vec<Expr>> {
        // A scalar that is a list must not be taken for a vector.
        let wrapped = results
            .into_iter()
            .zip(are_vectors)
            .map(|(result, &is_vector)| if is_vector { result } else { r#struct(vec![result]) });
        let (named, columns): (Vec<_>, Vec<_>) = wrapped.map(hidden).unzip();
        let Arriving { rows, order } =
            Arriving::of(&flatten(&self.rows.clone().project(named)?.build()?, self.analysis)?)?;
        (self.rows, self.order) = (rows, order);
        Ok(columns
            .into_iter()
            .zip(are_vectors)
            .map(|(column, &is_vector)| if is_vector { column } else { get_field(column, "c0") })
            .collect())
    }
}

/// The aggregate of an ordered query, while its calls are being collected.
struct Groups<'a, 'b> {
    query: &'a mut OrderedQuery<'b>,
    /// The keys as they were written.
    keys: &'a [Expr],
    /// The same keys in terms of the aggregate's input, and of its output.
    key_values: Vec<Expr>,
    key_columns: Vec<Expr>,
    /// Each call so far, the same under its hidden name, and the column of that name.
    calls: Vec<(Expr, Expr, Expr)>,
}

impl Groups<'_, '_> {
    /// Gives `expr` in terms of the aggregate's columns, and adds the calls that it needs.
    fn value(&mut self, expr: &Expr) -> Result<Expr> {
        if let Some(position) = self.keys.iter().position(|key| key == expr) {
            return Ok(self.key_columns[position].clone());
        }
        let call = match Call::of(expr) {
            None if shape_of(expr, self.keys) == Shape::Scalar => {
                return Ok(expr
                    .clone()
                    .map_children(|child| Ok(Transformed::yes(self.value(&child)?)))?
                    .data);
            }
            Some((Function::Aggregate { function, is_distinct }, arguments))
                if self.is_ordinary(
                    function.order_sensitivity().is_insensitive()
                        || AggregateKind::of(function.name()).is_some(),
                    arguments,
                ) =>
            {
                let mut arguments = self.query.of_rows(arguments.to_vec(), &[])?;
                let filter = arguments.pop().filter(|filter| *filter != lit(true)).map(Box::new);
                Expr::AggregateFunction(AggregateFunction::new_udf(
                    function.clone(),
                    arguments,
                    *is_distinct,
                    filter,
                    Vec::new(),
                    None,
                ))
            }
            _ => {
                let (program, leaves) = Program::new(expr, self.keys, self.query.analysis)?;
                let of_row = |(leaf, shape): (Expr, &Shape)| {
                    let to_value = |part: Expr| {
                        let position = self.keys.iter().position(|key| *key == part);
                        let Some(position) = position.filter(|_| *shape == Shape::Scalar) else {
                            return Ok(Transformed::no(part));
                        };
                        let value = self.key_values[position].clone();
                        Ok(Transformed::new(value, true, TreeNodeRecursion::Jump))
                    };
                    Ok(leaf.transform_down(to_value)?.data)
                };
                let leaves =
                    leaves.into_iter().zip(&program.leaves).map(of_row).collect::<Result<_>>()?;
                VectorFunction::aggregate((program, leaves), &self.query.order)
            }
        };
        if let Some((.., column)) = self.calls.iter().find(|(known, ..)| *known == call) {
            return Ok(column.clone());
        }
        let (named, column) = hidden(call.clone());
        self.calls.push((call, named, column.clone()));
        Ok(column)
    }

    /// Whether an aggregate of these arguments needs no vector of its own. Without GROUP BY, any vector
    /// functions among them become windows under the aggregate.
    fn is_ordinary(&self, ignores_order: bool, arguments: &[Expr]) -> bool {
        ignores_order
            && arguments.iter().all(|argument| {
                !Call::is_in(argument)
                    || self.keys.is_empty() && shape_of(argument, &[]) == Shape::Rows
            })
    }
}
