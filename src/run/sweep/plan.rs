//! The dry run of a sweep, which lists its points and estimates its time.

use std::{collections::HashSet, fmt};

use serde_json::{Value, json};

use super::{
    checks::{at_point, check_options},
    time_estimate::TimeEstimate,
};
use crate::{
    assets::PendingDownload,
    case_key::Point,
    error::Result,
    progress::{Progress, format_bytes},
    report::{
        Alignment::{Left, Right},
        TextTable,
    },
    run::{
        options::RunOptions,
        plan::{RunPlan, plan_run},
    },
    spec::{Spec, Sweep},
    text::escape_for_terminal,
};

/// What a sweep would do. `Display` gives it as text.
pub(in crate::run) struct SweepPlan {
    name: String,
    points: Vec<PlannedPoint>,
}

struct PlannedPoint {
    point: Point,
    plan: RunPlan,
    variant_count: usize,
    /// The commands that start its servers.
    commands: Vec<String>,
    time: TimeEstimate,
}

impl SweepPlan {
    /// Makes and checks the population of each point of the `sweep` of `spec`.
    pub fn new(spec: &Spec, sweep: &Sweep, options: &RunOptions, progress: &dyn Progress) -> Result<Self> {
        check_options(options)?;
        let baseline = options.read_baseline(spec)?;
        let mut points = Vec::new();
        for (point, spec) in sweep.points.iter().map(|point| &point.point).zip(spec.point_specs()) {
            options.check(&spec).map_err(at_point(point))?;
            let baseline = baseline.as_ref().map(|baseline| baseline.at_point(point));
            let plan = plan_run(&spec, baseline.as_ref(), progress).map_err(at_point(point))?;
            let time = TimeEstimate::of_point(&spec, &plan);
            let commands = spec.variants.iter().filter_map(|variant| variant.settings.launch_command(None));
            let commands = commands.map(|command| command.to_string()).collect();
            points.push(PlannedPoint {
                point: point.clone(),
                plan,
                variant_count: spec.variants.len(),
                commands,
                time,
            });
        }
        Ok(Self { name: spec.settings().name().into(), points })
    }

    pub fn to_value(&self) -> Value {
        let point_value = |planned: &PlannedPoint| {
            let mut value = planned.plan.to_value();
            value["point"] = json!(planned.point);
            value["time"] = json!(planned.time);
            value
        };
        json!({"name": self.name, "time": self.time(), "points": Value::from_iter(self.points.iter().map(point_value))})
    }

    fn time(&self) -> TimeEstimate {
        self.points.iter().map(|point| point.time).sum()
    }

    fn points_table(&self) -> TextTable {
        let mut table = TextTable::with_columns([Left, Left, Right, Left, Left]);
        table.push_row(["point", "cases", "entries", "population", "time"]);
        for planned in &self.points {
            let population = &planned.plan.population;
            let digest = format!("{:.12}", population.sha256);
            table.push_row([
                planned.point.to_string(),
                planned.describe_cases(),
                population.entries.to_string(),
                if planned.plan.needs_server { "needs the server".into() } else { digest },
                planned.time.to_string(),
            ]);
        }
        table
    }

    /// Returns each file that any point would fetch, once.
    fn downloads(&self) -> Vec<&PendingDownload> {
        let mut downloads = Vec::new();
        for download in self.points.iter().flat_map(|point| &point.plan.downloads) {
            if !downloads.contains(&download) {
                downloads.push(download);
            }
        }
        downloads
    }
}

impl PlannedPoint {
    fn describe_cases(&self) -> String {
        let names: Vec<&str> = self.plan.cases.iter().map(|case| case.name.as_str()).collect();
        let cases = match names[..] {
            ["step1", ..] => format!("a search of up to {} steps", names.len()),
            _ => names.join(", "),
        };
        if self.variant_count > 1 { format!("{cases}, on {} variants", self.variant_count) } else { cases }
    }
}

impl fmt::Display for SweepPlan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}: a dry run, so nothing was sent", escape_for_terminal(&self.name))?;
        writeln!(out, "{}", self.points_table())?;
        let mut listed_commands = HashSet::new();
        for command in self.points.iter().flat_map(|point| &point.commands) {
            if listed_commands.insert(command) {
                writeln!(out, "launch: {}", escape_for_terminal(command))?;
            }
        }
        for PendingDownload { file, bytes } in self.downloads() {
            let size = bytes.map_or("size unknown".into(), format_bytes);
            writeln!(out, "download: {} ({size})", escape_for_terminal(file))?;
        }
        writeln!(out, "points: {}", self.points.len())?;
        writeln!(out, "time: {}", self.time())?;
        writeln!(
            out,
            "The times are those of sending, from the spec's durations, rates and timestamps. The server decides how"
        )?;
        writeln!(
            out,
            "long it takes to start, to answer a closed loop's `requests` and to send each case's last replies, and"
        )?;
        writeln!(out, "how many steps a search needs.")
    }
}
