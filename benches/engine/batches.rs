//! Measures decoding at every batch size, to find any at which the rate falls.

use inferlab::engine::Engine;

use crate::{
    common::{BenchResult, median},
    workload::seconds_of_full_step,
};

pub const MAX_BATCH: usize = 64;

/// Each round goes through all sizes. A size is compared only with its neighbour of the same round, as the speed of a
/// shared machine drifts.
pub fn measure_and_print(model: &str, engine: &Engine, rounds: u32) -> BenchResult {
    let mut rates_of_rounds = Vec::new();
    for _ in 0..rounds {
        let rates = (1..=MAX_BATCH).map(|batch| Ok(batch as f64 / seconds_of_full_step(engine, batch)?));
        rates_of_rounds.push(rates.collect::<BenchResult<Vec<f64>>>()?);
    }
    println!("\n{model} on {}\n", engine.device());
    println!("| Requests | Tokens a second, median of {rounds} | Over one request fewer |\n|---|---|---|");
    for index in 0..MAX_BATCH {
        let rate = median(rates_of_rounds.iter().map(|rates| rates[index]));
        let ratio = median(rates_of_rounds.iter().map(|rates| rates[index] / rates[index.saturating_sub(1)]));
        println!("| {} | {rate:.1} | {ratio:.2} |", index + 1);
    }
    Ok(())
}
