//! An allocator that records the peak of the bytes that are allocated, and long values to fill it with.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rand::prelude::*;

const THREADS: usize = 4;

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(ALLOCATED.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller has met the same requirements.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        ALLOCATED.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the pointer came from the system's allocator, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The counts are those of the whole process, so each test holds a meter and they take turns.
pub struct Meter {
    _turn: MutexGuard<'static, ()>,
}

impl Meter {
    pub fn take_turn() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self { _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner) }
    }

    /// Runs `work` on a fixed number of threads, and checks the most bytes that it had allocated.
    #[track_caller]
    pub fn assert_within<T: Send>(&self, max_bytes: usize, work: impl FnOnce() -> T + Send) -> T {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(THREADS).build().unwrap();
        let before = ALLOCATED.load(Relaxed);
        PEAK.store(before, Relaxed);
        let result = pool.install(work);
        let peak = PEAK.load(Relaxed).saturating_sub(before);
        println!("peak of {peak} bytes");
        assert!(peak <= max_bytes, "{peak} bytes were allocated, and the limit is {max_bytes}");
        result
    }
}

/// Text of `len` bytes that depends only on `seed`, and hardly compresses.
pub fn noise(seed: usize, len: usize) -> String {
    let mut bytes = vec![0; len];
    SmallRng::seed_from_u64(seed as u64).fill_bytes(&mut bytes);
    bytes.iter_mut().for_each(|byte| *byte = b'@' + *byte % 63);
    String::from_utf8(bytes).unwrap()
}
