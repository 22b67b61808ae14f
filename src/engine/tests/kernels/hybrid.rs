//! Tests the kernels of linear attention, partial RoPE and the attention gate, in steps with both pages and slots.

use super::{
    backends::{TestBackend, cpu_backends, gpu_backends},
    comparison::compare,
};
use crate::engine::{
    config::Precision,
    program::{DeltaHeads, Heads, PageCopy, SnapshotPoint, StateSlots, Step, ValueHeadOrder},
    synthetic::{HybridShape, MIN_PAGES, PageLayout, hybrid_program},
};

/// The spans start from the zero state, from their own slots and from snapshots. Some are shorter than the taps.
fn steps() -> [Step; 3] {
    let layout = PageLayout { requests: 3, pages: MIN_PAGES };
    let slots = |from, to| StateSlots { from, to, snapshots: Vec::new() };

    let mut first = layout.step(&[(0, 0..35), (1, 0..1)]);
    let snapshots = vec![SnapshotPoint { row: 1, slot: 4 }, SnapshotPoint { row: 20, slot: 5 }];
    first.spans[0].slots = StateSlots { snapshots, ..slots(0, 1) };
    first.spans[1].slots = slots(0, 2);

    // Request 2 goes on from request 0's second snapshot, and from a copy of its first page.
    let mut second = layout.step(&[(0, 35..36), (2, 21..23), (1, 1..4)]);
    second.page_copies.push(PageCopy { from: 7, to: 5 });
    second.spans[0].slots = slots(1, 1);
    second.spans[1].slots = StateSlots { snapshots: vec![SnapshotPoint { row: 2, slot: 6 }], ..slots(5, 3) };
    second.spans[2].slots = slots(2, 2);

    let mut third = layout.step(&[(2, 23..24), (0, 2..3), (1, 4..5)]);
    third.spans[0].slots = slots(6, 3);
    third.spans[1].slots = slots(4, 1);
    third.spans[2].slots = slots(2, 2);
    [first, second, third]
}

fn check_unaligned_sizes(backends: &[TestBackend]) {
    use ValueHeadOrder::{Grouped, Tiled};

    for (delta_heads, taps, precision) in [
        (DeltaHeads { key_count: 1, value_count: 1, key_size: 4, value_size: 4, order: Grouped }, 2, Precision::Fp32),
        (DeltaHeads { key_count: 2, value_count: 6, key_size: 12, value_size: 84, order: Grouped }, 5, Precision::Fp32),
        (DeltaHeads { key_count: 3, value_count: 9, key_size: 20, value_size: 12, order: Tiled }, 4, Precision::Fp16),
    ] {
        let shape = HybridShape { attention_heads: Heads { query: 3, kv: 1, size: 28 }, delta_heads, taps };
        compare(backends, hybrid_program(shape), precision, &steps());
    }
}

/// The heads are as large as those of every Qwen3.5, and are grouped as in the 27B model, which has more of them.
fn check_real_head_sizes(backends: &[TestBackend]) {
    let order = ValueHeadOrder::Grouped;
    let shape = HybridShape {
        attention_heads: Heads { query: 6, kv: 1, size: 256 },
        delta_heads: DeltaHeads { key_count: 2, value_count: 6, key_size: 128, value_size: 128, order },
        taps: 4,
    };
    compare(backends, hybrid_program(shape), Precision::Fp32, &steps());
}

#[test]
fn cpu_hybrid_kernels_match_the_reference_at_unaligned_and_real_sizes() {
    check_unaligned_sizes(&cpu_backends());
    check_real_head_sizes(&cpu_backends());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_hybrid_kernels_match_the_reference_at_unaligned_and_real_sizes() {
    check_unaligned_sizes(&gpu_backends());
    // The test of the random Qwen3.5 has these sizes under the software tuning.
    check_real_head_sizes(&gpu_backends()[..1]);
}
