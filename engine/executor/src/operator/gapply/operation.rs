//! What a stage does with the groups of a slice.

use arrow::array::ArrayRef;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_sql::inspect::list;
use dbo_sql::ordered::udfs::VectorFunction;
use dbo_sql::ordered::{Value, groups_of};

use super::Aggregates;
use super::arrangement::{Arranged, Arrangement, Order};
use super::programs::VectorCall;
use super::window::{Windows, as_aggregate};
use crate::expr::{Compiler, Tuples, Values};
use crate::grouping::{Grouping, ids_of_numbers};
use crate::plan::{Planned, unsupported};

/// The number of tuples that the skyline of one group is assumed to have, when estimating costs.
const USUAL_SKYLINE_TUPLES: usize = 32;

/// The aggregate, window or unnest that one stage of a GApply runs on each of its groups.
pub struct Operation {
    grouping: Grouping,
    /// The keys of the groups, by whose ranges a large slice is cut.
    pub(super) keys: Vec<(Values, SortOptions)>,
    /// A computed input that has a row for each of the same groups already.
    pub grouped_as: Option<usize>,
    pub(super) kind: Kind,
    /// The computed input that gets the results.
    pub output: usize,
    /// The columns of `output`.
    schema: SchemaRef,
    /// The operation as EXPLAIN shows it.
    pub text: String,
}

pub(super) enum Kind {
    /// Leaves one tuple of each group. The list has an entry for each call: its vector program, or
    /// `None` if it is one of the aggregates.
    Reduce(Aggregates, Vec<Option<VectorCall>>, Arrangement),
    /// Each tuple gets the aggregates of its group.
    Annotate(Aggregates),
    Windows(Windows),
    /// Each tuple is repeated for each element of its lists, which are equally long.
    Unnest(Vec<Values>),
}

/// The order that a call asks for.
pub fn order_of(call: &Expr) -> Order {
    match (call, VectorFunction::of(call)) {
        (Expr::WindowFunction(call), _) => call
            .params
            .order_by
            .iter()
            .map(|key| (key.expr.clone(), SortOptions::new(!key.asc, key.nulls_first)))
            .collect(),
        (_, Some((function, arguments))) => arguments[function.program.leaves.len()..]
            .iter()
            .cloned()
            .zip(function.order.iter().copied())
            .collect(),
        _ => Vec::new(),
    }
}

impl Operation {
    /// Compiles `calls` on the groups of `keys`. The `later` conditions are applied to the output
    /// by the caller; one that limits a row number lets the sort keep just the first tuples.
    pub fn new(
        kind: StageKind,
        keys: &[Expr],
        calls: &[Expr],
        order: &Order,
        output: usize,
        later: &[Expr],
        compiler: &mut Compiler,
    ) -> Planned<Self> {
        let text = match (kind, calls) {
            (StageKind::Aggregate, []) => format!("one tuple for each {}", list(keys, ", ")),
            (StageKind::Aggregate, _) => {
                format!("{} for each {}", list(calls, ", "), list(keys, ", "))
            }
            (StageKind::Window, []) => "the tuples in order".into(),
            (StageKind::Window, _) => list(calls, ", "),
            (StageKind::Unnest, _) => format!("flatten {}", list(calls, ", ")),
        };
        let kind = match (kind, calls.iter().map(as_aggregate).collect::<Option<Vec<_>>>()) {
            (StageKind::Aggregate, _) => {
                let (vectors, others): (Vec<_>, Vec<_>) =
                    calls.iter().cloned().partition(|call| VectorFunction::of(call).is_some());
                if vectors.iter().any(|call| order_of(call) != *order) {
                    return unsupported("it has vector functions in several orders");
                }
                let programs = calls
                    .iter()
                    .map(|call| VectorCall::new(call, compiler))
                    .collect::<Result<Vec<_>>>()?;
                let ends = programs.iter().flatten().try_fold([0, 0], |[first, last], call| {
                    call.compiled.ends().map(|own| [first.max(own[0]), last.max(own[1])])
                });
                Kind::Reduce(
                    Aggregates::new(&others, compiler)?,
                    programs,
                    Arrangement::new(order, keys, ends, compiler)?,
                )
            }
            (StageKind::Unnest, _) => Kind::Unnest(
                calls.iter().map(|list| Values::new(list, compiler)).collect::<Result<_>>()?,
            ),
            (_, Some(aggregates)) if !calls.is_empty() => {
                Kind::Annotate(Aggregates::new(&aggregates, compiler)?)
            }
            _ => Kind::Windows(Windows::new(calls, keys, order, output, later, compiler)?),
        };
        let in_any_order: Vec<_> =
            keys.iter().map(|key| (key.clone(), SortOptions::default())).collect();
        let input = &compiler.inputs.list[output];
        Ok(Self {
            schema: input.table.schema().clone(),
            text: format!("{}: {text}", input.name),
            grouping: Grouping::new(keys, Vec::new(), compiler)?,
            keys: Arrangement::new(&in_any_order, &[], None, compiler)?.keys,
            grouped_as: None,
            kind,
            output,
        })
    }

    /// Whether the computed input `output` has one row for each group.
    pub fn has_row_per_group(&self) -> bool {
        matches!(self.kind, Kind::Reduce(..) | Kind::Annotate(_))
    }

    pub fn is_unnest(&self) -> bool {
        matches!(self.kind, Kind::Unnest(_))
    }

    /// How the operation sorts each group, or `None` if it needs no order.
    pub fn arrangement(&self) -> Option<&Arrangement> {
        match &self.kind {
            Kind::Reduce(.., arrangement) | Kind::Windows(Windows { arrangement, .. }) => {
                Some(arrangement).filter(|arrangement| !arrangement.order.is_empty())
            }
            _ => None,
        }
    }

    /// Skips the sort, as the tuples of each group are known to arrive in order.
    pub fn skip_sort(&mut self) {
        if let Kind::Reduce(.., arrangement) | Kind::Windows(Windows { arrangement, .. }) =
            &mut self.kind
        {
            arrangement.is_given = true;
        }
    }

    /// The number of first tuples that a window keeps of each group, or `None` if it keeps all.
    fn kept(&self) -> Option<usize> {
        if let Kind::Windows(windows) = &self.kind {
            windows.arrangement.ends.map(|[first, _]| first)
        } else {
            None
        }
    }

    /// For a top-N or a skyline, about how many tuples it keeps of a group. Both can run on any
    /// part of a group first, as a tuple that the group keeps is also kept by its part.
    pub fn top_n(&self) -> Option<usize> {
        let is_skyline = matches!(&self.kind, Kind::Windows(windows) if windows.is_skyline());
        if is_skyline { Some(USUAL_SKYLINE_TUPLES) } else { self.kept() }
    }

    /// The most tuples that the operation leaves of one group, if it has such a limit.
    pub fn max_tuples(&self) -> Option<f64> {
        if matches!(self.kind, Kind::Reduce(..)) {
            Some(1.0)
        } else {
            self.kept().map(|kept| kept.max(1) as f64)
        }
    }

    /// Runs on a slice of whole groups. `grouped_as` is a computed input whose rows number them, if
    /// there is one.
    pub fn apply(
        &self,
        tuples: Tuples,
        grouped_as: Option<usize>,
        interrupt: Interrupt,
    ) -> Result<Tuples> {
        let (ids, firsts) = match grouped_as.map(|input| tuples.row_list(input)) {
            Some(rows) => ids_of_numbers(rows.into_iter().map(i64::from).collect()),
            None => self.grouping.ids(&tuples)?,
        };
        match &self.kind {
            Kind::Reduce(aggregates, programs, arrangement) => {
                let calls: Vec<_> = programs.iter().flatten().collect();
                let mut of_programs = Vec::new();
                if !calls.is_empty() {
                    let Arranged { positions, starts } =
                        arrangement.arrange(&tuples, &ids, firsts.len())?;
                    of_programs =
                        VectorCall::run_all(&calls, &tuples.take(&positions), &starts.into())?;
                }
                let of_aggregates = aggregates.of_groups(&tuples, &ids, firsts.len())?;
                let columns = interleave(programs, of_programs, of_aggregates);
                self.extend(tuples.take(&firsts), columns)
            }
            Kind::Annotate(aggregates) => {
                let columns = self.typed(aggregates.of_groups(&tuples, &ids, firsts.len())?)?;
                Ok(tuples.joined(self.output, ids).with_columns(self.output, columns))
            }
            Kind::Windows(windows) => windows
                .apply(&tuples, &ids, firsts.len(), interrupt)
                .and_then(|(tuples, columns)| self.extend(tuples, columns)),
            Kind::Unnest(lists) => {
                let lists = lists
                    .iter()
                    .map(|lists| Value::of_column(&lists.evaluate(&tuples)?))
                    .collect::<Result<Vec<_>>>()?;
                let starts = lists.iter().find_map(Value::starts).cloned().unwrap_or([0].into());
                self.extend(
                    tuples.take(&groups_of(&starts)),
                    lists.iter().map(|list| list.along(&starts)).collect::<Result<_>>()?,
                )
            }
        }
    }

    /// The one tuple that an aggregate with no keys gives even if it is given none.
    pub fn of_nothing(&self) -> Result<Option<Tuples>> {
        let (Kind::Reduce(aggregates, programs, _), false) = (&self.kind, self.grouping.has_keys())
        else {
            return Ok(None);
        };
        let of_programs = programs.iter().flatten().map(VectorCall::of_nothing);
        let of_aggregates = aggregates.start()?.finish(1)?;
        let columns = interleave(programs, of_programs.collect::<Result<_>>()?, of_aggregates);
        Ok(Some(Tuples::range(self.output, 0..1).with_columns(self.output, self.typed(columns)?)))
    }

    /// Whether the operation can take all tuples in one pass, range by range of their order.
    pub fn can_stream(&self) -> bool {
        match &self.kind {
            Kind::Windows(windows) => windows.can_stream(),
            Kind::Unnest(_) => true,
            Kind::Reduce(..) | Kind::Annotate(_) => false,
        }
    }

    /// Attaches `columns`, which have a value for each tuple, as the computed input `output`.
    pub(super) fn extend(&self, tuples: Tuples, columns: Vec<ArrayRef>) -> Result<Tuples> {
        Ok(tuples.extended(self.output, self.typed(columns)?))
    }

    /// Casts `columns` to the types of the output.
    pub(super) fn typed(&self, columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        columns
            .iter()
            .zip(self.schema.fields())
            .map(|(values, field)| Ok(cast(values, field.data_type())?))
            .collect()
    }
}

/// Puts the columns of the vector programs and of the aggregates in the order of their calls.
pub(super) fn interleave(
    programs: &[Option<VectorCall>],
    of_programs: Vec<ArrayRef>,
    of_aggregates: Vec<ArrayRef>,
) -> Vec<ArrayRef> {
    let mut sources = [of_aggregates.into_iter(), of_programs.into_iter()];
    programs.iter().filter_map(|call| sources[usize::from(call.is_some())].next()).collect()
}

/// The logical operator that a stage stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum StageKind {
    Aggregate,
    Window,
    Unnest,
}
