//! Measures workloads on the engine and on a peer in alternation, and prints the median rates as a Markdown table.

use inferlab::engine::Engine;

use crate::{
    common::{BenchResult, median},
    peers::Peer,
    roofline::Roofline,
    workload::{TokenCost, Workload},
};

/// What one table measures.
pub struct SpeedTable<'a> {
    pub title: &'a str,
    pub engine: &'a Engine,
    pub workloads: &'a [Workload],
    pub peer: Option<&'a dyn Peer>,
    pub rounds: u32,
}

/// The measurements of one workload. The rates are in tokens per second, one for each round.
struct SpeedRow {
    workload: Workload,
    token_cost: TokenCost,
    inferlab_rates: Vec<f64>,
    peer_rates: Vec<f64>,
}

impl SpeedTable<'_> {
    pub fn measure_and_print(&self) -> BenchResult {
        let mut rows = Vec::new();
        for &workload in self.workloads {
            let token_cost = workload.measure_token_cost(self.engine)?;
            rows.push(SpeedRow { workload, token_cost, inferlab_rates: Vec::new(), peer_rates: Vec::new() });
        }

        let mut rooflines = Vec::new();
        for _ in 0..self.rounds {
            for row in &mut rows {
                row.inferlab_rates.push(row.workload.measure_rate(self.engine)?);
                if let Some(peer) = self.peer {
                    row.peer_rates.extend(peer.measure_rate(row.workload)?);
                }
            }
            rooflines.push(Roofline::measure(self.engine.device())?);
        }

        let roofline = median_roofline(&rooflines);
        self.print_heading(&roofline);
        for row in rows {
            row.print(&roofline);
        }
        Ok(())
    }

    fn print_heading(&self, roofline: &Roofline) {
        let device = self.engine.device();
        let gb_per_s = roofline.bytes_per_s / 1e9;
        let arithmetic = roofline.flops_per_s.map_or(String::new(), |rate| format!(", {:.0} GFLOP/s", rate / 1e9));
        println!("\n{} on {device}. Limits: {gb_per_s:.1} GB/s{arithmetic}\n", self.title);

        let peer = self.peer.map_or("Peer", Peer::name);
        let rounds = self.rounds;
        println!("| Tokens a second, median of {rounds} | inferlab | {peer} | Ratio | Of bandwidth | Of arithmetic |");
        println!("|---|---|---|---|---|---|");
    }
}

impl SpeedRow {
    fn print(self, roofline: &Roofline) {
        // The machine's speed drifts, so the ratio is taken within each round.
        let ratios = self.inferlab_rates.iter().zip(&self.peer_rates).map(|(rate, peer_rate)| rate / peer_rate);
        let has_peer = !self.peer_rates.is_empty();
        let ratio = has_peer.then(|| median(ratios));
        let rate = median(self.inferlab_rates);
        let peer_rate = has_peer.then(|| median(self.peer_rates));
        let share_of_bandwidth = self.token_cost.weight_bytes.map(|bytes| rate * bytes / roofline.bytes_per_s);
        let share_of_arithmetic = roofline.flops_per_s.map(|peak| rate * self.token_cost.flops / peak);

        let cells = [Some(rate), peer_rate, ratio, share_of_bandwidth, share_of_arithmetic].map(format_cell);
        println!("| {} | {} |", self.workload, cells.join(" | "));
    }
}

fn median_roofline(rooflines: &[Roofline]) -> Roofline {
    let flop_rates: Option<Vec<f64>> = rooflines.iter().map(|roofline| roofline.flops_per_s).collect();
    Roofline {
        bytes_per_s: median(rooflines.iter().map(|roofline| roofline.bytes_per_s)),
        flops_per_s: flop_rates.map(median),
    }
}

/// Formats a value with about three significant digits. A missing value gives an empty cell.
fn format_cell(value: Option<f64>) -> String {
    match value {
        None => String::new(),
        Some(value) if value >= 100.0 => format!("{value:.0}"),
        Some(value) if value >= 10.0 => format!("{value:.1}"),
        Some(value) => format!("{value:.2}"),
    }
}
