//! The flags that split a run across machines. `--shard auto` reads the variables that Slurm or Kubernetes sets.

use std::time::{Duration, SystemTime};

use inferlab::Shard;

const SHARD_USAGE: &str = "write I/N with I from 0, such as 0/4, or `auto`, or `auto/N`";

/// Looks up an environment variable. Tests pass their own lookup.
type EnvLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(clap::Args)]
pub struct ShardFlags {
    /// Send share I (from 0) of N machines' load. `auto` asks Slurm; `auto/N` asks Kubernetes or Slurm for I.
    #[arg(long, value_name = "I/N", value_parser = |text: &str| parse_shard(text, &|name| std::env::var(name).ok()))]
    shard: Option<Shard>,
    /// When the first request is due, in Unix seconds or RFC 3339. All shards need the same.
    #[arg(long, value_name = "TIME", value_parser = parse_start_time)]
    pub start_at: Option<SystemTime>,
    /// The time between the shards' phases, for replies in flight and cache resets [default: 5s].
    #[arg(long, value_name = "DURATION", requires = "shard", value_parser = humantime::parse_duration)]
    shard_gap: Option<Duration>,
}

impl ShardFlags {
    /// Returns the shard that `--shard` names, with `--shard-gap` applied.
    pub fn shard(&self) -> Option<Shard> {
        let mut shard = self.shard.clone()?;
        if let Some(gap) = self.shard_gap {
            shard.gap = gap;
        }
        Some(shard)
    }
}

/// This process's place in a job, as the job scheduler reports it.
struct JobPosition {
    index: u32,
    /// The number of processes in the job. Kubernetes does not report it.
    count: Option<u32>,
}

/// Parses `I/N`, `auto` or `auto/N`.
fn parse_shard(text: &str, env: EnvLookup) -> Result<Shard, String> {
    let (index_text, given_count) = match text.split_once('/') {
        Some((index_text, count_text)) => (index_text, Some(count_text.parse::<u32>().or(Err(SHARD_USAGE))?)),
        None => (text, None),
    };

    let index;
    let count;
    if index_text == "auto" {
        let position = read_job_position(env)?;
        index = position.index;
        count = given_count.or(position.count).ok_or(
            "the scheduler does not say how many shards there are; write auto/N, with the job's `completions` as N",
        )?;
    } else {
        index = index_text.parse().or(Err(SHARD_USAGE))?;
        count = given_count.ok_or(SHARD_USAGE)?;
    }

    if index >= count {
        return Err(format!("there is no shard {index} of {count}; shards are numbered from 0"));
    }
    Ok(Shard::new(index, count))
}

/// Reads the variables of a Kubernetes indexed job, a Slurm job array or a Slurm job step, in that order of preference.
fn read_job_position(env: EnvLookup) -> Result<JobPosition, String> {
    let slurm_task_count = read_number(env, "SLURM_STEP_NUM_TASKS")?.or(read_number(env, "SLURM_NTASKS")?);
    let kubernetes_index = read_number(env, "JOB_COMPLETION_INDEX")?;
    let slurm_array_id = read_number(env, "SLURM_ARRAY_TASK_ID")?;
    let slurm_task_index = read_number(env, "SLURM_PROCID")?;

    if let Some(index) = kubernetes_index {
        return Ok(JobPosition { index, count: None });
    }
    // Each job of an array has a single task, unless it starts more. If it does, those tasks are the shards.
    if let Some(array_id) = slurm_array_id
        && slurm_task_count.is_none_or(|count| count == 1)
    {
        let first_id = read_number(env, "SLURM_ARRAY_TASK_MIN")?.unwrap_or(0);
        let count = read_number(env, "SLURM_ARRAY_TASK_COUNT")?;
        return Ok(JobPosition { index: array_id.saturating_sub(first_id), count });
    }
    if let Some(index) = slurm_task_index {
        return Ok(JobPosition { index, count: slurm_task_count });
    }
    Err("none of SLURM_PROCID, SLURM_ARRAY_TASK_ID and JOB_COMPLETION_INDEX is set; give I/N instead".into())
}

/// Reads a whole number from the variable `name`. Returns `None` if the variable is not set.
fn read_number(env: EnvLookup, name: &str) -> Result<Option<u32>, String> {
    let Some(text) = env(name) else { return Ok(None) };
    text.parse().map(Some).map_err(|_| format!("{name} is not a whole number; give I/N instead"))
}

/// Parses Unix seconds, or an RFC 3339 time with its offset.
fn parse_start_time(text: &str) -> Result<SystemTime, &'static str> {
    let time = match text.parse::<f64>() {
        Ok(seconds) => {
            let since_epoch = Duration::try_from_secs_f64(seconds).ok();
            since_epoch.and_then(|since_epoch| SystemTime::UNIX_EPOCH.checked_add(since_epoch))
        }
        Err(_) => text.parse::<jiff::Timestamp>().and_then(SystemTime::try_from).ok(),
    };
    time.ok_or("write Unix seconds, or RFC 3339 with its offset, such as 2030-01-31T12:00:00Z")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the index and the count of the shard that `text` names, in an environment with only `variables`.
    fn parse(text: &str, variables: &[(&str, &str)]) -> Result<(u32, u32), String> {
        let env = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|&(_, value)| value.to_owned());
        parse_shard(text, &env).map(|shard| (shard.index, shard.count))
    }

    #[test]
    fn auto_reads_each_scheduler() {
        let slurm_step = [("SLURM_PROCID", "1"), ("SLURM_NTASKS", "2")];
        assert_eq!(parse("auto", &slurm_step), Ok((1, 2)));

        let slurm_array = [
            ("SLURM_ARRAY_TASK_ID", "3"),
            ("SLURM_ARRAY_TASK_MIN", "1"),
            ("SLURM_ARRAY_TASK_COUNT", "4"),
            ("SLURM_PROCID", "0"),
            ("SLURM_NTASKS", "1"),
        ];
        assert_eq!(parse("auto", &slurm_array), Ok((2, 4)));

        let kubernetes = [("JOB_COMPLETION_INDEX", "2")];
        assert_eq!(parse("auto/3", &kubernetes), Ok((2, 3)));
        assert!(parse("auto", &kubernetes).unwrap_err().contains("auto/N"));
    }

    #[test]
    fn a_malformed_or_out_of_range_shard_is_an_error() {
        for text in ["auto", "2/2", "0/0", "1", "-1/2", "a/b"] {
            assert!(parse(text, &[]).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_is_seconds_or_a_date_with_its_offset() {
        assert_eq!(parse_start_time("86400.5"), parse_start_time("1970-01-02T01:00:00.5+01:00"));
        assert!(parse_start_time("86400.5").is_ok());
        assert!(["2030-01-31T12:00:00", "-1", "NaN", "soon"].iter().all(|text| parse_start_time(text).is_err()));
    }
}
