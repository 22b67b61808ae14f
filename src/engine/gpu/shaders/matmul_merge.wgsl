// This kernel adds up the sums of a matmul that was split along its depth, with a thread for each token and panel.

const SPLITS = {{ depth_splits }}u;

{{ begin_main() }}
    let tile = read_row_tile(workgroup_id.y, 1u);
    let panel = workgroup_id.x * THREADS + thread;
    if tile.first_row >= tile.end_row || panel >= PANELS {
        return;
    }
    let start = 2u * (tile.first_row * PANELS + panel) * SPLITS;
    var sum0 = vec4(0.0);
    var sum1 = vec4(0.0);
    for (var split = 0u; split < SPLITS; split++) {
        sum0 += split_sums[start + 2u * split];
        sum1 += split_sums[start + 2u * split + 1u];
    }
    store_panel(tile, tile.first_row, panel, sum0, sum1);
}
