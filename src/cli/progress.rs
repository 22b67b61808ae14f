//! Progress on stderr: bars on a terminal, and plain lines otherwise.

use std::{
    io::{self, IsTerminal},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use inferlab::{Progress, Task, Unit};

use super::output::note;

/// Often enough that a CI job is not taken for dead.
const LINE_EVERY: Duration = Duration::from_secs(5);

pub struct Stderr;

impl Progress for Stderr {
    fn notice(&self, text: &str) {
        note(text);
    }

    fn warning(&self, text: &str) {
        note(&format!("warning: {text}"));
    }

    fn start(&self, label: &str, total: Option<u64>, unit: Unit) -> Box<dyn Task> {
        if !io::stderr().is_terminal() || std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
            let now = Instant::now();
            return Box::new(LineProgress {
                label: label.into(),
                total,
                unit,
                done: AtomicU64::new(0),
                started: now,
                printed: Mutex::new(now),
            });
        }
        let template = match (total, unit) {
            (Some(_), Unit::Bytes) => "{msg:34!} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}",
            (None, Unit::Bytes) => "{msg:34!} {spinner} {bytes} {bytes_per_sec}",
            (Some(_), _) => "{msg:34!} {wide_bar} {pos}/{len} {elapsed}",
            (None, _) => "{msg:34!} {spinner} {pos} {elapsed}",
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = total
            .map_or_else(ProgressBar::no_length, ProgressBar::new)
            .with_style(style)
            .with_message(label.to_owned());
        bar.enable_steady_tick(Duration::from_millis(250));
        Box::new(Bar(bar))
    }
}

struct Bar(ProgressBar);

impl Task for Bar {
    fn advance(&self, amount: u64) {
        self.0.inc(amount);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

struct LineProgress {
    label: String,
    total: Option<u64>,
    unit: Unit,
    done: AtomicU64,
    started: Instant,
    printed: Mutex<Instant>,
}

impl LineProgress {
    fn print(&self) {
        let amount =
            |count: u64| if self.unit == Unit::Bytes { HumanBytes(count).to_string() } else { count.to_string() };
        let total = self.total.map_or(String::new(), |total| format!(" of {}", amount(total)));
        note(&format!(
            "{}: {}{total} in {:.1} s",
            self.label,
            amount(self.done.load(Relaxed)),
            self.started.elapsed().as_secs_f64()
        ));
    }
}

impl Task for LineProgress {
    fn advance(&self, amount: u64) {
        let done = self.done.fetch_add(amount, Relaxed) + amount;
        let mut printed = self.printed.lock().unwrap_or_else(PoisonError::into_inner);
        if printed.elapsed() >= LINE_EVERY && self.total != Some(done) {
            *printed = Instant::now();
            self.print();
        }
    }
}

impl Drop for LineProgress {
    fn drop(&mut self) {
        self.print();
    }
}
