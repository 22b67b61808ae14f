//! Facts about the computer that this process runs on.

use sysinfo::{CpuRefreshKind, System};

/// The cores that this process may use.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(crate) fn cpu_name() -> Option<String> {
    let mut system = System::new();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    let name = system.cpus().first()?.brand().trim();
    (!name.is_empty()).then(|| name.to_owned())
}

/// Raises the limit on open files as far as allowed, and gives it. `None` where there is no such limit.
#[cfg(unix)]
pub(crate) fn raise_file_limit() -> Option<u64> {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

    let (soft, hard) = getrlimit(RLIMIT_NOFILE).ok()?;
    // macOS reports no hard limit, and refuses all but a modest one.
    let mut tries = [hard, 1 << 20, 1 << 16, 10_240].into_iter().filter(|&limit| soft < limit && limit <= hard);
    Some(tries.find(|&limit| setrlimit(RLIMIT_NOFILE, limit, hard).is_ok()).unwrap_or(soft))
}

#[cfg(not(unix))]
pub(crate) fn raise_file_limit() -> Option<u64> {
    None
}

/// The processor time that this process has used, on all its threads.
#[cfg(unix)]
pub(crate) fn cpu_time() -> Option<std::time::Duration> {
    nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID.now().ok().map(Into::into)
}

#[cfg(not(unix))]
pub(crate) fn cpu_time() -> Option<std::time::Duration> {
    None
}

/// Bytes of memory, within a container's limit. `None` where the platform does not say.
pub(crate) fn memory() -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory();
    let total = Some(system.total_memory()).filter(|&total| total > 0)?;
    Some(system.cgroup_limits().map_or(total, |limits| limits.total_memory.min(total)))
}
