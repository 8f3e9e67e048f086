//! What a database may use of the machine.

use std::num::NonZeroUsize;

use dbo_executor::workers::Threads;
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

/// The most threads that a database may be given.
pub const MAX_THREADS: usize = 1024;
/// The least memory that users may give a database.
pub const MIN_MEMORY_BYTES: usize = 16_000_000;
/// A thread takes about this much memory for itself, so a small memory limit allows fewer threads.
const BYTES_PER_THREAD: usize = 8 << 20;
/// The memory limit never cuts the number of threads below this.
const MIN_LIMITED_THREADS: usize = 4;
/// The memory that is assumed if the system does not say how much it has.
const ASSUMED_MEMORY_BYTES: u64 = 2 << 30;

/// Only the part of a stack that is used takes memory, but all of it takes address space.
const MAX_STACK_BYTES: usize = 256 << 20;
/// The longest expressions that a statement may have were measured to need about a quarter of this.
const MIN_STACK_BYTES: usize = 32 << 20;
/// Each thread has a stack in our pool and one in DataFusion's runtime, and as many again while a
/// twin runs. A statement that changes data has one more.
const STACKS_PER_THREAD: usize = 5;
/// So many queries at once get threads of their own.
const MAX_POOLS: usize = 32;
/// Beside each stack, glibc reserves this much address space for the thread's heap.
const THREAD_HEAP_BYTES: usize = 64 << 20;

/// What a database may use of the machine.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    pub threads: NonZeroUsize,
    pub memory_bytes: usize,
}

impl Default for Resources {
    /// Every core, and half the memory that the process may have. The other half caches the mapped
    /// files.
    fn default() -> Self {
        let allowed = usize::try_from(allowed_memory_bytes()).unwrap_or(usize::MAX);
        Self {
            threads: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            memory_bytes: allowed.min(address_space_bytes()) / 2,
        }
    }
}

impl Resources {
    /// Chooses the number of threads and the size of their stacks. They get a quarter of the
    /// address space; if that is short, first the stacks shrink and then the threads are fewer.
    pub(crate) fn threads_to_start(self) -> Threads {
        let room = address_space_bytes() / 4 / STACKS_PER_THREAD;
        let by_room = room / (MIN_STACK_BYTES + THREAD_HEAP_BYTES);
        let by_memory = (self.memory_bytes / BYTES_PER_THREAD).max(MIN_LIMITED_THREADS);
        let count = self.threads.get().min(by_memory).min(by_room).max(1);
        let stack_bytes = (room / count).saturating_sub(THREAD_HEAP_BYTES);
        let stack_bytes = stack_bytes.clamp(MIN_STACK_BYTES, MAX_STACK_BYTES);
        let max_pools = (room / count / (stack_bytes + THREAD_HEAP_BYTES)).clamp(1, MAX_POOLS);
        Threads { count, stack_bytes, max_pools }
    }
}

/// The least of the machine's memory, its container's limit, and that of the process's own control
/// group.
fn allowed_memory_bytes() -> u64 {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let Ok(mut system) = System::new_with_specifics(memory) else { return ASSUMED_MEMORY_BYTES };
    let own = sysinfo::get_current_pid().ok().and_then(|process| {
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, nothing);
        system.process(process)?.cgroup_limits()
    });
    let limits = [own, system.cgroup_limits()].into_iter().flatten();
    limits.map(|limits| limits.total_memory).fold(system.total_memory(), u64::min)
}

/// The limit that `ulimit -v` sets.
fn address_space_bytes() -> usize {
    #[cfg(unix)]
    if let Ok((limit, _)) = rlimit::Resource::AS.get() {
        return usize::try_from(limit).unwrap_or(usize::MAX);
    }
    usize::MAX
}
