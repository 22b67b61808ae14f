//! The connected target of each variant.
//!
//! Only one embedded engine or launched server is up at a time, so that each has the whole device, as it would have alone.

use super::{
    blocking_target::{BlockingTarget, TargetRuntime},
    launcher::Launcher,
    runtime::new_runtime,
};
use crate::{
    engine::{EngineFacts, Model},
    error::Result,
    interrupt::Interrupt,
    progress::Progress,
    spec::{TargetSpec, Variant},
    target::EmbeddedTarget,
};

pub(super) struct VariantTargets {
    targets: Vec<VariantTarget>,
    pub launcher: Launcher,
    interrupt: Interrupt,
}

struct VariantTarget {
    /// This is `None` while an embedded target is unloaded.
    active: Option<Box<dyn BlockingTarget>>,
    /// Only an embedded target has a model.
    model: Option<Model>,
    /// The facts of the engine's first load, with the highest cache use of any load.
    engine_facts: Option<EngineFacts>,
}

impl VariantTargets {
    pub fn new(launcher: Launcher, interrupt: &Interrupt) -> Self {
        Self { targets: Vec::new(), launcher, interrupt: interrupt.clone() }
    }

    /// Adds the target of the next variant.
    pub fn push(&mut self, target: Box<dyn BlockingTarget>, model: Option<Model>) {
        self.targets.push(VariantTarget { engine_facts: target.engine_facts(), active: Some(target), model });
    }

    /// Frees the device for a variant whose engine is about to be loaded, or whose server is about to be launched.
    pub fn make_room_for(&mut self, variant: &Variant) {
        let target = &variant.settings.target;
        if let TargetSpec::Embedded(_) = target {
            self.launcher.stop();
            self.unload_engines();
        } else if target.launch().is_some() {
            self.unload_engines();
        }
    }

    /// Makes sure that the server of the variant at `index` is up, if it is a launched one.
    pub fn launch(&mut self, index: usize, variant: &Variant, progress: &dyn Progress) -> Result<()> {
        if variant.settings.target.launch().is_none() {
            return Ok(());
        }
        self.make_room_for(variant);
        // A connection may be one to the server's earlier launch.
        self.targets[index].active.iter().for_each(|target| target.close_idle_connections());
        self.launcher.ensure_running(variant, progress).map_err(|error| variant.add_name_to_error(error))
    }

    fn unload_engines(&mut self) {
        for target in &mut self.targets {
            if target.model.is_some() {
                target.active = None;
            }
        }
    }

    /// Returns the target of the variant at `index`, after loading its engine and making the others let go of what
    /// they might share with it.
    pub fn activate(&mut self, index: usize, variant: &Variant) -> Result<&dyn BlockingTarget> {
        if self.targets[index].active.is_none() {
            self.make_room_for(variant);
            let model = self.targets[index].model.as_ref().expect("only an embedded target is ever unloaded");
            let embedded = EmbeddedTarget::load(model, &variant.settings, &())
                .map_err(|error| variant.add_name_to_error(error))?;
            let target = TargetRuntime::boxed(embedded, new_runtime(1)?, &variant.settings, &self.interrupt);
            self.targets[index].active = Some(target);
        }
        for (other_index, other) in self.targets.iter().enumerate() {
            if other_index != index
                && let Some(other) = &other.active
            {
                other.close_idle_connections();
            }
        }
        Ok(self.targets[index].active.as_deref().expect("the target has just been loaded"))
    }

    /// Notes the cache use of a loaded engine, which is lost when the engine is unloaded.
    pub fn update_engine_facts(&mut self, index: usize) {
        let target = &mut self.targets[index];
        let latest = target.active.as_ref().and_then(|active| active.engine_facts());
        if let (Some(facts), Some(latest)) = (&mut target.engine_facts, latest) {
            facts.cache_peak_bytes = facts.cache_peak_bytes.max(latest.cache_peak_bytes);
        }
    }

    pub fn engine_facts(&self, index: usize) -> Option<EngineFacts> {
        self.targets[index].engine_facts.clone()
    }
}
