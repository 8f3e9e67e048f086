//! Asking the processor for memory before it is needed.

/// Prefetches the cache line at an address. With `IS_READ_ONCE` the line is kept out of the outer
/// caches, which lookups need.
#[inline(always)]
pub(crate) fn prefetch<T, const IS_READ_ONCE: bool>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_NTA, _MM_HINT_T0, _mm_prefetch};
        match IS_READ_ONCE {
            true => _mm_prefetch(_address.cast(), _MM_HINT_NTA),
            false => _mm_prefetch(_address.cast(), _MM_HINT_T0),
        }
    }
}
