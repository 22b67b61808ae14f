//! Checks that the keys of the spec's `load` go together.

use super::{
    load::Load,
    search::{Search, SearchBy},
    values::OneOrMany,
};
use crate::document::Problem;

impl Load {
    pub(super) fn check(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Some(duration) = self.duration {
            problems.extend(duration.check("load.duration"));
        }
        if let [first, second, ..] = self.load_model_keys()[..] {
            let message = format!("`{first}` and `{second}` are different load models");
            let fix = "keep one; to cap an open loop, use `max_concurrency`";
            problems.push(Problem::new(&format!("load.{second}"), message, fix).at_key());
        }
        if let Some(search) = &self.search {
            problems.extend(search.check());
            problems.extend(self.check_with_search(search));
        }
        problems.extend(self.check_ramp());
        problems.extend(self.check_repeats());
        problems.extend(self.check_stop_when_saturated());
        if let Some(trace) = &self.trace {
            problems.extend(trace.check());
        }
        if self.arrival.is_some() && !self.has_rates() {
            problems.push(needs_open_loop("arrival"));
        }
        if self.max_concurrency.is_some() && self.is_search_by(SearchBy::Concurrency) {
            problems.push(needs_open_loop("max_concurrency").with_fix("move it under `search`".into()));
        } else if self.max_concurrency.is_some() && !self.is_open_loop() {
            problems.push(needs_open_loop("max_concurrency"));
        }
        if self.sessions.is_some() && self.requests.is_some() {
            let fix = "keep `sessions` if the source has sessions, and else `requests`";
            problems.push(Problem::new("load.sessions", "`sessions` takes the place of `requests`", fix).at_key());
        }
        problems.extend(self.check_cases());
        problems
    }

    /// Returns the keys that are set among those that choose a load model.
    fn load_model_keys(&self) -> Vec<&'static str> {
        let keys = [
            ("concurrency", self.concurrency.is_some()),
            ("rate", self.rate.is_some()),
            // In a search by speed, `trace` only chooses the part that is played.
            ("trace", self.trace.is_some() && !self.is_search_by(SearchBy::Speed)),
            ("search", self.search.is_some()),
            ("ramp", self.ramp.is_some()),
        ];
        keys.into_iter().filter(|&(_, is_set)| is_set).map(|(key, _)| key).collect()
    }

    fn check_cases(&self) -> Vec<Problem> {
        let cases = self.cases();
        let list_path = match *self.load_model_keys().first().unwrap_or(&"concurrency") {
            "trace" => "load.trace.speed".into(),
            key => format!("load.{key}"),
        };
        let mut problems = Vec::new();
        if cases.is_empty() {
            problems.push(Problem::new(&list_path, format!("`{list_path}` is empty"), "list at least one value"));
        }
        for (index, case) in cases.iter().enumerate() {
            if cases[..index].iter().any(|earlier| earlier.name == case.name) {
                let message = format!("case {} is listed twice", case.name);
                problems.push(Problem::new(
                    &format!("{list_path}.{index}"),
                    message,
                    "list it once, and use `repeats`",
                ));
            }
        }
        if let Some(OneOrMany::Many(counts)) = self.entry_counts()
            && counts.len() != cases.len()
        {
            let path = self.entry_counts_path();
            let message = format!("`{path}` lists {} numbers for {} cases", counts.len(), cases.len());
            problems.push(Problem::new(path, message, "give one number, or one for each case"));
        }
        problems
    }

    fn check_with_search(&self, search: &Search) -> Option<Problem> {
        if search.by == SearchBy::Speed && self.trace.as_ref().is_some_and(|trace| !trace.has_default_speed()) {
            let fix = "remove it, and list the first speeds in `search.initial_speeds`";
            return Some(Problem::new("load.trace.speed", "a search by speed chooses its own speeds", fix).at_key());
        }
        (search.requests_per_stream.is_some() && self.entry_counts().is_some()).then(|| {
            let message = "`requests_per_stream` takes the place of `load.requests` and `load.sessions`";
            Problem::new("load.search.requests_per_stream", message, "keep one").at_key()
        })
    }

    fn check_ramp(&self) -> Option<Problem> {
        let ramp = self.ramp?;
        if ramp.to.0 <= ramp.from.0 {
            return Some(Problem::new("load.ramp.to", "a ramp rises", "make `to` higher than `from`, or use `rate`"));
        }
        if self.duration.is_none() {
            let message = "a ramp needs `load.duration` to say how long it rises for";
            return Some(Problem::new("load.ramp", message, "add one, such as `duration: 2m`").at_key());
        }
        self.entry_counts()?;
        let path = self.entry_counts_path();
        Some(Problem::new(path, format!("`{path}` would end the ramp before it reaches `to`"), "remove it").at_key())
    }

    fn check_repeats(&self) -> Option<Problem> {
        if self.repeat_range().is_none() {
            return self.repeats?.check();
        }
        let key = if self.search.is_some() { "search" } else { "stop_when_saturated" };
        (self.search.is_some() || self.stop_when_saturated).then(|| {
            let message = format!("`{key}` chooses the next load from a fixed number of repeats");
            Problem::new("load.repeats", message, "give one number, such as `repeats: 3`")
        })
    }

    fn check_stop_when_saturated(&self) -> Option<Problem> {
        let path = "load.stop_when_saturated";
        let levels: Vec<f64> = self.cases().iter().filter_map(|case| case.pace.level()).collect();
        if !self.stop_when_saturated {
            None
        } else if self.search.is_some() || levels.len() < 2 {
            let fix = "list several in `concurrency`, `rate` or `trace.speed`, or remove it";
            Some(Problem::new(path, "`stop_when_saturated` skips the higher loads of a list", fix).at_key())
        } else if !levels.is_sorted() {
            Some(Problem::new(path, "`stop_when_saturated` needs the loads in rising order", "sort the list").at_key())
        } else {
            None
        }
    }

    fn entry_counts_path(&self) -> &'static str {
        if self.sessions.is_some() { "load.sessions" } else { "load.requests" }
    }
}

fn needs_open_loop(key: &str) -> Problem {
    let message = format!("`{key}` belongs to an open loop");
    Problem::new(&format!("load.{key}"), message, "add `rate`, or remove it").at_key()
}
