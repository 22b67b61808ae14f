//! The targets of a run's variants, checked and ready.
//!
//! Only one embedded engine is loaded at a time, so that each has the whole device, as it would have alone.

use super::{
    cache::{CacheController, CacheRole},
    lane::{self, BlockingTarget, runtime},
    prepare::{Workload, describe_request, describe_target},
};
use crate::{
    analysis::{TargetSummary, VariantSummary},
    engine::Model,
    error::Result,
    interrupt::Interrupt,
    machine,
    progress::Progress,
    random::RandomStream,
    spec::{Spec, TargetSpec, TokenizerChoice, Variant},
    target::{EmbeddedTarget, HttpTarget, TgiGrpcTarget},
};

/// More threads than this only pass work between themselves.
const MOST_THREADS: usize = 8;

pub(super) struct VariantTarget {
    /// With the values that its target decided.
    pub variant: Variant,
    pub keeper: CacheController,
    target: TargetSummary,
    /// An embedded target has a model, and a lane only while it is loaded.
    model: Option<Model>,
    lane: Option<Box<dyn BlockingTarget>>,
}

pub(super) struct VariantTargets {
    pub all: Vec<VariantTarget>,
    interrupt: Interrupt,
}

impl VariantTargets {
    /// Makes the population, and finds out whether every variant can take it.
    pub fn connect(
        spec: &Spec,
        role: CacheRole,
        interrupt: &Interrupt,
        progress: &dyn Progress,
    ) -> Result<(Self, Workload)> {
        let first = spec.settings();
        // With a tokenizer in hand, the input is checked before a server hears anything.
        let needs_server =
            first.tokenizer.is_none() && matches!(first.target, TargetSpec::Openai(_) | TargetSpec::Tgi(_));
        let (mut workload, mut model) = match needs_server {
            true => (None, None),
            false => Workload::offline(first, progress).map(|(workload, model)| (Some(workload), model))?,
        };
        let mut arms = Self { all: Vec::new(), interrupt: interrupt.clone() };
        for variant in &spec.variants {
            if variant.spec.target.endpoint().is_none() {
                arms.unload();
            }
            let arm = VariantTarget::connect(variant.clone(), &mut workload, model.take(), role, interrupt, progress);
            arms.all.push(arm.map_err(|error| variant.locate(error))?);
        }
        let workload = workload.expect("the first variant has made it");
        let policy =
            Some(arms.all[0].keeper.policy).filter(|&first| arms.all.iter().all(|arm| arm.keeper.policy == first));
        // A policy that was written into the saved spec would turn salting off.
        let policy = policy.filter(|_| first.cache.is_some() || !arms.all.iter().any(|arm| arm.keeper.salts()));
        for VariantTarget { variant: Variant { spec, .. }, .. } in &mut arms.all {
            spec.tokenizer = Some(TokenizerChoice::of(&workload.tokenizer));
            spec.cache = policy;
            workload.population.provenance.sha256.iter().for_each(|sha256| spec.source.pin(sha256));
        }
        Ok((arms, workload))
    }

    /// Gives each variant its salt. Variants on different servers get the same one, so their outputs can be compared.
    pub fn assign_salts(&mut self, run_salt: u64) {
        for index in 0..self.all.len() {
            let (earlier, own) = self.all.split_at_mut(index);
            let neighbours = earlier.iter().filter(|other| other.target.is_same_server(&own[0].target)).count();
            own[0].keeper.salt = RandomStream::new(run_salt, "variant", &[neighbours as u64]).next_u64();
        }
    }

    fn unload(&mut self) {
        self.all.iter_mut().filter(|arm| arm.model.is_some()).for_each(|arm| arm.lane = None);
    }

    /// The variant's lane, with its engine loaded, and the keeper of its cache.
    pub fn ready(&mut self, index: usize) -> Result<(&dyn BlockingTarget, &mut CacheController)> {
        if self.all[index].lane.is_none() {
            self.unload();
        }
        let others = self.all.iter().enumerate().filter(|(other, _)| *other != index);
        others.filter_map(|(_, arm)| arm.lane.as_ref()).for_each(|lane| lane.rest());
        let VariantTarget { variant, keeper, model, lane, .. } = &mut self.all[index];
        let loaded = match lane.take() {
            Some(loaded) => loaded,
            None => {
                let model = model.as_ref().expect("only an engine is ever unloaded");
                let target = EmbeddedTarget::load(model, &variant.spec, &()).map_err(|error| variant.locate(error))?;
                lane::new(target, runtime(1)?, &variant.spec, &self.interrupt)
            }
        };
        Ok((&**lane.insert(loaded), keeper))
    }
}

impl VariantTarget {
    fn connect(
        mut variant: Variant,
        workload: &mut Option<Workload>,
        mut model: Option<Model>,
        role: CacheRole,
        interrupt: &Interrupt,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (spec, mut device) = (&mut variant.spec, None);
        // The saved spec holds the grammar itself, so that it repeats the run whatever becomes of the file.
        spec.request.grammar.iter_mut().try_for_each(crate::spec::GrammarSource::embed)?;
        let entries = workload.as_ref().map_or(&[][..], |workload| &workload.population.entries);
        let lane = match spec.target.clone() {
            TargetSpec::Embedded(settings) => {
                let opened = model.take().map_or_else(|| Model::open(&settings, progress), Ok)?;
                let model = model.insert(opened);
                let target = EmbeddedTarget::start(model, spec, entries, progress)?;
                (spec.target, device) =
                    (TargetSpec::Embedded(target.engine.front.settings.clone()), Some(target.engine.device().into()));
                // The engine needs the cores, and stamps its own tokens.
                lane::new(target, runtime(1)?, spec, interrupt)
            }
            TargetSpec::TgiGrpc(endpoint) => {
                // The router waits for one call at a time, so more threads would only pass its replies around.
                let runtime = runtime(1)?;
                let mut target = runtime.block_on(TgiGrpcTarget::connect(spec, &endpoint, progress))?;
                let made = workload.as_ref().expect("only an HTTP target is contacted before it is made");
                target.admit(entries, &made.tokenizer)?;
                lane::new(target, runtime, spec, interrupt)
            }
            TargetSpec::Openai(endpoint) | TargetSpec::Tgi(endpoint) => {
                let runtime = runtime(machine::cores().min(MOST_THREADS))?;
                let mut target = runtime.block_on(HttpTarget::connect(spec, &endpoint, progress))?;
                let made = workload.take().map_or_else(|| Workload::for_served(spec, target.model(), progress), Ok)?;
                let made = workload.insert(made);
                target.admit(&made.population.entries, made.gallery.clone(), &made.tokenizer)?;
                if let TargetSpec::Openai(saved) | TargetSpec::Tgi(saved) = &mut spec.target {
                    *saved = target.settled(&endpoint);
                }
                lane::new(target, runtime, spec, interrupt)
            }
        };
        let workload = workload.as_ref().expect("only an HTTP target is contacted before it is made");
        let keeper = CacheController::new(spec, workload, &*lane, role, progress)?;
        let target = TargetSummary {
            loaded: lane.facts(),
            request: describe_request(&spec.request),
            ..describe_target(&spec.target, device)
        };
        lane.rest();
        Ok(Self { variant, keeper, target, model, lane: Some(lane) })
    }

    /// Notes what its engine says of itself. The first load's time stands, and the highest use of the cache.
    pub fn observe(&mut self) {
        if let Some((facts, now)) = self.target.loaded.as_mut().zip(self.lane.as_ref().and_then(|lane| lane.facts())) {
            facts.cache_peak_bytes = facts.cache_peak_bytes.max(now.cache_peak_bytes);
        }
    }

    pub fn summary(&self) -> VariantSummary {
        VariantSummary { name: self.variant.name.clone(), target: self.target.clone(), cache: self.keeper.summary() }
    }
}
