//! The dry run, which shows what a spec would do without sending anything.

use std::fmt;

use serde::Serialize;

use super::{
    default_prompt::fit_prompt_to_model,
    describe::{case_load, describe_launch, describe_target},
    entry_models::with_entry_models,
    opened_target::OpenedTarget,
    preview::{CasePreview, Preview},
    tokenizer_chooser::Purpose,
    workload::Workload,
    workload_shape::WorkloadShape,
};
use crate::{
    analysis::{Baseline, CaseLoad, PopulationSummary, TargetSummary},
    assets::PendingDownload,
    engine::{Device, MemoryEstimate, Model},
    error::Result,
    progress::{self, Progress},
    report::{
        Alignment::{Left, Right},
        TextTable, format_percent, source_properties, target_properties, terminal,
    },
    spec::{Spec, TargetSpec, Variant},
    target::EmbeddedTarget,
    text::escape_for_terminal,
};

/// What a run without a sweep, or one point of a sweep, would do. `Display` gives it as text.
#[derive(Serialize)]
pub(super) struct RunPlan {
    name: String,
    /// The target of the first variant.
    target: TargetSummary,
    pub population: PopulationSummary,
    /// The prompts depend on the server, so the population's digests are not known, and its counts are estimates.
    pub needs_server: bool,
    workload: WorkloadShape,
    pub cases: Vec<PlannedCase>,
    pub downloads: Vec<PendingDownload>,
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
pub(super) struct PlannedCase {
    pub name: String,
    pub load: CaseLoad,
    /// The number of measured entries in the first repeat.
    pub entries: usize,
    /// The index of the population's slice that those entries are in.
    slice: usize,
    #[serde(flatten)]
    pub preview: CasePreview,
}

/// Makes the population and checks it, without contacting the target or fetching any weights.
pub(super) fn plan_run(spec: &Spec, baseline: Option<&Baseline>, progress: &dyn Progress) -> Result<RunPlan> {
    let spec = &*fit_prompt_to_model(spec, progress)?;
    let settings = spec.settings();
    let (workload, opened) = Workload::make(spec, baseline, Purpose::DryRun, progress)?;
    let mut first_model = if let OpenedTarget::Model(model) = opened { Some(*model) } else { None };

    let mut variants = Vec::new();
    let mut downloads = Vec::new();
    for variant in &spec.variants {
        let planned = plan_variant(variant, first_model.take(), &workload, &mut downloads, progress);
        variants.push(planned.map_err(|error| variant.add_name_to_error(error))?);
    }
    let target = variants[0].target.clone();
    let memory = variants[0].memory;
    variants.retain(|variant| variant.name.is_some());

    let Preview { shape, cases: case_previews } = Preview::new(&workload, settings);
    let first_rounds = settings.load.cases().into_iter().zip(&workload.population.rounds);
    let cases = first_rounds.zip(case_previews).map(|((case, round), preview)| PlannedCase {
        load: case_load(&case, &settings.load, &settings.request, &workload.population),
        name: case.name,
        entries: round.measured.len(),
        slice: round.slice,
        preview,
    });
    Ok(RunPlan {
        name: settings.name().into(),
        target,
        population: workload.summary(),
        needs_server: workload.is_stand_in,
        workload: shape,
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
        let described = with_entry_models(&variant.settings.target, &workload.population.entries);
        let target = TargetSummary { launch: describe_launch(&variant.settings), ..describe_target(&described, None) };
        return Ok(PlannedVariant { name, target, memory: None });
    };
    let mut model = match opened_model {
        Some(model) => model,
        None => Model::open(settings, progress)?,
    };
    let entries = &workload.population.entries;
    model.frontend.longest_request = Some(EmbeddedTarget::check_entries(&model.frontend, &variant.settings, entries)?);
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

impl RunPlan {
    /// Returns the plan as JSON, without the digests that are not known.
    pub fn to_value(&self) -> serde_json::Value {
        let mut plan = serde_json::json!(self);
        if self.needs_server {
            let population = &mut plan["population"];
            population["sha256"].take();
            population["images_sha256"].take();
            for slice in population["slices"].as_array_mut().into_iter().flatten() {
                slice["sha256"].take();
            }
        }
        plan
    }

    /// Returns a digest that depends on the prompts, if those are known.
    fn known_digest<'a>(&self, digest: &'a str) -> &'a str {
        if self.needs_server { "not known until the server is asked" } else { digest }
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
        let digest = self.known_digest(&population.sha256);
        table.push_row(["population", &format!("{} entries, sha256 {digest}", population.entries)]);
        if let Some(digest) = &population.source_sha256 {
            table.push_row(["source", &format!("sha256 {digest}")]);
        }
        if let Some(digest) = &population.images_sha256 {
            table.push_row(["images", &format!("sha256 {}", self.known_digest(digest))]);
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
        let mut table = TextTable::with_columns([Left, Left, Right, Right, Right, Right, Left]);
        table.push_row(["case", "load", "repeats", "warm-up", "entries", "ideal cache", "first slice's sha256"]);
        for case in &self.cases {
            // A step of a search is planned at the highest load that it may try.
            let prefix = if case.name.starts_with("step") { "up to " } else { "" };
            table.push_row([
                case.name.clone(),
                format!("{prefix}{}", terminal::describe_load(&case.load)),
                case.load
                    .repeat_range
                    .map_or(case.load.repeats.to_string(), |range| format!("{} to {}", range.min, range.max)),
                case.load.warmup.to_string(),
                case.entries.to_string(),
                case.preview.ideal_cached_ratio.map_or("-".into(), format_percent),
                self.known_digest(&self.population.slices[case.slice].sha256).into(),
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

impl fmt::Display for RunPlan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}: a dry run, so nothing was sent", escape_for_terminal(&self.name))?;
        write!(out, "{}\n{}\n{}", self.properties_table(), self.cases_table(), self.workload)?;
        for case in &self.cases {
            if let Some(arrivals) = &case.preview.arrivals {
                write!(out, "\narrivals of {}: {arrivals}", case.name)?;
            }
        }
        Ok(())
    }
}
