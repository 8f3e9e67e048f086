//! The expressions above an aggregate: how each is computed, and what can be said of its error.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExpr;
use dbo_estimator::{Formula, Layout};

use super::windows::Window;

/// All that turns groups into the result: HAVING, windows, QUALIFY, the order and the limit.
pub struct Outputs {
    /// The keys and then the aggregates of each group.
    pub group_schema: SchemaRef,
    pub windows: Vec<Window>,
    /// The columns of `group_schema`, and then any that windows add.
    pub row_schema: SchemaRef,
    pub qualify: Option<Arc<dyn PhysicalExpr>>,
    pub schema: SchemaRef,
    pub columns: Vec<Output>,
    pub having: Option<Arc<dyn PhysicalExpr>>,
    /// For each comparison in HAVING, the difference of its sides. Whether a group passes is
    /// decided once the bounds of all these exclude zero.
    pub margins: Vec<Certainty>,
    pub order: Vec<(Output, SortOptions)>,
    pub skip: usize,
    pub fetch: Option<usize>,
    /// For each window, whether it has bounds only once every group has been seen.
    pub needs_all_groups: Vec<bool>,
    /// The doubles to which [`Formula::Known`] refers.
    pub known: Vec<Arc<dyn PhysicalExpr>>,
}

pub struct Output {
    pub expr: Arc<dyn PhysicalExpr>,
    pub certainty: Certainty,
}

/// What can be said of the error of an output while it is an estimate.
#[derive(PartialEq)]
pub enum Certainty {
    /// The output depends on the group's keys alone.
    Exact,
    /// The output is this formula of the totals, from which its bounds follow.
    Bounded(Formula),
    /// The output is the order statistic with this number, which has bounds of its own.
    OrderStatistic(usize),
    /// The output depends on estimates in a way for which there are no valid bounds.
    Unbounded,
}

impl Outputs {
    /// The number of top-N candidates that any subset of the groups must keep. It is `None` if all
    /// groups are needed, as without a limit or with a window.
    pub fn top_n(&self) -> Option<usize> {
        self.fetch.filter(|_| self.windows.is_empty()).map(|fetch| self.skip.saturating_add(fetch))
    }

    /// Whether it matters to `formula` which groups there are, and not just what their tuples add
    /// up to.
    pub fn needs_all_groups(&self, formula: &Formula) -> bool {
        formula.frames().into_iter().any(|window| self.needs_all_groups[window])
    }

    /// Whether a group's position in the order decides whether it is in the result.
    pub fn is_cut(&self) -> bool {
        !self.order.is_empty() && (self.skip > 0 || self.fetch.is_some())
    }

    /// The moments that each group must keep.
    pub fn layout(&self, totals: usize) -> Layout {
        let outputs = self.columns.iter().chain(self.order.iter().map(|(key, _)| key));
        let certainties = outputs.map(|output| &output.certainty).chain(&self.margins);
        Layout::new(totals, certainties.filter_map(Certainty::formula))
    }
}

impl Certainty {
    pub fn formula(&self) -> Option<&Formula> {
        match self {
            Self::Bounded(formula) => Some(formula),
            _ => None,
        }
    }
}
