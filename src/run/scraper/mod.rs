//! Reads the target's metrics while a phase is sent, on a thread that the load never waits for.

mod phase_scraper;
mod source_reader;

pub(super) use self::phase_scraper::{PhaseScraper, ScrapePlan};
