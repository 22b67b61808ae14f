//! Shows the library's progress on stderr: as bars on a terminal, and as plain lines otherwise.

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

use super::output::{has_printed_to_stderr, print_stderr};

/// The time between plain progress lines. It is short enough that a CI system does not take the job for hung.
const LINE_INTERVAL: Duration = Duration::from_secs(5);
const BAR_REDRAW_INTERVAL: Duration = Duration::from_millis(250);

/// The command line's implementation of [`Progress`].
pub struct StderrProgress;

impl Progress for StderrProgress {
    fn notice(&self, text: &str) {
        print_stderr(text);
    }

    fn warning(&self, text: &str) {
        print_stderr(&format!("warning: {text}"));
    }

    fn start(&self, label: &str, total: Option<u64>, unit: Unit) -> Box<dyn Task> {
        if can_draw_bars() {
            Box::new(BarProgress::new(label, total, unit))
        } else {
            Box::new(LineProgress::new(label, total, unit))
        }
    }
}

fn can_draw_bars() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// A task that is drawn as a bar, or as a spinner if its total is unknown, and is erased when it ends.
struct BarProgress {
    bar: ProgressBar,
}

impl BarProgress {
    fn new(label: &str, total: Option<u64>, unit: Unit) -> Self {
        let template = match (total, unit) {
            (Some(_), Unit::Bytes) => "{prefix:34!} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}",
            (None, Unit::Bytes) => "{prefix:34!} {spinner} {bytes} {bytes_per_sec}",
            (Some(_), _) => "{prefix} {bar:12} {pos}/{len} {elapsed} {wide_msg}",
            (None, _) => "{prefix} {spinner} {pos} {elapsed} {wide_msg}",
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");

        let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_prefix(label.to_owned());
        bar.enable_steady_tick(BAR_REDRAW_INTERVAL);
        Self { bar }
    }
}

impl Task for BarProgress {
    fn advance(&self, amount: u64) {
        self.bar.inc(amount);
    }

    fn set_status(&self, text: &str) {
        self.bar.set_message(text.to_owned());
    }
}

impl Drop for BarProgress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// A task that prints a line at intervals, and once more when it ends.
struct LineProgress {
    label: String,
    total: Option<u64>,
    unit: Unit,
    done: AtomicU64,
    started: Instant,
    last_printed: Mutex<Instant>,
    status: Mutex<String>,
}

impl LineProgress {
    fn new(label: &str, total: Option<u64>, unit: Unit) -> Self {
        let now = Instant::now();
        Self {
            label: label.into(),
            total,
            unit,
            done: AtomicU64::new(0),
            started: now,
            last_printed: Mutex::new(now),
            status: Mutex::default(),
        }
    }

    fn print_line(&self) {
        let done = self.format_amount(self.done.load(Relaxed));
        let of_total = match self.total {
            Some(total) => format!(" of {}", self.format_amount(total)),
            None => String::new(),
        };
        let seconds = self.started.elapsed().as_secs_f64();
        let status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
        let separator = if status.is_empty() { "" } else { "; " };
        print_stderr(&format!("{}: {done}{of_total} in {seconds:.1} s{separator}{status}", self.label));
    }

    fn format_amount(&self, amount: u64) -> String {
        if self.unit == Unit::Bytes { HumanBytes(amount).to_string() } else { amount.to_string() }
    }
}

impl Task for LineProgress {
    fn advance(&self, amount: u64) {
        let done = self.done.fetch_add(amount, Relaxed) + amount;
        // A complete task prints its line when it is dropped.
        let is_complete = self.total == Some(done);
        let mut last_printed = self.last_printed.lock().unwrap_or_else(PoisonError::into_inner);
        if last_printed.elapsed() >= LINE_INTERVAL && !is_complete {
            *last_printed = Instant::now();
            self.print_line();
        }
    }

    fn set_status(&self, text: &str) {
        *self.status.lock().unwrap_or_else(PoisonError::into_inner) = text.into();
    }
}

impl Drop for LineProgress {
    fn drop(&mut self) {
        // Quick work at start-up gets no line, so that a run's first line is the one that names its route.
        let is_quick_start_up = !has_printed_to_stderr() && self.started.elapsed() < LINE_INTERVAL;
        if self.unit == Unit::Bytes || !is_quick_start_up {
            self.print_line();
        }
    }
}
