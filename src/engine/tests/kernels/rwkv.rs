//! Tests the kernels of every RWKV version with the state slots.

use super::{
    backends::{TestBackend, cpu_backends, gpu_backends},
    comparison::compare,
};
use crate::engine::{
    architectures::rwkv::Version,
    config::Precision,
    synthetic::{RecurrentSpan, recurrent_step, rwkv_program},
};

/// The spans start from the zero state, from their own slots and from snapshots.
fn check_unaligned_heads(backends: &[TestBackend]) {
    let steps = [
        recurrent_step(&[
            RecurrentSpan { from: 0, to: 1, tokens: 19, snapshot: Some(4) },
            RecurrentSpan { from: 0, to: 2, tokens: 1, snapshot: None },
        ]),
        recurrent_step(&[
            RecurrentSpan { from: 1, to: 1, tokens: 1, snapshot: None },
            RecurrentSpan { from: 4, to: 3, tokens: 2, snapshot: Some(5) },
            RecurrentSpan { from: 2, to: 2, tokens: 3, snapshot: None },
        ]),
        recurrent_step(&[RecurrentSpan { from: 5, to: 2, tokens: 1, snapshot: None }]),
    ];
    for (version, head_count, head_size) in
        [(Version::V4, 261, 1), (Version::V5, 3, 7), (Version::V6, 2, 12), (Version::V7, 3, 6), (Version::V7, 1, 76)]
    {
        compare(backends, rwkv_program(version, head_count, head_size), Precision::Fp32, &steps);
    }
}

#[test]
fn cpu_rwkv_matches_the_reference_with_any_heads() {
    check_unaligned_heads(&cpu_backends());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_rwkv_matches_the_reference_with_any_heads() {
    check_unaligned_heads(&gpu_backends());
}
