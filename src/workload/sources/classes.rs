//! The `classes` source, which draws a class for each place in the population and has that class's source fill it.
//!
//! A place's class depends only on the seed, the weights and its index, so all slices have one sequence of classes.

use std::{collections::HashMap, sync::Arc};

use serde_json::{Map, Value, json};

use super::random;
use crate::{
    error::Result,
    random::RandomStream,
    spec::{Settings, Source, TrafficClass},
    workload::{
        batches,
        context::SourceContext,
        entry::Entry,
        layout::{ClassPart, PopulationLayout, SliceSize},
        population::{Provenance, SourceOutput},
        row_share::RowShare,
    },
};

/// The length that the prompts of a file are taken to have, for sizing the slices before the file has been read.
const ASSUMED_FILE_PROMPT_TOKENS: f64 = 1024.0;

#[derive(Clone, Copy)]
struct NamedClass<'a> {
    name: &'a str,
    class: &'a TrafficClass<Source>,
}

/// The index of the class of each place in a slice. A shorter slice has the first so many of each list.
struct ClassSequence {
    warmup: Vec<usize>,
    measured: Vec<usize>,
}

/// Builds the entries of any other kind of source.
pub(super) type BuildSource = fn(SourceContext) -> Result<SourceOutput>;

pub(super) fn build(context: SourceContext, build_source: BuildSource) -> Result<SourceOutput> {
    let spec = context.spec;
    let classes: Vec<NamedClass> = spec.source.classes().map(|(name, class)| NamedClass { name, class }).collect();
    let slice_sizes = context.layout.sizes_for_generated(mean_prompt_tokens(spec, &classes) as u64)?;
    let sequence = ClassSequence::draw(spec.seed, &classes, &slice_sizes);

    let mut outputs = Vec::new();
    for (index, &named) in classes.iter().enumerate() {
        let sizes = slice_sizes.iter().map(|&size| sequence.size_of_class(index, size)).collect();
        let part = ClassPart { sizes, rows: row_share(spec.seed, &classes, index) };
        let output = build_class(context, named, part, build_source);
        outputs.push(output.map_err(|error| error.at(format!("class `{}`", named.name)))?);
    }
    warn_about_duplicates(context, &classes, &outputs);

    let provenance = join_provenance(&classes, &outputs);
    // Salting takes a population with a word list to be made of those words alone.
    let has_corpus = classes.iter().any(|named| named.class.source.has_corpus());
    let word_list = outputs.iter_mut().find_map(|output| output.word_list.take()).filter(|_| !has_corpus);
    Ok(SourceOutput { provenance, word_list, ..sequence.interleave(&slice_sizes, outputs) })
}

fn total_weight(classes: &[NamedClass]) -> f64 {
    classes.iter().map(|named| named.class.weight).sum()
}

/// Estimates the prompt tokens of one entry.
fn mean_prompt_tokens(spec: &Settings, classes: &[NamedClass]) -> f64 {
    let of_source = |source: &Source| match source.is_generated() {
        true => random::mean_entry_tokens(source),
        false => ASSUMED_FILE_PROMPT_TOKENS,
    };
    let weighted_sum: f64 = classes.iter().map(|named| named.class.weight * of_source(&named.class.source)).sum();
    let texts_per_entry = spec.batch_shape().map_or(1, |shape| shape.text_count());
    weighted_sum / total_weight(classes) * texts_per_entry as f64
}

/// Returns the rows that the class at `index` may draw, if it has its dataset in common with others.
fn row_share(seed: u64, classes: &[NamedClass], index: usize) -> Option<RowShare> {
    let dataset_of = |named: &NamedClass| match &named.class.source {
        Source::Dataset(dataset) => Some(json!([dataset.dataset, dataset.profile, dataset.catalog, dataset.path])),
        _ => None,
    };
    let dataset = Some(dataset_of(&classes[index])?);
    let weight_among = |classes: &[NamedClass]| -> f64 {
        classes.iter().filter(|named| dataset_of(named) == dataset).map(|named| named.class.weight).sum()
    };
    let total = weight_among(classes);
    let range = weight_among(&classes[..index]) / total..weight_among(&classes[..=index]) / total;
    (range != (0.0..1.0)).then_some(RowShare { seed, range })
}

/// Builds a class's entries with its own source, and marks them as the class's.
fn build_class(
    context: SourceContext,
    named: NamedClass,
    part: ClassPart,
    build_source: BuildSource,
) -> Result<SourceOutput> {
    let NamedClass { name, class } = named;
    let spec = &context.spec.for_class(name, class);
    let layout = &PopulationLayout::for_class(spec, part)?;
    let mut output = build_source(SourceContext { spec, layout, ..context })?;
    if let Some(shape) = spec.batch_shape() {
        batches::make_batches(&mut output, spec, shape, context.tokenizer)?;
    }

    let body_fields = class.request.as_ref().map(|request| request.body_fields()).unwrap_or_default();
    for entry in &mut output.entries {
        // No class has a slash in its name, so the entries of two classes never have the same name.
        entry.session_id = format!("{name}/{}", entry.session_id).into();
        if entry.details.class.replace(name.into()).is_some_and(|of_row| of_row != name) {
            output.provenance.ignored_fields.insert("the class of a row".into());
        }
        if let Some(model) = &class.model
            && entry.details.model.replace(model.clone()).is_some_and(|of_row| of_row != *model)
        {
            output.provenance.ignored_fields.insert("the model of a row".into());
        }
        add_body_fields(entry, &body_fields);
    }
    Ok(output)
}

/// Adds a class's fields to each request of an entry. A row's own fields take precedence, as they do over the spec's.
fn add_body_fields(entry: &mut Entry, fields: &Map<String, Value>) {
    if fields.is_empty() {
        return;
    }
    let add_to = |extra: &mut Option<Box<Map<String, Value>>>| {
        let extra = extra.get_or_insert_default();
        for (name, value) in fields {
            extra.entry(name).or_insert_with(|| value.clone());
        }
    };
    add_to(&mut entry.details.extra);
    if let Some(session) = &mut entry.details.session {
        Arc::make_mut(session).turns.iter_mut().for_each(|turn| add_to(&mut turn.extra));
    }
}

/// Warns of prompts that occur twice. Within one replayed file they are taken to be deliberate.
fn warn_about_duplicates(context: SourceContext, classes: &[NamedClass], outputs: &[SourceOutput]) {
    let mut class_of_prompt = HashMap::new();
    for (named, output) in classes.iter().zip(outputs) {
        let is_replay = matches!(named.class.source, Source::Replay(_));
        let mut duplicates = 0;
        for entry in output.entries.iter().filter(|entry| !entry.prompt.is_empty()) {
            match class_of_prompt.get(&entry.prompt) {
                Some(&earlier_class) => duplicates += usize::from(earlier_class != named.name || !is_replay),
                None => drop(class_of_prompt.insert(&entry.prompt, named.name)),
            }
        }
        if duplicates > 0 {
            context.progress.warning(&format!(
                "{duplicates} of the {} prompts of class `{}` repeat another, and may be served from a cache; use longer prompts, less sharing, or other rows for each class",
                output.entries.len(),
                named.name
            ));
        }
    }
}

fn join_provenance(classes: &[NamedClass], outputs: &[SourceOutput]) -> Provenance {
    let mut joined = Provenance::default();
    for (named, SourceOutput { provenance, .. }) in classes.iter().zip(outputs) {
        if let Some(sha256) = &provenance.sha256 {
            joined.class_sha256.insert(named.name.into(), sha256.clone());
        }
        for (reason, count) in &provenance.dropped {
            *joined.dropped.entry(reason.clone()).or_default() += count;
        }
        joined.clipped += provenance.clipped;
        joined.ignored_fields.extend(provenance.ignored_fields.iter().cloned());
    }
    joined
}

impl ClassSequence {
    /// Draws enough classes for the largest of the slices.
    fn draw(seed: u64, classes: &[NamedClass], sizes: &[SliceSize]) -> Self {
        let total_weight = total_weight(classes);
        let draw_list = |purpose: &str, count: Option<usize>| {
            let mut stream = RandomStream::new(seed, purpose, &[]);
            let draw_class = |_| {
                let mut remaining_weight = stream.unit_interval() * total_weight;
                let drawn = classes.iter().position(|named| {
                    remaining_weight -= named.class.weight;
                    remaining_weight < 0.0
                });
                // Rounding may leave a draw at the very end of the range.
                drawn.unwrap_or(classes.len() - 1)
            };
            (0..count.unwrap_or(0)).map(draw_class).collect()
        };
        Self {
            warmup: draw_list("warm-up classes", sizes.iter().map(|size| size.warmup).max()),
            measured: draw_list("measured classes", sizes.iter().map(|size| size.measured).max()),
        }
    }

    /// Returns how many places of a slice of this `size` belong to a class.
    fn size_of_class(&self, class: usize, size: SliceSize) -> SliceSize {
        let count = |places: &[usize]| places.iter().filter(|&&drawn| drawn == class).count();
        SliceSize { warmup: count(&self.warmup[..size.warmup]), measured: count(&self.measured[..size.measured]) }
    }

    /// Puts the entries of the classes into their places. A slice ends early where one class has run out of rows.
    fn interleave(&self, wanted_sizes: &[SliceSize], outputs: Vec<SourceOutput>) -> SourceOutput {
        let class_sizes: Vec<Vec<SliceSize>> = outputs.iter().map(|output| output.slice_sizes.clone()).collect();
        let mut remaining: Vec<_> = outputs.into_iter().map(|output| output.entries.into_iter()).collect();
        let mut entries = Vec::new();
        let mut slice_sizes = Vec::new();
        for (slice, wanted) in wanted_sizes.iter().enumerate() {
            let mut of_classes = Vec::new();
            for (class_entries, sizes) in remaining.iter_mut().zip(&class_sizes) {
                let count = sizes[slice].warmup + sizes[slice].measured;
                of_classes.push(Vec::from_iter(class_entries.take(count)).into_iter());
            }
            let start = entries.len();
            let places = self.warmup[..wanted.warmup].iter().chain(&self.measured[..wanted.measured]);
            entries.extend(places.map_while(|&class| of_classes[class].next()));
            slice_sizes.push(SliceSize { warmup: wanted.warmup, measured: entries.len() - start - wanted.warmup });
        }
        SourceOutput { entries, slice_sizes, provenance: Provenance::default(), word_list: None }
    }
}
