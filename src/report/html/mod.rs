//! Renders `report.html`, one self-contained page.
//!
//! The template `page.html` holds the verdict and the tables as markup. The scripts in this folder draw the charts in
//! the browser, from JSON that `chart_data` embeds in the page.

mod case_data;
mod chart_data;
mod dimensions;
mod document;
mod shared;
mod size_limit;

pub(super) use self::{
    document::render,
    shared::{PLOT_SCRIPT, STYLE, embeddable_json, escape_control_characters, fill_template},
};
