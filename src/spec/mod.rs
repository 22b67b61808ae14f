//! Defines the spec's types and checks their meaning.
//!
//! `document` parses a file and validates it against the schema that is generated from these types, so their doc
//! comments are published. Nothing here touches the network or a model.

mod answer_column;
mod api;
mod batches;
mod cache;
mod cancel;
mod catalog;
mod checks;
mod class_checks;
mod class_request;
mod class_settings;
mod classes;
mod columns;
mod cost;
mod cost_gates;
mod dataset;
mod dataset_format;
mod endpoint;
mod flags;
mod gate;
mod grammar;
mod images;
mod launch;
mod launch_checks;
mod length;
mod load;
mod load_checks;
mod metrics;
mod model_choice;
mod output_checks;
mod pace;
mod prompt;
mod repeats;
mod replay;
mod request;
mod reserved_fields;
mod response_format;
mod saved;
mod search;
mod search_gates;
mod selector;
mod selector_checks;
mod settings;
mod slo;
mod source;
mod spec_file;
mod sweep;
mod target;
#[cfg(test)]
mod tests;
mod think_time;
mod time_unit;
mod timeouts;
mod tokenizer;
mod trace;
mod unused_vars;
mod values;
mod variant_edits;
mod variants;
mod version;

#[cfg(test)]
pub(crate) use self::cancel::Cancel;
pub(crate) use self::{
    answer_column::AnswerColumn,
    api::{Api, ReplyKind},
    cache::CachePolicy,
    catalog::{CatalogEntry, CatalogFile, Selection},
    classes::{ClassSlos, ReplayedClass, TrafficClass},
    columns::{Columns, FilterValue},
    cost::Cost,
    dataset::Dataset,
    dataset_format::DatasetFormat,
    endpoint::{Endpoint, Routing},
    gate::{Comparability, Gate, GateContext},
    images::Images,
    launch::LaunchCommand,
    length::{Length, LengthBounds, PrefixShare},
    load::{Case, Load},
    metrics::MetricsChoice,
    model_choice::{ModelChoice, WeightedModel},
    output_checks::length_forcing_field,
    pace::{Arrival, Pace, Ramp, Rate},
    prompt::PromptKind,
    repeats::RepeatRange,
    replay::{Replay, TooLong},
    request::RequestSettings,
    reserved_fields::RESERVED_BODY_FIELDS,
    saved::saved_yaml,
    search::{Search, SearchBy},
    selector::{SelectableValues, Selector},
    settings::Settings,
    slo::Slo,
    source::{CorpusFile, Random, Shape, Source},
    sweep::Sweep,
    target::TargetSpec,
    think_time::ThinkTime,
    time_unit::TimeUnit,
    timeouts::Timeouts,
    tokenizer::{TokenizerChoice, TokenizerSource},
    trace::TraceSettings,
    values::{HumanDuration, Percent},
    variants::Variant,
};
pub use self::{flags::SpecFlags, spec_file::Spec};
