// This kernel gives each choice its routed row, and cuts each expert's rows into tiles. It has a workgroup for each
// expert, whose threads each take a stretch of the choices. `routes.rs` describes the buffers.

const TILE_ROWS = {{ tile_rows }}u;

// Each thread counts its choices of an earlier expert, and those of this expert.
var<workgroup> counts: array<vec2<u32>, THREADS>;

{{ begin_main() }}
    let expert = workgroup_id.x;
    let choice_count = step_data.tokens * {{ routing.per_token }}u;
    let stretch = (choice_count + THREADS - 1u) / THREADS;
    let first_choice = thread * stretch;
    let end_choice = min(first_choice + stretch, choice_count);

    var count = vec2(0u);
    for (var choice = first_choice; choice < end_choice; choice++) {
        count += vec2(u32(chosen_experts[choice] < expert), u32(chosen_experts[choice] == expert));
    }
    counts[thread] = count;
    workgroupBarrier();

    var total = vec2(0u);
    var rows_of_earlier_threads = 0u;
    for (var other = 0u; other < THREADS; other++) {
        total += counts[other];
        rows_of_earlier_threads += select(0u, counts[other].y, other < thread);
    }
    let first_row = total.x;
    let end_row = first_row + total.y;

    var row = first_row + rows_of_earlier_threads;
    for (var choice = first_choice; choice < end_choice; choice++) {
        if chosen_experts[choice] == expert {
            choice_rows[choice] = row;
            row++;
        }
    }

    // The order of the tiles in the list has no effect on any result.
    for (var start = first_row + thread * TILE_ROWS; start < end_row; start += THREADS * TILE_ROWS) {
        let offset = 1u + 3u * atomicAdd(&tiles[0], 1u);
        atomicStore(&tiles[offset], expert);
        atomicStore(&tiles[offset + 1u], start);
        atomicStore(&tiles[offset + 2u], min(start + TILE_ROWS, end_row));
    }
}
