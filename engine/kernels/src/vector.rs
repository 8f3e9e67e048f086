//! Vectors of words that each thread reuses, so that they stay in its cache and are never cleared.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use dbo_storage::Matches;

const MAX_SPARE_VECTORS: usize = 64;
const MAX_SPARE_LEN: usize = 2 * Matches::MAX_LEN;

thread_local! {
    static SPARE: RefCell<Vec<Vec<i64>>> = const { RefCell::new(Vec::new()) };
}

/// A vector of words, whose buffer goes back to the thread's spares when it is dropped.
pub struct Vector {
    /// The buffer may be longer than `len`. It is never shortened, so that a later, longer use need
    /// not fill it again.
    words: Vec<i64>,
    len: usize,
}

impl Vector {
    /// A vector with anything in it, which the caller then overwrites.
    pub fn unset(len: usize) -> Self {
        let mut words = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        if words.len() < len {
            words.resize(len, 0);
        }
        Self { words, len }
    }

    pub fn filled(word: i64, len: usize) -> Self {
        let mut vector = Self::unset(len);
        vector.fill(word);
        vector
    }

    pub fn from_words(words: impl ExactSizeIterator<Item = i64>) -> Self {
        let mut vector = Self::unset(words.len());
        vector.iter_mut().zip(words).for_each(|(target, word)| *target = word);
        vector
    }
}

impl Clone for Vector {
    fn clone(&self) -> Self {
        Self::from_words(self.iter().copied())
    }
}

impl Deref for Vector {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &self.words[..self.len]
    }
}

impl DerefMut for Vector {
    fn deref_mut(&mut self) -> &mut [i64] {
        &mut self.words[..self.len]
    }
}

impl Drop for Vector {
    fn drop(&mut self) {
        // While a thread ends, its spare vectors may be gone already.
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MAX_SPARE_VECTORS && self.words.len() <= MAX_SPARE_LEN {
                spare.push(std::mem::take(&mut self.words));
            }
        });
    }
}
