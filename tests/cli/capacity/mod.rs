//! Tests what a run says about capacity: the highest load, its cost, searches, ramps, and stopping at saturation.

mod cost;
mod highest_load;
mod loads;
mod searches;
mod timings;
