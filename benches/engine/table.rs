//! Interleaves the runs, and prints their medians.

use inferlab::engine::Engine;

use crate::{
    common::{Fallible, median},
    limits::Limits,
    peers::Peer,
    work::Work,
};

pub struct Table {
    pub rounds: u32,
}

impl Table {
    pub fn print(&self, title: &str, engine: &Engine, works: &[Work], peer: Option<Peer>) -> Fallible {
        let demands = works.iter().map(|work| work.demands(engine)).collect::<Fallible<Vec<_>>>()?;
        let (mut ours, mut theirs, mut limits) =
            (vec![Vec::new(); works.len()], vec![Vec::new(); works.len()], Vec::new());
        for _ in 0..self.rounds {
            for (index, &work) in works.iter().enumerate() {
                ours[index].push(work.rate(engine)?);
                theirs[index].extend(peer.as_ref().map_or(Ok(None), |peer| (peer.rate)(work))?);
            }
            limits.push(Limits::measure(engine.device())?);
        }
        let bandwidth = median(limits.iter().map(|limits| limits.bytes_per_s));
        let arithmetic = limits.iter().map(|limits| limits.flops_per_s).collect::<Option<Vec<_>>>().map(median);
        let of_arithmetic = arithmetic.map_or(String::new(), |rate| format!(", {:.0} GFLOP/s", rate / 1e9));
        println!("\n{title} on {}. Limits: {:.1} GB/s{of_arithmetic}\n", engine.device(), bandwidth / 1e9);
        let name = peer.as_ref().map_or("Peer", |peer| &peer.name);
        println!(
            "| Tokens a second, median of {} | inferlab | {name} | Ratio | Of bandwidth | Of arithmetic |",
            self.rounds
        );
        println!("|---|---|---|---|---|---|");
        for (((work, ours), theirs), [bytes, flops]) in works.iter().zip(ours).zip(theirs).zip(demands) {
            let (own, peer) = (median(ours), (!theirs.is_empty()).then(|| median(theirs)));
            let shares = [
                bytes.map(|bytes| own * bytes / bandwidth),
                flops.zip(arithmetic).map(|(flops, rate)| own * flops / rate),
            ];
            let cells = [Some(own), peer, peer.map(|peer| own / peer), shares[0], shares[1]];
            let cell =
                |value: f64| format!("{value:.*}", [2, 1, 0][usize::from(value >= 10.0) + usize::from(value >= 100.0)]);
            println!("| {work} | {} |", cells.map(|value| value.map_or(String::new(), cell)).join(" | "));
        }
        Ok(())
    }
}
