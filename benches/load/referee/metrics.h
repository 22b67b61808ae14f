// The page at /metrics. It has vLLM's names, and about the size of vLLM's page for one engine.
#include <stdio.h>

#define MAX_METRICS_BYTES (128 << 10)
#define METRICS_LABELS "engine=\"0\",model_name=\"referee\""
#define HISTOGRAM_COUNT 24
#define BUCKET_COUNT 26

// Returns the page. The histograms only give it its size, so they are written once.
static const char *format_metrics(long running, long finished) {
    static char page[MAX_METRICS_BYTES];
    static char *histograms_end;
    if (!histograms_end) {
        char *end = page;
        for (int histogram = 0; histogram < HISTOGRAM_COUNT; histogram++) {
            char name[64];
            sprintf(name, "vllm:request_phase_%d_time_seconds", histogram);
            end += sprintf(end, "# HELP %s Histogram of the time in one phase.\n# TYPE %s histogram\n", name, name);
            for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
                end += sprintf(end, "%s_bucket{" METRICS_LABELS ",le=\"%d.0\"} 0.0\n", name, 1 << bucket);
            }
            end += sprintf(end, "%s_count{" METRICS_LABELS "} 0.0\n%s_sum{" METRICS_LABELS "} 0.0\n", name, name);
        }
        histograms_end = end;
    }
    sprintf(histograms_end,
            "vllm:num_requests_running{" METRICS_LABELS "} %ld.0\n"
            "vllm:num_requests_waiting{" METRICS_LABELS "} 0.0\n"
            "vllm:kv_cache_usage_perc{" METRICS_LABELS "} 0.5\n"
            "vllm:num_preemptions_total{" METRICS_LABELS "} 0.0\n"
            "vllm:request_success_total{" METRICS_LABELS ",finished_reason=\"length\"} %ld.0\n",
            running, finished);
    return page;
}
