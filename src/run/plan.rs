//! A dry run: what a spec would do.

use std::fmt;

use serde::Serialize;

use super::prepare::{Workload, case_load, describe_target};
use crate::{
    analysis::{CaseLoad, PopulationSummary, TargetSummary},
    engine::{Device, Model},
    error::Result,
    progress::{self, Progress},
    report::{Table, terminal},
    spec::{Spec, Target},
    target::Embedded,
    text::printable,
};

/// What a run would do. `Display` gives it as text.
#[derive(Serialize)]
pub struct Plan {
    name: String,
    target: TargetSummary,
    population: PopulationSummary,
    cases: Vec<PlannedCase>,
    downloads: Vec<Download>,
}

#[derive(Serialize)]
struct PlannedCase {
    name: String,
    load: CaseLoad,
}

#[derive(Serialize)]
struct Download {
    file: String,
    bytes: Option<u64>,
}

/// Makes the population and checks it, without contacting the target or fetching any weights.
pub fn plan(spec: &Spec, progress: &dyn Progress) -> Result<Plan> {
    let spec = &spec.0;
    let (workload, target, downloads) = match &spec.target {
        Target::Embedded(settings) => {
            let model = Model::open(settings, progress)?;
            let workload = Workload::for_model(spec, &model, progress)?;
            Embedded::prepare(&model, spec, &workload.population.entries)?;
            let device = Device::choose(settings, progress)?.describe();
            (workload, describe_target(&Target::Embedded(model.settings.clone()), Some(device)), model.downloads())
        }
        Target::Openai(endpoint) => (
            Workload::for_served(spec, endpoint.model.as_deref(), progress)?,
            describe_target(&spec.target, None),
            Vec::new(),
        ),
    };
    Ok(Plan {
        name: spec.name().into(),
        target,
        population: workload.summary(spec),
        cases: spec
            .load
            .cases()
            .iter()
            .map(|case| PlannedCase { name: case.name.clone(), load: case_load(spec, case) })
            .collect(),
        downloads: downloads.into_iter().map(|(file, bytes)| Download { file, bytes }).collect(),
    })
}

impl Plan {
    /// The plan as indented JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a plan is plain data")
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut facts = terminal::target(&self.target);
        facts.row(["tokenizer", &self.population.tokenizer]);
        facts.row(["population", &format!("{} entries, sha256 {}", self.population.entries, self.population.sha256)]);
        for Download { file, bytes } in &self.downloads {
            facts.row(["download", &format!("{file} ({})", bytes.map_or("size unknown".into(), progress::bytes))]);
        }
        if self.downloads.is_empty() {
            facts.row(["download", "nothing"]);
        }
        let mut slices = Table::new("<<>>><");
        slices.row(["case", "load", "repeat", "warm-up", "measured", "slice sha256"]);
        for (slice, case) in self.population.slices.iter().zip(self.cases.iter().cycle()) {
            let counts =
                [slice.repeat.into(), case.load.warmup, case.load.requests].map(|count: u64| count.to_string());
            slices.row(
                [case.name.clone(), terminal::describe(case.load.pace)]
                    .into_iter()
                    .chain(counts)
                    .chain([slice.sha256.clone()]),
            );
        }
        write!(out, "{}: a dry run, so nothing was sent\n{facts}\n{slices}", printable(&self.name))
    }
}
