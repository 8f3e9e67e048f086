//! The jobs that are running, and the last few whose answers can still be paged through.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use dbo_engine::Resources;

use crate::Refusal;
use crate::job::Job;

const MAX_RUNNING: usize = 8;
const MAX_ANSWERS: usize = 16;

pub(crate) struct Jobs {
    known: Mutex<Known>,
    /// The limit on the memory of all the answers that are kept.
    max_answer_bytes: usize,
}

#[derive(Default)]
struct Known {
    by_id: BTreeMap<u64, Arc<Job>>,
    last_id: u64,
}

impl Known {
    fn running(&self) -> usize {
        self.by_id.values().filter(|job| !job.state().has_ended).count()
    }
}

impl Jobs {
    pub fn new(resources: Resources) -> Self {
        Self { known: Mutex::default(), max_answer_bytes: resources.memory_bytes / 4 }
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn running(&self) -> usize {
        self.lock().running()
    }

    /// Makes a new job and gives its id, unless too many are running.
    pub fn add(&self) -> Result<(u64, Arc<Job>), Refusal> {
        let mut known = self.lock();
        if known.running() >= MAX_RUNNING {
            let problem = format!(
                "{MAX_RUNNING} queries are running, which is the limit; stop one, or try again"
            );
            return Err(Refusal(StatusCode::TOO_MANY_REQUESTS, problem));
        }
        known.last_id += 1;
        let id = known.last_id;
        Ok((id, known.by_id.entry(id).or_default().clone()))
    }

    pub fn get(&self, id: u64) -> Result<Arc<Job>, Refusal> {
        let gone =
            || Refusal(StatusCode::NOT_FOUND, "this query is no longer kept; run it again".into());
        self.lock().by_id.get(&id).cloned().ok_or_else(gone)
    }

    /// Forgets older jobs that have ended, to make room for the answer of the job with this `id`.
    pub fn make_room(&self, id: u64) {
        let mut known = self.lock();
        let mut answers = 0;
        let mut bytes = 0;
        let mut surplus = Vec::new();
        for (&other, job) in known.by_id.iter().rev() {
            let state = job.state();
            if let Some(answer) = &state.answer {
                answers += 1;
                bytes += answer.memory_bytes();
            }
            let fits = answers <= MAX_ANSWERS && bytes <= self.max_answer_bytes;
            let is_kept = other == id || state.answer.is_some() && fits;
            if state.has_ended && !is_kept {
                surplus.push(other);
            }
        }
        let forgotten: Vec<_> = surplus.iter().map(|id| known.by_id.remove(id)).collect();
        // Closing a large file takes time, in which other requests must not wait for the lock.
        drop(known);
        drop(forgotten);
    }

    /// Lets go of the oldest answer that is kept on disk. Gives false if there is none.
    pub fn forget_oldest_spooled(&self) -> bool {
        let mut known = self.lock();
        let oldest = known.by_id.iter().find_map(|(&id, job)| {
            let mut state = job.state();
            Some((id, state.has_ended, state.answer.take_if(|answer| answer.is_spooled())?))
        });
        if let Some((id, true, _)) = oldest {
            known.by_id.remove(&id);
        }
        drop(known);
        oldest.is_some()
    }
}
