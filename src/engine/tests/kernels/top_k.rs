//! Tests the device's selection of the largest logits against the host's.

use std::{slice, sync::Arc};

use super::backends::gpu_backends_for_reductions;
use crate::engine::{
    config::Precision,
    program::{Logits, Selection},
    synthetic::{BF16, Bias, MlpShape, NAN_TOKEN, PageLayout, capacity_for, mlp_program},
};

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_top_k_matches_the_host_and_notices_a_logit_that_is_not_finite() {
    for (logit_count, k) in [(5, 9), (1_003, 1), (262_208, 128)] {
        let shape = MlpShape { width: 8, intermediate: 8, logits: logit_count };
        let program = Arc::new(mlp_program(shape, BF16, Bias::Without));

        // The first two rows have the same logits. The device selects from the first, and returns the second whole.
        let mut step = PageLayout { requests: 3, pages: 8 }.step(&[(0, 0..1), (1, 0..1), (2, 0..1)]);
        step.tokens = vec![3, 3, NAN_TOKEN];
        step.spans[0].selection = Some(Selection::largest(k));
        step.spans[2].selection = Some(Selection::largest(1));
        let capacity = capacity_for(slice::from_ref(&step), Precision::Fp32);

        for backend in gpu_backends_for_reductions() {
            let name = backend.name();
            let mut executor = backend.load(&program, capacity).unwrap();
            let rows = executor.run(&step, None).unwrap();
            let [top_k @ Logits::TopK { .. }, whole @ Logits::All(_), not_finite] = rows[..] else {
                panic!("{name}: the rows are not of the kinds that the spans asked for");
            };
            assert_eq!(top_k.top_candidates(k), whole.top_candidates(k), "{name}");
            assert_eq!(not_finite.max_logit(), None, "{name}");

            let found = best_logprob(top_k);
            let expected = best_logprob(whole);
            assert!((found - expected).abs() < 1e-4, "{name}: {found} is not {expected}");
        }
    }
}

fn best_logprob(row: Logits) -> f32 {
    let (logprob, _) = row.logprobs(row.max_logit().unwrap(), row.top_candidates(1)[0].id, 0);
    logprob
}
