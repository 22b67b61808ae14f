//! Queries the operating system for this machine's processor, memory and limit on open files.

use sysinfo::{CpuRefreshKind, System};

/// Returns the number of cores that this process may use.
pub(crate) fn core_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(crate) fn cpu_name() -> Option<String> {
    let mut system = System::new();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    let name = system.cpus().first()?.brand().trim();
    (!name.is_empty()).then(|| name.to_owned())
}

/// Raises the limit on open files as far as allowed. Returns the new limit, or `None` on a platform without one.
#[cfg(unix)]
pub(crate) fn raise_file_limit() -> Option<u64> {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

    let (soft, hard) = getrlimit(RLIMIT_NOFILE).ok()?;
    // macOS reports an unlimited hard limit but accepts only a modest one, so smaller limits are tried too.
    for limit in [hard, 1 << 20, 1 << 16, 10_240] {
        if soft < limit && limit <= hard && setrlimit(RLIMIT_NOFILE, limit, hard).is_ok() {
            return Some(limit);
        }
    }
    Some(soft)
}

#[cfg(not(unix))]
pub(crate) fn raise_file_limit() -> Option<u64> {
    None
}

/// Returns the CPU time that this process has used, summed over all its threads.
#[cfg(unix)]
pub(crate) fn cpu_time() -> Option<std::time::Duration> {
    nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID.now().ok().map(Into::into)
}

#[cfg(not(unix))]
pub(crate) fn cpu_time() -> Option<std::time::Duration> {
    None
}

/// Returns the bytes of memory, capped at a container's limit, or `None` if the platform does not report them.
pub(crate) fn memory_bytes() -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory();
    let total = system.total_memory();
    if total == 0 {
        return None;
    }
    Some(system.cgroup_limits().map_or(total, |limits| limits.total_memory.min(total)))
}
