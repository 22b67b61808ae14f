//! Measures how much CPU time this process lost to other processes and to other virtual machines.
//!
//! The figures come from `/proc`, so they are available only on Linux.

use std::{
    fs,
    time::{Duration, Instant},
};

use crate::machine;

/// The kernel counts a core's time in ticks, which are too coarse for a shorter measurement than this.
const MIN_MEASURED_SECONDS: f64 = 0.5;
const TICKS_PER_SECOND: f64 = 100.0;

/// The CPU time that this process used and lost, summed over all measured intervals.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Contention {
    wall_seconds: f64,
    used_seconds: f64,
    lost_seconds: f64,
}

/// A reading of the kernel's cumulative counters, in seconds.
#[derive(Default)]
struct CpuTimes {
    /// The time that this process ran.
    process: f64,
    /// The time that this process's threads were runnable but waited for a core.
    run_queue_wait: f64,
    cores: CoreTimes,
}

/// Cumulative seconds, summed over the cores that this process may run on.
#[derive(Debug, Default, PartialEq)]
struct CoreTimes {
    /// The time that the cores ran any process.
    busy: f64,
    /// The time that a hypervisor gave the cores to another machine.
    stolen: f64,
}

impl Contention {
    /// Runs `work`, and adds the CPU time that was used and lost meanwhile to the totals.
    pub fn measure<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let before = CpuTimes::read();
        let result = work();
        if let Some((before, after)) = before.zip(CpuTimes::read()) {
            self.add_interval(started.elapsed(), &before, &after);
        }
        result
    }

    fn add_interval(&mut self, wall_time: Duration, before: &CpuTimes, after: &CpuTimes) {
        let used = after.process - before.process;
        let used_by_others = after.cores.busy - before.cores.busy - used;
        let waited = after.run_queue_wait - before.run_queue_wait;
        let stolen = after.cores.stolen - before.cores.stolen;
        // Neither figure alone shows contention. This process's threads also wait for each other, and other processes
        // may run on cores that this one does not need.
        let lost_to_others = waited.min(used_by_others).max(0.0);

        self.wall_seconds += wall_time.as_secs_f64();
        self.used_seconds += used;
        self.lost_seconds += lost_to_others + stolen;
    }

    pub fn merge(&mut self, other: &Self) {
        self.wall_seconds += other.wall_seconds;
        self.used_seconds += other.used_seconds;
        self.lost_seconds += other.lost_seconds;
    }

    /// Returns the fraction of the CPU time that this process wanted and did not get, or `None` if too little time
    /// was measured.
    pub fn lost_fraction(&self) -> Option<f64> {
        // An engine on a GPU wants little CPU time, so the loss is compared with at least the wall time.
        let wanted_seconds = (self.used_seconds + self.lost_seconds).max(self.wall_seconds);
        (self.wall_seconds >= MIN_MEASURED_SECONDS).then(|| self.lost_seconds / wanted_seconds)
    }
}

impl CpuTimes {
    fn read() -> Option<Self> {
        let run_queue_wait = read_run_queue_wait()?;
        let allowed_cores = parse_allowed_cores(&fs::read_to_string("/proc/self/status").ok()?)?;
        let cores = parse_core_times(&fs::read_to_string("/proc/stat").ok()?, &allowed_cores);
        let process = machine::cpu_time()?.as_secs_f64();
        Some(Self { process, run_queue_wait, cores })
    }
}

/// Returns the seconds that this process's threads have waited for a core.
fn read_run_queue_wait() -> Option<f64> {
    let threads = fs::read_dir("/proc/self/task").ok()?.flatten();
    let waits_ns = threads.filter_map(|thread| {
        let schedstat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        schedstat.split(' ').nth(1)?.parse::<f64>().ok()
    });
    Some(waits_ns.sum::<f64>() / 1e9)
}

/// Returns the cores that the text of `/proc/self/status` allows, in a list such as `0-3,8`.
fn parse_allowed_cores(status: &str) -> Option<Vec<u32>> {
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let mut cores = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cores)
}

/// Sums the times of `allowed_cores` in the text of `/proc/stat`.
fn parse_core_times(stat: &str, allowed_cores: &[u32]) -> CoreTimes {
    let mut busy_ticks = 0.0;
    let mut stolen_ticks = 0.0;
    for (core, columns) in stat.lines().filter_map(|line| line.strip_prefix("cpu")?.split_once(' ')) {
        let ticks: Vec<f64> = columns.split_whitespace().filter_map(|column| column.parse().ok()).collect();
        if let [user, nice, system, _idle, _iowait, irq, softirq, steal, ..] = ticks[..]
            && core.parse().is_ok_and(|core| allowed_cores.contains(&core))
        {
            busy_ticks += user + nice + system + irq + softirq;
            stolen_ticks += steal;
        }
    }
    CoreTimes { busy: busy_ticks / TICKS_PER_SECOND, stolen: stolen_ticks / TICKS_PER_SECOND }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_allowed_cores_count() {
        let allowed = parse_allowed_cores("Name:\tx\nCpus_allowed_list:\t0-1,3\n").unwrap();
        let stat = "cpu  9 9 9 9 9 9 9 9\ncpu1 100 0 50 7 7 0 0 25\ncpu2 900 0 0 0 0 0 0 900\ncpu3 50 0 0 0 0 0 0 0\n";
        assert_eq!(parse_core_times(stat, &allowed), CoreTimes { busy: 2.0, stolen: 0.25 });
    }

    #[test]
    fn time_is_lost_only_where_threads_waited_while_others_ran() {
        let lost = |process, run_queue_wait, busy| {
            let after = CpuTimes { process, run_queue_wait, cores: CoreTimes { busy, stolen: 0.0 } };
            let mut contention = Contention::default();
            contention.add_interval(Duration::from_secs(1), &CpuTimes::default(), &after);
            contention.lost_fraction().unwrap()
        };
        assert_eq!(lost(1.0, 1.0, 2.0), 0.5, "another process took half of two cores");
        assert_eq!(lost(2.0, 3.0, 2.0), 0.0, "the process's own threads waited for each other");
        assert_eq!(lost(1.0, 0.0, 8.0), 0.0, "others ran on cores that it did not need");
    }
}
