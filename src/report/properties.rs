//! Lists the properties of a run, such as its target, cache policy and population. The text is not yet escaped.

use super::{
    configuration::measured_targets,
    numbers::{format_number, format_percent},
};
use crate::{
    analysis::{CacheSummary, PopulationSummary, Summary, TargetSummary},
    progress::format_bytes,
    text::serialized_name,
};

/// The description of a mix names at most this many of its models.
const MAX_NAMED_MODELS: usize = 6;

/// A property that differs is given for each configuration only if there are at most this many.
const MAX_DESCRIBED_CONFIGURATIONS: usize = 8;

/// A label and its value, such as `model` and the model's name.
pub(super) type RunProperty = (String, String);

/// Returns the properties that say what was sent, and to which target.
pub(super) fn run_properties(summary: &Summary) -> Vec<RunProperty> {
    let of_targets = measured_targets(summary).into_iter().map(|measured| OwnedProperties {
        properties: variant_properties(measured.target, measured.cache),
        owner: measured.label,
    });
    let mut properties = tag_properties(summary);
    properties.extend(merge(&Vec::from_iter(of_targets)));

    if summary.points.is_empty() {
        properties.extend(population_properties(&summary.population));
    }
    let of_points = summary.points.iter().filter_map(|point| {
        let properties = population_properties(point.population.as_ref()?);
        Some(OwnedProperties { owner: point.point.to_string(), properties })
    });
    properties.extend(merge(&Vec::from_iter(of_points)));

    if let Some(folder) = &summary.baseline {
        properties.push(("baseline".into(), folder.clone()));
    }
    if let Some(shard) = &summary.shard {
        properties.push(match shard.index {
            Some(index) => ("shard".into(), format!("{index}/{}", shard.count)),
            None => ("shards".into(), format!("{}, merged", shard.count)),
        });
    }
    properties
}

/// Returns a property such as `tag commit` for each of the run's tags.
pub(super) fn tag_properties(summary: &Summary) -> Vec<RunProperty> {
    summary.tags.iter().map(|(key, value)| (format!("tag {key}"), value.clone())).collect()
}

/// The properties of one configuration or point.
struct OwnedProperties {
    owner: String,
    properties: Vec<RunProperty>,
}

/// Returns the properties that all owners share, and then the other properties of each owner, with its name.
fn merge(all: &[OwnedProperties]) -> Vec<RunProperty> {
    let is_shared = |property: &RunProperty| all.iter().all(|owned| owned.properties.contains(property));

    let mut merged = all.first().map(|owned| owned.properties.clone()).unwrap_or_default();
    merged.retain(is_shared);
    for OwnedProperties { owner, properties } in all {
        for (label, value) in properties.iter().filter(|property| !is_shared(property)) {
            let property = if all.len() <= MAX_DESCRIBED_CONFIGURATIONS {
                (format!("{label} of {owner}"), value.clone())
            } else {
                (label.clone(), "differs; summary.json has each".into())
            };
            if !merged.contains(&property) {
                merged.push(property);
            }
        }
    }
    merged
}

fn population_properties(population: &PopulationSummary) -> Vec<RunProperty> {
    let mut properties =
        vec![("population".into(), format!("{} entries, sha256 {}", population.entries, population.sha256))];
    properties.extend(source_properties(population));
    properties
}

fn variant_properties(target: &TargetSummary, cache: &CacheSummary) -> Vec<RunProperty> {
    let mut properties = target_properties(target);
    properties.push(("cache".into(), format!("{}: {}", serialized_name(cache.policy), cache.detail)));
    properties
}

/// Returns the properties of a target, leaving out those that its kind does not have.
pub(crate) fn target_properties(target: &TargetSummary) -> Vec<RunProperty> {
    let mut properties = present_properties([
        ("target", Some(target.kind.clone())),
        ("url", target.url.clone().filter(|_| target.replicas.is_empty())),
    ]);
    for (number, replica) in (1..).zip(&target.replicas) {
        properties.push((format!("replica {number}"), replica.url.clone()));
    }
    properties.extend(present_properties([
        ("launch", target.launch.as_ref().map(|launch| launch.command.clone())),
        ("routing", target.routing.map(serialized_name)),
        ("api", target.api.map(serialized_name)),
        ("dialect", target.server.map(serialized_name)),
        ("model", describe_models(target)),
        ("device", target.device.clone()),
    ]));
    if let Some(engine) = &target.loaded {
        let load_seconds = format_number(engine.load_s);
        let weights = format_bytes(engine.weight_bytes);
        let cache_peak = format_bytes(engine.cache_peak_bytes);
        let cache_size = format_bytes(engine.cache_bytes);
        properties.push(("engine".into(), format!("{}, loaded in {load_seconds} s", engine.architecture)));
        properties.extend(present_properties([("tuning", engine.tuning.clone())]));
        properties.push(("memory".into(), format!("{weights} of weights; {cache_peak} used of {cache_size} of cache")));
    }
    properties
}

/// Returns the target's model, or the first models of its mix with their shares of the requests.
fn describe_models(target: &TargetSummary) -> Option<String> {
    if target.mix.is_empty() {
        return target.model.clone();
    }
    let shares = target.model_shares().take(MAX_NAMED_MODELS);
    let named: Vec<String> = shares.map(|(name, share)| format!("{name} ({})", format_percent(share))).collect();
    let mut description = named.join(", ");
    if target.mix.len() > named.len() {
        description += &format!(" and {} more", target.mix.len() - named.len());
    }
    Some(description)
}

/// Returns the properties that say whether lengths are approximate, and which rows and fields are left out.
pub(crate) fn source_properties(population: &PopulationSummary) -> Vec<RunProperty> {
    let dropped: Vec<String> = population.dropped.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    let lengths = population.approximate_lengths.map(|lengths| {
        let rate = format_number(lengths.tokens_per_word);
        format!("approximate; the server counts {rate} tokens a word, and adds {} to a prompt", lengths.added_tokens)
    });
    let mut properties: Vec<RunProperty> = vec![
        ("lengths".into(), lengths.unwrap_or_default()),
        ("rows passed over".into(), dropped.join(", ")),
        ("rows clipped".into(), population.clipped.map(|count| count.to_string()).unwrap_or_default()),
        ("fields ignored".into(), population.ignored_fields.join(", ")),
    ];
    properties.retain(|(_, value)| !value.is_empty());
    properties
}

/// Returns the properties that have a value.
pub(super) fn present_properties<const N: usize>(candidates: [(&str, Option<String>); N]) -> Vec<RunProperty> {
    candidates.into_iter().filter_map(|(label, value)| Some((label.into(), value?))).collect()
}
