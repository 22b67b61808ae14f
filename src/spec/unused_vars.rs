//! Finds the `vars` that no launched server's command uses.

use super::{launch::Vars, variants::Variant};
use crate::document::{KeyPath, Problem};

/// Refuses a var that has no effect. `shared_vars` are those of the spec without its variants' edits.
pub(super) fn check(shared_vars: &Vars, variants: &[Variant]) -> Vec<Problem> {
    let problem = |path: KeyPath, message: String, name: &str| {
        Problem::at_path(
            path,
            message,
            format!("write `{{{name}}}` in `target.launch`, which `--url` removes, or remove the var"),
        )
        .at_key()
    };
    let mut problems = Vec::new();
    for name in shared_vars.keys().filter(|name| !variants.iter().any(|variant| uses_var(variant, name))) {
        problems.push(problem(vec!["vars".into(), name.clone()], format!("nothing uses the var `{name}`"), name));
    }
    for variant in variants {
        let Some(variant_name) = &variant.name else { continue };
        for (name, value) in &variant.settings.vars {
            if shared_vars.get(name) != Some(value) && !uses_var(variant, name) {
                let message = format!("variant `{variant_name}` sets the var `{name}`, and does not use it");
                problems.push(problem(vec!["variants".into(), variant_name.clone()], message, name));
            }
        }
    }
    problems
}

/// Leaves each variant only the vars that it uses, so that the saved spec has no var without an effect.
pub(super) fn remove(variants: &mut [Variant]) {
    for settings in variants.iter_mut().map(|variant| &mut variant.settings) {
        let launch = settings.target.launch();
        settings.vars.retain(|name, _| launch.is_some_and(|launch| launch.uses(name)));
    }
}

fn uses_var(variant: &Variant, name: &str) -> bool {
    variant.settings.target.launch().is_some_and(|launch| launch.uses(name))
}
