//! `--shard` and `--start-at`, and the schedulers' variables that `--shard auto` reads.

use std::time::{Duration, SystemTime};

use inferlab::Shard;

#[derive(clap::Args)]
pub struct ShardFlags {
    /// Send share I (from 0) of N machines' load. `auto` asks Slurm; `auto/N` asks Kubernetes or Slurm for I.
    #[arg(long, value_name = "I/N", value_parser = |text: &str| parse_shard(text, &|name| std::env::var(name).ok()))]
    shard: Option<Shard>,
    /// When the first request is due, in Unix seconds or RFC 3339. All shards need the same.
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub start_at: Option<SystemTime>,
    /// The time between the shards' phases, for replies in flight and cache resets [default: 5s].
    #[arg(long, value_name = "DURATION", requires = "shard", value_parser = humantime::parse_duration)]
    shard_gap: Option<Duration>,
}

impl ShardFlags {
    pub fn shard(&self) -> Option<Shard> {
        let mut shard = self.shard.clone()?;
        shard.gap = self.shard_gap.unwrap_or(shard.gap);
        Some(shard)
    }
}

fn parse_shard(text: &str, variable: &dyn Fn(&str) -> Option<String>) -> Result<Shard, String> {
    let usage = |_| "write I/N with I from 0, such as 0/4, or `auto`, or `auto/N`".to_string();
    let (index, count) = text.split_once('/').map_or((text, None), |(index, count)| (index, Some(count)));
    let count = count.map(str::parse::<u32>).transpose().map_err(usage)?;
    let (index, count) = match index {
        "auto" => from_scheduler(variable, count)?,
        index => (index.parse().map_err(usage)?, count.map_or_else(|| "".parse().map_err(usage), Ok)?),
    };
    match index < count {
        true => Ok(Shard::new(index, count)),
        false => Err(format!("there is no shard {index} of {count}; shards are numbered from 0")),
    }
}

fn from_scheduler(variable: &dyn Fn(&str) -> Option<String>, given: Option<u32>) -> Result<(u32, u32), String> {
    let number = |name: &str| {
        let parse =
            |text: String| text.parse::<u32>().map_err(|_| format!("{name} is not a whole number; give I/N instead"));
        variable(name).map(parse).transpose()
    };
    let tasks = number("SLURM_STEP_NUM_TASKS")?.or(number("SLURM_NTASKS")?);
    let (index, count) =
        match (number("JOB_COMPLETION_INDEX")?, number("SLURM_ARRAY_TASK_ID")?, number("SLURM_PROCID")?) {
            (Some(index), ..) => (index, None),
            // The job of an array has one task of its own, unless it starts more.
            (_, Some(id), _) if tasks.is_none_or(|tasks| tasks == 1) => {
                (id.saturating_sub(number("SLURM_ARRAY_TASK_MIN")?.unwrap_or(0)), number("SLURM_ARRAY_TASK_COUNT")?)
            }
            (.., Some(index)) => (index, tasks),
            _ => {
                return Err(
                    "none of SLURM_PROCID, SLURM_ARRAY_TASK_ID and JOB_COMPLETION_INDEX is set; give I/N instead"
                        .into(),
                );
            }
        };
    let unknown =
        "the scheduler does not say how many shards there are; write auto/N, with the job's `completions` as N";
    Ok((index, given.or(count).ok_or(unknown)?))
}

fn parse_time(text: &str) -> Result<SystemTime, String> {
    let from_seconds = |seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?);
    let from_date = || text.parse::<jiff::Timestamp>().and_then(SystemTime::try_from).ok();
    text.parse()
        .map_or_else(|_| from_date(), from_seconds)
        .ok_or_else(|| "write Unix seconds, or RFC 3339 with its offset, such as 2030-01-31T12:00:00Z".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_reads_each_scheduler() {
        let parse = |text: &str, variables: &[(&str, &str)]| {
            let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
            parse_shard(text, &variable).map(|shard| (shard.index, shard.count))
        };
        let array = [("SLURM_ARRAY_TASK_ID", "3"), ("SLURM_ARRAY_TASK_MIN", "1"), ("SLURM_ARRAY_TASK_COUNT", "4")];
        assert_eq!(parse("auto", &[("SLURM_PROCID", "1"), ("SLURM_NTASKS", "2")]), Ok((1, 2)));
        assert_eq!(parse("auto", &[&array[..], &[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "1")]].concat()), Ok((2, 4)));
        assert_eq!(parse("auto/3", &[("JOB_COMPLETION_INDEX", "2")]), Ok((2, 3)));
        assert!(parse("auto", &[("JOB_COMPLETION_INDEX", "2")]).unwrap_err().contains("auto/N"));
        assert!(["auto", "2/2", "0/0", "1", "-1/2", "a/b"].iter().all(|text| parse(text, &[]).is_err()));
    }

    #[test]
    fn a_time_is_seconds_or_a_date_with_its_offset() {
        assert_eq!(parse_time("86400.5"), parse_time("1970-01-02T01:00:00.5+01:00"));
        assert!(parse_time("86400.5").is_ok());
        assert!(["2030-01-31T12:00:00", "-1", "NaN", "soon"].iter().all(|text| parse_time(text).is_err()));
    }
}
