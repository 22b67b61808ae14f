//! A dry run: what a spec would do.

use std::fmt;

use serde::Serialize;

use super::{
    RunOptions,
    prepare::{Workload, case_load, describe_target},
};
use crate::{
    analysis::{CaseLoad, PopulationSummary, TargetSummary},
    engine::{Device, MemoryEstimate, Model},
    error::Result,
    progress::{self, Progress},
    report::{Table, source_facts, target_facts, terminal},
    spec::{Spec, TargetSpec},
    target::EmbeddedTarget,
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
    memory: Option<MemoryEstimate>,
    variants: Vec<PlannedVariant>,
}

#[derive(Serialize)]
struct PlannedVariant {
    name: Option<String>,
    target: TargetSummary,
    memory: Option<MemoryEstimate>,
}

#[derive(Serialize)]
struct PlannedCase {
    name: String,
    load: CaseLoad,
    /// The measured entries of its first repeat, and the slice that they are in.
    entries: usize,
    slice: usize,
}

#[derive(Serialize)]
struct Download {
    file: String,
    bytes: Option<u64>,
}

/// Makes the population and checks it, without contacting the target or fetching any weights.
pub fn plan(spec: &Spec, options: &RunOptions, progress: &dyn Progress) -> Result<Plan> {
    options.check(spec)?;
    let (workload, mut model) = Workload::offline(spec.settings(), progress)?;
    let (mut variants, mut downloads) = (Vec::new(), Vec::new());
    for variant in &spec.variants {
        let mut check = || {
            let (name, spec) = (variant.name.clone(), &variant.spec);
            let TargetSpec::Embedded(settings) = &spec.target else {
                return Ok(PlannedVariant { name, target: describe_target(&spec.target, None), memory: None });
            };
            let model = model.take().map_or_else(|| Model::open(settings, progress), Ok)?;
            EmbeddedTarget::check(&model.front, spec, &workload.population.entries)?;
            let (settings, device) = (model.front.settings.clone(), Device::choose(&model.front.settings, progress)?);
            let memory = Some(MemoryEstimate::before_download(&model, &device, progress)?);
            downloads.extend(model.downloads().into_iter().filter(|new| !downloads.contains(new)).collect::<Vec<_>>());
            Ok(PlannedVariant {
                name,
                target: describe_target(&TargetSpec::Embedded(settings), Some(device.describe())),
                memory,
            })
        };
        variants.push(check().map_err(|error| variant.locate(error))?);
    }
    let (spec, target, memory) = (spec.settings(), variants[0].target.clone(), variants[0].memory);
    variants.retain(|variant| variant.name.is_some());
    let cases = spec.load.cases().into_iter().zip(&workload.population.rounds);
    let cases = cases.map(|(case, round)| PlannedCase {
        load: case_load(spec, &case),
        name: case.name,
        entries: round.measured.len(),
        slice: round.slice,
    });
    let downloads = downloads.into_iter().map(|(file, bytes)| Download { file, bytes }).collect();
    Ok(Plan {
        name: spec.name().into(),
        target,
        population: workload.summary(spec),
        cases: cases.collect(),
        downloads,
        memory,
        variants,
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
        let (mut facts, population) = (Table::new("<<"), &self.population);
        let only = [PlannedVariant { name: None, target: self.target.clone(), memory: self.memory }];
        for PlannedVariant { name, target, memory } in if self.variants.is_empty() { &only[..] } else { &self.variants }
        {
            name.iter().for_each(|name| facts.row(["variant", name]));
            target_facts(target).into_iter().for_each(|(label, text)| facts.row([label, text]));
            memory.iter().for_each(|memory| facts.row(["memory", &memory.to_string()]));
        }
        facts.row(["tokenizer", &population.tokenizer]);
        facts.row(["population", &format!("{} entries, sha256 {}", population.entries, population.sha256)]);
        for (label, digest) in [("source", &population.source_sha256), ("images", &population.images_sha256)] {
            digest.iter().for_each(|digest| facts.row([label, &format!("sha256 {digest}")]));
        }
        source_facts(population).into_iter().for_each(|(label, text)| facts.row([label, text]));
        for Download { file, bytes } in &self.downloads {
            facts.row(["download", &format!("{file} ({})", bytes.map_or("size unknown".into(), progress::bytes))]);
        }
        if self.downloads.is_empty() {
            facts.row(["download", "nothing"]);
        }
        let mut cases = Table::new("<<>>><");
        cases.row(["case", "load", "repeats", "warm-up", "entries", "first slice's sha256"]);
        for PlannedCase { name, load, entries, slice } in &self.cases {
            let counts = [load.repeats.into(), load.warmup, *entries as u64].map(|count: u64| count.to_string());
            let pace = match name.starts_with("step") {
                true => format!("up to {}", terminal::describe(load.pace)),
                false => terminal::describe(load.pace),
            };
            cases.row([name.clone(), pace].into_iter().chain(counts).chain([population.slices[*slice].sha256.clone()]));
        }
        write!(out, "{}: a dry run, so nothing was sent\n{facts}\n{cases}", printable(&self.name))
    }
}
