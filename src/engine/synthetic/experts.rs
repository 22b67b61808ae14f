//! Builds a program with a mixture of experts.

use super::{
    builder::{HIDDEN, SyntheticProgramBuilder},
    matrices::F32,
};
use crate::engine::{
    program::{Combine, Epilogue, ExpertMatmul, Heads, Matmul, Op, Program, Route, RouterSoftmax, Routing, Rows},
    weights::WeightFormat,
};

#[derive(Clone, Copy)]
pub struct ExpertsShape {
    pub width: usize,
    pub intermediate: usize,
    pub experts: usize,
    pub per_token: usize,
}

/// Returns a program of seven ops: the router, `Route`, two matmuls of experts, `Combine`, a norm and the LM head.
///
/// The buffers are the hidden state, the router's logits, three with routed rows, the final norm and the logits.
pub fn experts_program(shape: ExpertsShape, format: WeightFormat, softmax: RouterSoftmax) -> Program {
    const LOGITS: usize = 3;
    let ExpertsShape { width, intermediate, experts, per_token } = shape;
    let rows = Rows::Routed(Routing { experts, per_token });
    let mut builder = SyntheticProgramBuilder::new(width, Heads::default());
    let logits = builder.add_f32_buffer(experts);
    let routed = builder.add_buffer(width, rows);
    let gated = builder.add_buffer(intermediate, rows);
    let results = builder.add_buffer(width, rows);

    let weight = builder.random_matrix(experts, width, F32);
    let router =
        Matmul { name: "router", input: HIDDEN, output: logits, weight, bias: None, epilogue: Epilogue::Store };
    builder.add_op(Op::Matmul(router));
    builder.add_op(Op::Route(Route { logits, input: HIDDEN, output: routed, softmax }));
    for (input, output, weight_rows, columns, epilogue) in [
        (routed, gated, 2 * intermediate, width, Epilogue::SwiGlu),
        (gated, results, width, intermediate, Epilogue::Store),
    ] {
        let weights = (0..experts).map(|_| builder.random_matrix(weight_rows, columns, format));
        let experts = weights.map(|weight| Matmul { name: "experts", input, output, weight, bias: None, epilogue });
        let experts = experts.collect();
        builder.add_op(Op::ExpertMatmul(ExpertMatmul { experts }));
    }
    builder.add_op(Op::Combine(Combine { input: results, output: HIDDEN }));
    builder.finish_with_lm_head(LOGITS, F32)
}
