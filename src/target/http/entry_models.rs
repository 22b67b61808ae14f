//! Checks the models that entries name against those that a server lists.

use std::collections::HashSet;

use super::{replica::Replica, server::HttpServer};
use crate::{
    error::{Error, Result},
    text::{escape_for_terminal, excerpt},
    workload::Entry,
};

/// A message shows at most this many characters of a model's name, or of a list of them.
const MAX_SHOWN_CHARACTERS: usize = 200;

impl HttpServer {
    /// Refuses a model that a replica would not answer with, and notes what the others mean for the requests.
    pub fn accept_entry_models(&mut self, entries: &[Entry]) -> Result<()> {
        let mut seen = HashSet::new();
        for entry in entries {
            let Some(model) = entry.details.model.as_deref().filter(|model| seen.insert(*model)) else { continue };
            for replica in &mut self.replicas {
                check_served(replica, model).map_err(|error| error.at(escape_for_terminal(&entry.label())))?;
                let info = &mut replica.info;
                info.takes_temperature &=
                    info.dialect.is_none_or(|dialect| dialect.profile().temperature.includes(model));
            }
        }
        self.has_entry_models = !seen.is_empty();
        Ok(())
    }
}

/// Many servers answer an unlisted name with another model, whose figures would then carry the wrong name.
fn check_served(replica: &Replica, model: &str) -> Result<()> {
    let fix =
        "name a listed model; for a log, keep one model's rows with `source.filter`, or remove `source.columns.model`";
    let served = match replica.control.address.azure_deployment() {
        Some(deployment) if deployment == model => return Ok(()),
        Some(deployment) => vec![deployment],
        None if replica.info.listings.contains(model) => return Ok(()),
        None => replica.info.listings.names(),
    };
    // A server that lists nothing may still serve any model.
    if served.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "{} does not list the model `{}`, only {}",
        replica.label,
        excerpt(model, MAX_SHOWN_CHARACTERS),
        excerpt(&served.join(", "), MAX_SHOWN_CHARACTERS)
    );
    Err(Error::input(escape_for_terminal(&cause)).fix(fix))
}
