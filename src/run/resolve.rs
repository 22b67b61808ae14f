//! Builds a [`ResolvedRun`] in stages: the probe, the tokenizer, the population, the targets and the cache policy.
//!
//! Everything that can refuse a run does so here, before any results are written.

use serde_json::{Map, Value};

use super::{
    blocking_target::{BlockingTarget, TargetRuntime},
    cache_plan::{CacheConstraints, CachePlan},
    describe::{describe_launch, describe_request, describe_target},
    entry_models::with_entry_models,
    launcher::Launcher,
    opened_target::{OpenedTarget, ProbedServer},
    resolved_run::{ResolvedRun, ResolvedVariant},
    runtime::new_runtime,
    session_checks::check_sharded_sessions,
    tokenizer_chooser::Purpose,
    variant_targets::VariantTargets,
    workload::Workload,
};
use crate::{
    analysis::{Baseline, TargetSummary},
    engine::Model,
    error::Result,
    interrupt::Interrupt,
    progress::Progress,
    spec::{CachePolicy, Settings, Spec, TargetSpec, TokenizerChoice, Variant},
    target::{EmbeddedTarget, HttpTarget, TgiGrpcTarget},
};

/// Resolves the spec, and returns it with a connected target for each variant.
pub(super) fn resolve(
    spec: &Spec,
    baseline: Option<&Baseline>,
    constraints: CacheConstraints,
    mut launcher: Launcher,
    interrupt: &Interrupt,
    progress: &dyn Progress,
) -> Result<(ResolvedRun, VariantTargets)> {
    let (workload, mut first_opened) =
        Workload::make_with_launcher(spec, baseline, Purpose::Run, &mut launcher, progress)
            .map_err(|error| launcher.explain(error))?;
    if constraints.is_sharded && workload.has_sessions() {
        check_sharded_sessions(spec)?;
    }
    let connector = Connector { workload: &workload, interrupt, progress, reads_metrics: constraints.may_reset };

    let mut targets = VariantTargets::new(launcher, interrupt);
    let mut variants = Vec::new();
    for variant in &spec.variants {
        targets.make_room_for(variant);
        let opened = std::mem::replace(&mut first_opened, OpenedTarget::Nothing);
        let connected = connector.connect(variant, opened, &mut targets.launcher);
        let connected = connected.map_err(|error| variant.add_name_to_error(targets.launcher.explain(error)))?;
        let cache = CachePlan::decide(&connected.settings, &workload, &*connected.target, constraints, progress)
            .map_err(|error| variant.add_name_to_error(error))?;
        connected.target.close_idle_connections();

        let described = with_entry_models(&connected.settings.target, &workload.population.entries);
        let mut target = TargetSummary {
            loaded: connected.target.engine_facts(),
            request: describe_request(&connected.settings.request),
            launch: describe_launch(&connected.settings),
            server_info: connected.server_info,
            ..describe_target(&described, connected.device)
        };
        targets.launcher.complete_summary(&connected.settings, &mut target);
        variants.push(ResolvedVariant {
            variant: Variant { settings: connected.settings, ..variant.clone() },
            target,
            cache,
        });
        targets.push(connected.target, connected.model);
    }

    if variants.iter().any(|variant| variant.cache.salts_from_start()) {
        // The salter may refuse the population, and it takes time to build.
        workload.salter()?;
    }
    pin_shared_settings(&mut variants, &workload, spec.settings().cache);
    Ok((ResolvedRun { workload, variants }, targets))
}

struct Connector<'a> {
    workload: &'a Workload,
    interrupt: &'a Interrupt,
    progress: &'a dyn Progress,
    /// Of several shards, only the first reads the server's metrics.
    reads_metrics: bool,
}

/// A target that can take every entry of the population.
struct ConnectedTarget {
    target: Box<dyn BlockingTarget>,
    /// The variant's settings, with the values that the target decided.
    settings: Settings,
    /// The model of an embedded target, from which it can be loaded again.
    model: Option<Model>,
    /// The device of an embedded target.
    device: Option<String>,
    /// What an HTTP server states of its version and configuration.
    server_info: Option<Map<String, Value>>,
}

impl Connector<'_> {
    fn connect(&self, variant: &Variant, opened: OpenedTarget, launcher: &mut Launcher) -> Result<ConnectedTarget> {
        let given = &variant.settings;
        let Self { workload, interrupt, progress, .. } = *self;
        let entries = &workload.population.entries;
        let mut settings = given.clone();
        // The saved spec holds the grammar itself, so that it repeats the run whatever becomes of the grammar's file.
        if let Some(grammar) = &mut settings.request.grammar {
            grammar.inline_file()?;
        }
        // Only a probe can tell whether an HTTP server's models take a temperature.
        if given.target.http_endpoint().is_none() {
            settings.request.temperature = Some(settings.request.temperature_or_default());
        }
        match &given.target {
            TargetSpec::Embedded(engine_settings) => {
                let mut model = match opened {
                    OpenedTarget::Model(model) => *model,
                    _ => Model::open(engine_settings, progress)?,
                };
                let embedded = EmbeddedTarget::check_and_load(&mut model, &settings, entries, progress)?;
                settings.target = TargetSpec::Embedded(embedded.engine.frontend.settings.clone());
                let device = Some(embedded.engine.device().into());
                // The engine needs the cores, and timestamps its own tokens.
                let target = TargetRuntime::boxed(embedded, new_runtime(1)?, &settings, interrupt);
                Ok(ConnectedTarget { target, settings, model: Some(model), device, server_info: None })
            }
            TargetSpec::TgiGrpc(endpoint) => {
                // The router waits for one call at a time, so more threads would only pass its replies around.
                let runtime = new_runtime(1)?;
                let grpc =
                    runtime.block_on(TgiGrpcTarget::connect(&settings, endpoint, &workload.tokenizer, progress))?;
                grpc.check_entries(entries)?;
                let target = TargetRuntime::boxed(grpc, runtime, &settings, interrupt);
                Ok(ConnectedTarget { target, settings, model: None, device: None, server_info: None })
            }
            TargetSpec::Openai(endpoint) | TargetSpec::Anthropic(endpoint) | TargetSpec::Tgi(endpoint) => {
                let ProbedServer { mut server, runtime } = match opened {
                    OpenedTarget::Server(probed) => *probed,
                    _ => ProbedServer::probe(
                        &Variant { settings: settings.clone(), ..variant.clone() },
                        endpoint,
                        launcher,
                        progress,
                    )?,
                };
                server.accept_entry_models(entries)?;
                server.resolve_settings(&mut settings);
                if self.reads_metrics {
                    runtime.block_on(server.find_metrics(endpoint, progress))?;
                }
                let server_info = runtime.block_on(server.read_description());
                let http = HttpTarget::new(server, &settings, workload.images.clone(), &workload.tokenizer);
                http.check_entries(entries)?;
                let target = TargetRuntime::boxed(http, runtime, &settings, interrupt);
                Ok(ConnectedTarget { target, settings, model: None, device: None, server_info })
            }
        }
    }
}

/// Writes the tokenizer, the source's digest and the cache policy into every variant, so that the saved spec repeats
/// the run exactly.
fn pin_shared_settings(variants: &mut [ResolvedVariant], workload: &Workload, given_policy: Option<CachePolicy>) {
    let first_policy = variants[0].cache.policy;
    let all_agree = variants.iter().all(|variant| variant.cache.policy == first_policy);
    // Salting is a default, which a policy in the saved spec would turn off.
    let salts_by_default = given_policy.is_none() && variants.iter().any(|variant| variant.cache.salts_from_start());
    let saved_policy = (all_agree && !salts_by_default).then_some(first_policy);

    for resolved in variants {
        let settings = &mut resolved.variant.settings;
        settings.tokenizer = Some(TokenizerChoice::from_tokenizer(&workload.tokenizer));
        settings.cache = saved_policy;
        if let Some(sha256) = &workload.population.provenance.sha256 {
            settings.source.pin(sha256);
        }
        settings.source.pin_classes(&workload.population.provenance.class_sha256);
    }
}
