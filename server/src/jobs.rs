//! The jobs that are running, and the last few whose answers can still be paged through.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use dbo_engine::Resources;

use crate::Refusal;
use crate::job::Job;

const MAX_RUNNING: usize = 8;
const MAX_ENDED: usize = 16;

pub(crate) struct Jobs {
    /// By their numbers, and the last number given.
    known: Mutex<(BTreeMap<u64, Arc<Job>>, u64)>,
    max_answer_bytes: usize,
}

impl Jobs {
    pub fn new(resources: Resources) -> Self {
        Self { known: Mutex::default(), max_answer_bytes: resources.memory_bytes / 4 }
    }

    fn lock(&self) -> MutexGuard<'_, (BTreeMap<u64, Arc<Job>>, u64)> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn running(&self) -> usize {
        count_running(&self.lock().0)
    }

    pub fn add(&self) -> Result<(u64, Arc<Job>), Refusal> {
        let (jobs, last) = &mut *self.lock();
        if count_running(jobs) >= MAX_RUNNING {
            let problem = format!(
                "{MAX_RUNNING} queries are running, which is the limit; stop one, or try again"
            );
            return Err(Refusal(StatusCode::TOO_MANY_REQUESTS, problem));
        }
        *last += 1;
        Ok((*last, jobs.entry(*last).or_default().clone()))
    }

    pub fn get(&self, id: u64) -> Result<Arc<Job>, Refusal> {
        let gone =
            || Refusal(StatusCode::NOT_FOUND, "this query is no longer kept; run it again".into());
        self.lock().0.get(&id).cloned().ok_or_else(gone)
    }

    /// Forgets older answers to make room for that of the job with this `id`.
    pub fn make_room(&self, id: u64) {
        let (jobs, _) = &mut *self.lock();
        let (mut count, mut bytes, mut surplus) = (0, 0, Vec::new());
        for (&other, job) in jobs.iter().rev() {
            let state = job.state();
            let own = state.answer.as_ref().map(|answer| answer.bytes());
            (count, bytes) = (count + usize::from(own.is_some()), bytes + own.unwrap_or(0));
            let is_kept = other == id
                || own.is_some() && count <= MAX_ENDED && bytes <= self.max_answer_bytes;
            surplus.extend((state.has_ended && !is_kept).then_some(other));
        }
        jobs.retain(|id, _| !surplus.contains(id));
    }
}

fn count_running(jobs: &BTreeMap<u64, Arc<Job>>) -> usize {
    jobs.values().filter(|job| !job.state().has_ended).count()
}
