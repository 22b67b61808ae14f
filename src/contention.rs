//! Measures how much processor time this process lost to others. Only Linux says so.

use std::{
    fs,
    time::{Duration, Instant},
};

use crate::machine;

/// The kernel counts a core's time in hundredths of a second, which is too coarse for a shorter case.
const SHORTEST_SECONDS: f64 = 0.5;
const TICKS_PER_SECOND: f64 = 100.0;

/// Sums in seconds, over the stretches that were watched.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Contention {
    wall: f64,
    used: f64,
    lost: f64,
}

/// Running totals in seconds.
struct CpuTimes {
    /// The time that this process ran, and that its threads waited for a core.
    own: f64,
    waited: f64,
    /// The time that its cores ran any process, and that a hypervisor gave them to another machine.
    busy: f64,
    stolen: f64,
}

impl Contention {
    pub fn during<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let before = CpuTimes::read();
        let outcome = work();
        if let Some((before, after)) = before.zip(CpuTimes::read()) {
            self.add(started.elapsed(), &before, &after);
        }
        outcome
    }

    fn add(&mut self, wall: Duration, before: &CpuTimes, after: &CpuTimes) {
        let own = after.own - before.own;
        let others = after.busy - before.busy - own;
        // The process's threads also wait for each other, and others may run on cores that it does not need.
        let lost_to_others = (after.waited - before.waited).min(others).max(0.0);
        self.wall += wall.as_secs_f64();
        self.used += own;
        self.lost += lost_to_others + (after.stolen - before.stolen);
    }

    /// The share of the processor time that this process wanted and did not get.
    pub fn lost_share(&self) -> Option<f64> {
        // An engine on a GPU wants little processor time, so what it lost is held to the length of the case.
        (self.wall >= SHORTEST_SECONDS).then(|| self.lost / (self.used + self.lost).max(self.wall))
    }
}

impl CpuTimes {
    fn read() -> Option<Self> {
        let threads = fs::read_dir("/proc/self/task").ok()?.flatten();
        let waited = threads.filter_map(|thread| {
            let statistics = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            statistics.split(' ').nth(1)?.parse::<f64>().ok()
        });
        let waited = waited.sum::<f64>() / 1e9;
        let allowed = allowed_cores(&fs::read_to_string("/proc/self/status").ok()?)?;
        let (busy, stolen) = core_times(&fs::read_to_string("/proc/stat").ok()?, &allowed);
        Some(Self { own: machine::cpu_time()?.as_secs_f64(), waited, busy, stolen })
    }
}

/// The cores in a list such as `0-3,8`.
fn allowed_cores(status: &str) -> Option<Vec<u32>> {
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let mut cores = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cores)
}

/// The seconds that the `allowed` cores were busy, and that were stolen from them.
fn core_times(stat: &str, allowed: &[u32]) -> (f64, f64) {
    let mut busy = 0.0;
    let mut stolen = 0.0;
    for (name, columns) in stat.lines().filter_map(|line| line.strip_prefix("cpu")?.split_once(' ')) {
        let ticks: Vec<f64> = columns.split_whitespace().filter_map(|column| column.parse().ok()).collect();
        if let [user, nice, system, _idle, _waiting, interrupts, soft_interrupts, steal, ..] = ticks[..]
            && name.parse().is_ok_and(|core| allowed.contains(&core))
        {
            busy += user + nice + system + interrupts + soft_interrupts;
            stolen += steal;
        }
    }
    (busy / TICKS_PER_SECOND, stolen / TICKS_PER_SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_allowed_cores_count() {
        let allowed = allowed_cores("Name:\tx\nCpus_allowed_list:\t0-1,3\n").unwrap();
        let stat = "cpu  9 9 9 9 9 9 9 9\ncpu1 100 0 50 7 7 0 0 25\ncpu2 900 0 0 0 0 0 0 900\ncpu3 50 0 0 0 0 0 0 0\n";
        assert_eq!(core_times(stat, &allowed), (2.0, 0.25));
    }

    #[test]
    fn time_is_lost_only_where_threads_waited_while_others_ran() {
        let share = |own, waited, busy| {
            let mut contention = Contention::default();
            let start = CpuTimes { own: 0.0, waited: 0.0, busy: 0.0, stolen: 0.0 };
            contention.add(Duration::from_secs(1), &start, &CpuTimes { own, waited, busy, stolen: 0.0 });
            contention.lost_share().unwrap()
        };
        assert_eq!(share(1.0, 1.0, 2.0), 0.5, "another process took half of two cores");
        assert_eq!(share(2.0, 3.0, 2.0), 0.0, "the process's own threads waited for each other");
        assert_eq!(share(1.0, 0.0, 8.0), 0.0, "others ran on cores that it did not need");
    }
}
