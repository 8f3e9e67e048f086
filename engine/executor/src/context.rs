//! What all the plans of one statement are given while they run.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use dbo_common::error::Result;
use dbo_common::handle::Handle;
use dbo_common::options::Options;
use dbo_storage::Table;
use hashbrown::HashMap;

use crate::memory::{Budget, lock};
use crate::operator::ApplyState;
use crate::plan::{Apply, ApplyStrategy, Plan, Planned};
use crate::profile::Profile;
use crate::workers::Workers;

pub struct QueryContext {
    pub options: Options,
    pub seed: u64,
    /// When the text of the statement was received.
    pub started: Instant,
    pub handle: Handle,
    pub budget: Budget,
    pub workers: Arc<Workers>,
    pub session: Arc<SessionState>,
    pub planner: Arc<dyn Planning>,
    /// The planner reads these too.
    pub results: Arc<Results>,
    pub profile: Profile,
}

/// The planner, as the driver calls it for what can be planned only during a run.
pub trait Planning: Send + Sync {
    /// Plans a query. It is [`Plan::Deferred`] while any of its dependencies has no result.
    fn plan(&self, query: &LogicalPlan) -> Result<Plan>;

    /// Plans a correlated subquery as a lookup in the groups of all its keys.
    fn decorrelate(&self, apply: &Apply) -> Planned<ApplyStrategy>;
}

/// What the dependencies of a statement have given, by their ids.
#[derive(Default)]
pub struct Results(Mutex<HashMap<usize, Resolved>>);

#[derive(Clone)]
pub enum Resolved {
    Table(Arc<Table>),
    Values(Vec<ScalarValue>),
    Apply(Arc<ApplyState>),
    /// EXPLAIN runs nothing, and has the planner go on with a placeholder.
    NotRun,
}

impl Results {
    pub fn get(&self, id: usize) -> Option<Resolved> {
        lock(&self.0).get(&id).cloned()
    }

    /// A result that is there already stays.
    pub fn insert(&self, id: usize, result: Resolved) {
        lock(&self.0).entry(id).or_insert(result);
    }

    /// The correlated subqueries that are ready to be called.
    pub(crate) fn applies(&self) -> Vec<Arc<ApplyState>> {
        let results = lock(&self.0);
        let applies = results.values().filter_map(|result| match result {
            Resolved::Apply(apply) => Some(apply.clone()),
            _ => None,
        });
        applies.collect()
    }
}
