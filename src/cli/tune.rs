//! `inferlab tune`, which checks and times the GPU kernels, and prints what it found.

use inferlab::engine::{CheckResult, ChosenKernel, DeviceInfo, DeviceLimits, MeasuredSpeed, TuneReport};
use serde_json::json;

use super::{
    engine_flags::adapter_setting,
    exit::{CommandResult, Exit},
    output::{print_stdout, sanitize},
    progress::StderrProgress,
};

const GIGA: f64 = 1e9;

/// Check the engine's kernels on a GPU, time them, and save the fastest for that GPU and its driver.
#[derive(clap::Args)]
pub struct TuneArgs {
    /// wgpu, auto, economical, or a row of `inferlab adapters`. `wgpu` takes a software driver if there is no GPU.
    #[arg(long, value_name = "CHOICE", default_value = "wgpu")]
    adapter: String,
    /// Only check the kernels against the CPU executor. The exit code is 3 if one fails.
    #[arg(long)]
    check: bool,
    /// Print JSON instead of tables.
    #[arg(long)]
    json: bool,
}

pub fn execute(args: &TuneArgs) -> CommandResult {
    let run = if args.check { inferlab::engine::check_kernels } else { inferlab::engine::tune };
    let report = run(&adapter_setting(&args.adapter), &StderrProgress)?;
    if args.json {
        print_stdout(&format!("{:#}\n", json!(report)))?;
    } else {
        print_stdout(&sanitize(&format_report(&report)))?;
    }
    Ok(if report.is_ok() { Exit::Passed } else { Exit::CouldNotRun })
}

/// The tables are Markdown, so that they can be pasted into a bug report.
fn format_report(report: &TuneReport) -> String {
    let DeviceInfo { name, backend, driver, .. } = &report.adapter;
    let system = format!("{} {}", std::env::consts::OS, std::env::consts::ARCH);
    let mut sections =
        vec![format!("inferlab {} on {system}: {name} ({backend}, {driver})\n", env!("CARGO_PKG_VERSION"))];
    sections.push(format_checks(&report.checks));
    sections.extend(report.limits.as_ref().map(format_limits));
    if !report.kernels.is_empty() {
        sections.push(format_kernels(&report.kernels));
    }
    if !report.end_to_end.is_empty() {
        sections.push(format_speeds(&report.end_to_end));
    }
    sections
        .extend(report.saved.iter().map(|saved| format!("Tuning {} is saved in {}\n", saved.id, saved.path.display())));
    sections.join("\n")
}

fn format_checks(checks: &[CheckResult]) -> String {
    let failed: Vec<&CheckResult> = checks.iter().filter(|check| !check.ok).collect();
    let summary =
        format!("{} of {} checks against the CPU executor passed.\n", checks.len() - failed.len(), checks.len());
    if failed.is_empty() {
        return summary;
    }
    let rows = failed.iter().map(|check| {
        let failure = check.failure.as_deref().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
        let error = check.max_error.map_or(failure, |error| format!("{error:.1e}"));
        [check.name.clone(), format!("{:.1e}", check.tolerance), error]
    });
    format!(
        "{summary}A tuning leaves out the kernels that failed. A model that still needs one is refused.\n\n{}",
        format_table(["Failed check", "Tolerance", "Error"], rows)
    )
}

fn format_limits(limits: &DeviceLimits) -> String {
    let rows = [
        ("Memory, GB/s", Some(limits.bytes_per_s)),
        ("f32, GFLOP/s", Some(limits.f32_flops_per_s)),
        ("f16, GFLOP/s", limits.f16_flops_per_s),
        ("8-bit integers, GOP/s", Some(limits.int8_ops_per_s)),
        ("Matrix units, GFLOP/s", limits.matrix_flops_per_s),
    ];
    let format_row = |(name, rate): (&str, Option<f64>)| {
        [name.into(), rate.map_or("not available".into(), |rate| format!("{:.1}", rate / GIGA))]
    };
    format_table(["Limit", "Measured"], rows.map(format_row))
}

/// Neighbouring batch sizes that have the same kernel share a row, whose figures are those of the largest.
fn format_kernels(kernels: &[ChosenKernel]) -> String {
    let rows = kernels.chunk_by(|left, right| left.op == right.op && left.kernel == right.kernel).map(|same| {
        let last = &same[same.len() - 1];
        let tokens =
            if same.len() > 1 { format!("{} to {}", same[0].tokens, last.tokens) } else { last.tokens.to_string() };
        let speedup = last.default_seconds.map(|seconds| format!("{:.2}", seconds / last.seconds));
        [
            last.op.clone(),
            tokens,
            last.kernel.clone(),
            format!("{:.0}", last.seconds * 1e6),
            speedup.unwrap_or_default(),
        ]
    });
    format_table(["Op", "Tokens", "Fastest kernel", "µs", "Over the default"], rows)
}

fn format_speeds(speeds: &[MeasuredSpeed]) -> String {
    let percent = |share: f64| format!("{:.0}%", 100.0 * share);
    let rows = speeds.iter().map(|speed| {
        [
            format!("{}, {} of {}", speed.weights, speed.phase, speed.tokens),
            format!("{:.1}", speed.tokens_per_s),
            percent(speed.share_of_bandwidth),
            percent(speed.share_of_arithmetic),
        ]
    });
    format_table([&speeds[0].model, "Tokens a second", "Of bandwidth", "Of arithmetic"], rows)
}

fn format_table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut lines: Vec<[String; N]> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let format_line = |line: &[String; N]| {
        let cells: Vec<String> = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    lines.iter().map(format_line).collect()
}
