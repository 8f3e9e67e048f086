//! The summary of a sliding window of values.
//!
//! A window is a queue of two stacks (Tangwongsan, Hirzel and Schneider, DEBS 2017), so a row costs
//! three combinations whatever the window's size. Nothing is ever subtracted, so a huge value or a
//! NaN that has left the window leaves nothing behind.

/// A summary of some consecutive values. The default is the summary of no values.
pub trait Monoid: Copy + Default {
    fn and(self, later: Self) -> Self;
}

/// The values in a sliding window, each as a summary of itself.
#[derive(Debug, Default)]
pub struct Queue<S> {
    /// For each of the older values, from the youngest: the summary from it to the youngest of
    /// them.
    older: Vec<S>,
    younger: Vec<S>,
    all_younger: S,
}

impl<S: Monoid> Queue<S> {
    #[inline(always)]
    pub fn push(&mut self, newest: S) {
        self.younger.push(newest);
        self.all_younger = self.all_younger.and(newest);
    }

    /// Forgets all but the last `len` values, and gives their summary.
    #[inline(always)]
    pub fn keep_last(&mut self, len: usize) -> S {
        if self.younger.len() > len {
            self.turn_over(len);
        }
        self.older.truncate(len - self.younger.len());
        self.older.last().map_or(self.all_younger, |older| older.and(self.all_younger))
    }

    /// Replaces the older stack by the last `len` values of the younger.
    fn turn_over(&mut self, len: usize) {
        let mut later = S::default();
        self.older.clear();
        self.older.extend(self.younger.drain(..).rev().take(len).map(|value| {
            later = value.and(later);
            later
        }));
        self.all_younger = S::default();
    }

    pub fn clear(&mut self) {
        self.older.clear();
        self.younger.clear();
        self.all_younger = S::default();
    }

    pub fn bytes(&self) -> usize {
        (self.older.capacity() + self.younger.capacity()) * size_of::<S>()
    }
}
