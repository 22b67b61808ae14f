//! The dry run, which shows what a spec would do without sending anything.

use std::fmt;

use serde::Serialize;

use super::{
    default_prompt::fit_prompt_to_model,
    describe::{case_load, describe_target},
    options::RunOptions,
    workload::Workload,
};
use crate::{
    analysis::{CaseLoad, PopulationSummary, TargetSummary},
    assets::PendingDownload,
    engine::{Device, MemoryEstimate, Model},
    error::Result,
    progress::{self, Progress},
    report::{
        Alignment::{Left, Right},
        TextTable, source_properties, target_properties, terminal,
    },
    spec::{Spec, TargetSpec, Variant},
    target::EmbeddedTarget,
    text::escape_for_terminal,
};

/// What a run would do. `Display` gives it as text.
#[derive(Serialize)]
pub struct Plan {
    name: String,
    /// The target of the first variant.
    target: TargetSummary,
    population: PopulationSummary,
    cases: Vec<PlannedCase>,
    downloads: Vec<PendingDownload>,
    memory: Option<MemoryEstimate>,
    /// This is empty for a spec without `variants`.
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
    /// The number of measured entries in the first repeat.
    entries: usize,
    /// The index of the population's slice that those entries are in.
    slice: usize,
}

/// Makes the population and checks it, without contacting the target or fetching any weights.
pub fn plan(spec: &Spec, options: &RunOptions, progress: &dyn Progress) -> Result<Plan> {
    options.check(spec)?;
    options.read_baseline(&[])?;
    let spec = &*fit_prompt_to_model(spec, progress)?;
    let settings = spec.settings();
    let (workload, mut first_model) = Workload::offline(settings, progress)?;

    let mut variants = Vec::new();
    let mut downloads = Vec::new();
    for variant in &spec.variants {
        let planned = plan_variant(variant, first_model.take(), &workload, &mut downloads, progress);
        variants.push(planned.map_err(|error| variant.add_name_to_error(error))?);
    }
    let target = variants[0].target.clone();
    let memory = variants[0].memory;
    variants.retain(|variant| variant.name.is_some());

    let first_rounds = settings.load.cases().into_iter().zip(&workload.population.rounds);
    let cases = first_rounds.map(|(case, round)| PlannedCase {
        load: case_load(&case, settings.load.repeats(), &settings.request),
        name: case.name,
        entries: round.measured.len(),
        slice: round.slice,
    });
    Ok(Plan {
        name: settings.name().into(),
        target,
        population: workload.summary(),
        cases: cases.collect(),
        downloads,
        memory,
        variants,
    })
}

/// Describes a variant's target. For an embedded one, it checks the entries and adds the files that would be fetched.
fn plan_variant(
    variant: &Variant,
    opened_model: Option<Model>,
    workload: &Workload,
    downloads: &mut Vec<PendingDownload>,
    progress: &dyn Progress,
) -> Result<PlannedVariant> {
    let name = variant.name.clone();
    let TargetSpec::Embedded(settings) = &variant.settings.target else {
        return Ok(PlannedVariant { name, target: describe_target(&variant.settings.target, None), memory: None });
    };
    let model = match opened_model {
        Some(model) => model,
        None => Model::open(settings, progress)?,
    };
    EmbeddedTarget::check_entries(&model.frontend, &variant.settings, &workload.population.entries)?;
    let device = Device::choose(&model.frontend.settings, progress)?;
    let memory = MemoryEstimate::before_download(&model, &device, progress)?;
    for download in model.pending_downloads() {
        if !downloads.contains(&download) {
            downloads.push(download);
        }
    }
    let target = describe_target(&TargetSpec::Embedded(model.frontend.settings.clone()), Some(device.describe()));
    Ok(PlannedVariant { name, target, memory: Some(memory) })
}

impl Plan {
    /// Returns the plan as indented JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a plan is plain data")
    }

    fn properties_table(&self) -> TextTable {
        let mut table = TextTable::with_columns([Left, Left]);
        if self.variants.is_empty() {
            add_target_rows(&mut table, &self.target, self.memory);
        }
        for variant in &self.variants {
            table.push_row(["variant", variant.name.as_deref().unwrap_or_default()]);
            add_target_rows(&mut table, &variant.target, variant.memory);
        }

        let population = &self.population;
        table.push_row(["tokenizer", &population.tokenizer]);
        table.push_row(["population", &format!("{} entries, sha256 {}", population.entries, population.sha256)]);
        for (label, digest) in [("source", &population.source_sha256), ("images", &population.images_sha256)] {
            if let Some(digest) = digest {
                table.push_row([label, &format!("sha256 {digest}")]);
            }
        }
        for (label, text) in source_properties(population) {
            table.push_row([label, text]);
        }

        for PendingDownload { file, bytes } in &self.downloads {
            let size = bytes.map_or("size unknown".into(), progress::format_bytes);
            table.push_row(["download", &format!("{file} ({size})")]);
        }
        if self.downloads.is_empty() {
            table.push_row(["download", "nothing"]);
        }
        table
    }

    fn cases_table(&self) -> TextTable {
        let mut table = TextTable::with_columns([Left, Left, Right, Right, Right, Left]);
        table.push_row(["case", "load", "repeats", "warm-up", "entries", "first slice's sha256"]);
        for case in &self.cases {
            // A step of a search is planned at the highest rate that it may try.
            let prefix = if case.name.starts_with("step") { "up to " } else { "" };
            table.push_row([
                case.name.clone(),
                format!("{prefix}{}", terminal::describe_load(case.load.pace)),
                case.load.repeats.to_string(),
                case.load.warmup.to_string(),
                case.entries.to_string(),
                self.population.slices[case.slice].sha256.clone(),
            ]);
        }
        table
    }
}

fn add_target_rows(table: &mut TextTable, target: &TargetSummary, memory: Option<MemoryEstimate>) {
    for (label, text) in target_properties(target) {
        table.push_row([label, text]);
    }
    if let Some(memory) = memory {
        table.push_row(["memory", &memory.to_string()]);
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}: a dry run, so nothing was sent", escape_for_terminal(&self.name))?;
        write!(out, "{}\n{}", self.properties_table(), self.cases_table())
    }
}
