//! A driver as other threads than the workers may hold it.

use std::sync::Arc;

use dbo_common::error::Result;
use dbo_executor::context::QueryContext;
use dbo_executor::driver::{Delivery, Driver, Output, Snapshots};
use dbo_executor::plan::Plan;

/// Plans are deep trees, so a driver is both run and dropped on the deep stack of a worker.
pub(crate) struct Running {
    /// It is taken only when this is dropped.
    driver: Option<Box<Driver>>,
    context: Arc<QueryContext>,
}

impl Running {
    pub fn new(driver: Driver, context: Arc<QueryContext>) -> Self {
        Self { driver: Some(driver.into()), context }
    }

    pub fn next(&mut self, snapshots: Snapshots, delivery: Delivery) -> Result<Output> {
        self.on_worker(|driver| driver.next(snapshots, delivery))
    }

    /// Runs the dependencies of the query, which shows whether it has estimates.
    pub fn has_estimates(&mut self) -> Result<bool> {
        self.on_worker(|driver| driver.resolve().map(Plan::has_estimates))
    }

    fn on_worker<T: Send>(&mut self, work: impl FnOnce(&mut Driver) -> T + Send) -> T {
        let driver = self.driver.as_mut().expect("the driver is there until the drop");
        self.context.workers.install(|| work(driver))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.context.budget.close();
        // Freeing millions of groups must not hold up the answer.
        let state = (self.driver.take(), self.context.clone());
        self.context.workers.spawn(|| drop(state));
    }
}
