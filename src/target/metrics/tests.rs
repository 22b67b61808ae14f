//! Tests the reading of each server's page, and the growth of counters from page to page.

use std::collections::BTreeMap;

use super::{CounterGrowth, kinds_on_page, page::Reading};
use crate::analysis::{Counter, Gauge, SourceKind};

fn read(page: &str) -> Reading {
    Reading::from_page(page, kinds_on_page(page)[0]).unwrap()
}

/// Returns the growth of the counters over these pages.
fn growth(pages: &[&str]) -> BTreeMap<Counter, f64> {
    let mut counters = CounterGrowth::default();
    let readings = pages.iter().map(|page| Reading::from_page(page, SourceKind::Server).unwrap());
    Vec::from_iter(readings.map(|reading| counters.add(&reading))).pop().unwrap()
}

fn preemptions(first_engine: &str, second_engine: &str) -> String {
    format!(
        "vllm:num_preemptions_total{{engine=\"0\"}} {first_engine}\nvllm:num_preemptions_total{{engine=\"1\"}} {second_engine}"
    )
}

#[test]
fn the_queues_of_several_engines_are_summed_and_their_usage_is_not() {
    let reading = read(
        r#"vllm:num_requests_waiting{engine="0"} 3.0
           vllm:num_requests_waiting{engine="1"} 4.0
           vllm:num_requests_waiting_by_reason{engine="1",reason="capacity"} 4.0
           vllm:gpu_cache_usage_perc{engine="0"} 0.1
           vllm:kv_cache_usage_perc{engine="0"} 0.5
           vllm:kv_cache_usage_perc{engine="1"} 1.0"#,
    );
    let expected = [(Gauge::QueueDepth, 7.0), (Gauge::KvCacheUsage, 0.75), (Gauge::FullestKvCacheUsage, 1.0)];
    assert_eq!(reading.gauges, expected.into());
}

#[test]
fn what_sglang_repeats_for_ranks_and_priorities_counts_once() {
    let reading = read(
        r#"sglang:num_queue_reqs{dp_rank="0",tp_rank="0",priority=""} 5
           sglang:num_queue_reqs{dp_rank="0",tp_rank="0",priority="1"} 5
           sglang:num_queue_reqs{tp_rank="1",dp_rank="0",priority=""} 5
           sglang:num_queue_reqs{dp_rank="1",tp_rank="2",priority=""} 2"#,
    );
    assert_eq!(reading.gauges[&Gauge::QueueDepth], 7.0);
}

#[test]
fn each_server_has_a_queue_and_running_requests() {
    for page in [
        "llamacpp:requests_deferred 2\nllamacpp:requests_processing 4",
        "tgi_queue_size 2\ntgi_batch_current_size 4",
        "trtllm_num_requests_waiting 2\ntrtllm_num_requests_running 4",
        "sglang_num_queue_reqs 2\nsglang_num_running_reqs 4",
        "tgi_queue_size 9\nvllm:num_requests_waiting 2\nvllm:num_requests_running 4",
    ] {
        assert_eq!(read(page).gauges, [(Gauge::QueueDepth, 2.0), (Gauge::Running, 4.0)].into(), "{page}");
    }
    assert_eq!(kinds_on_page("process_cpu_seconds_total 3\n<html>"), []);
}

#[test]
fn a_gpu_counts_once_however_many_instances_it_has() {
    let reading = read(
        r#"DCGM_FI_DEV_POWER_USAGE{gpu="0",UUID="a",GPU_I_ID="1"} 300
           DCGM_FI_DEV_POWER_USAGE{gpu="0",UUID="a",GPU_I_ID="2"} 300
           DCGM_FI_DEV_POWER_USAGE{gpu="1",UUID="b"} 100"#,
    );
    assert_eq!(reading.gauges[&Gauge::PowerW], 400.0);
}

#[test]
fn an_engine_without_a_value_leaves_the_sum_unknown() {
    for value in ["NaN", "+Inf", "-1"] {
        let page = format!("tgi_queue_size{{a=\"0\"}} 3\ntgi_queue_size{{a=\"1\"}} {value}");
        assert_eq!(read(&page).gauges, [].into(), "{value}");
    }
    assert!(Reading::from_page("tgi_queue_size 3\ntgi_queue_size{a=\"", SourceKind::Server).is_err());
    assert_eq!(growth(&[&preemptions("1", "1"), &preemptions("5", "NaN")]), [].into());
    assert_eq!(growth(&[&preemptions("1", "NaN"), &preemptions("5", "900")]), [].into());
}

#[test]
fn an_engine_that_restarts_counts_from_zero_and_the_others_go_on() {
    let pages = [&*preemptions("100", "500"), &preemptions("110", "510"), &preemptions("3", "520")];
    assert_eq!(growth(&pages)[&Counter::Preemptions], 33.0);
}

#[test]
fn a_counter_that_appears_later_started_at_zero() {
    assert_eq!(growth(&["", "tgi_request_success 4"])[&Counter::Requests], 4.0);
}

#[test]
fn an_address_that_alternates_between_servers_has_no_counters() {
    let pages =
        ["tgi_request_success 900", "tgi_request_success 40", "tgi_request_success 910", "tgi_request_success 50"];
    assert_eq!(growth(&pages), [].into());
}
