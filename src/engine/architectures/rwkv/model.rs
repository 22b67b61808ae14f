//! Builds RWKV's forward pass and reads its initial states.
//!
//! ```text
//! x = ln0(emb(token))
//! for each block:
//!     x += time_mix(ln1(x))
//!     x += channel_mix(ln2(x))
//! logits = head(ln_out(x))
//! ```

use super::{
    RwkvShape, Version,
    block::{BlockBuilder, Buffers},
    channel_mix::channel_mix,
    time_mix::time_mix,
};
use crate::{
    engine::{
        architectures::WeightFormatPolicy,
        program::{BufferId, Norm, Op, Program, StateId},
        weights::{Checkpoint, TensorScope},
    },
    error::{Error, Result},
};

const LAYER_NORM_EPSILON: f32 = 1e-5;

/// The values from which some tensors of the recurrent state start. The other tensors start from zero.
type InitialValues = Vec<(StateId, Vec<f32>)>;

pub(in crate::engine::architectures) fn build(
    shape: &RwkvShape,
    checkpoint: &Checkpoint,
    tuned_states: &[&Checkpoint],
    format_policy: WeightFormatPolicy,
) -> Result<Program> {
    let weights = TensorScope::root(checkpoint);
    let mut builder = BlockBuilder::new(*shape, format_policy);
    let Buffers { embedded, residual, normed, final_normed, .. } = builder.buffers;

    let ln0 = layer_norm(&weights.child("blocks.0.ln0"), shape, embedded, residual)?;
    builder.program.push(Op::Norm(ln0));
    for layer in 0..shape.layers {
        let block = weights.child("blocks").child(layer);
        builder.program.begin_layer(layer);

        let ln1 = layer_norm(&block.child("ln1"), shape, residual, normed)?;
        builder.program.push(Op::Norm(ln1));
        time_mix(&mut builder, &block.child("att"), layer)?;

        let ln2 = layer_norm(&block.child("ln2"), shape, residual, normed)?;
        builder.program.push(Op::Norm(ln2));
        channel_mix(&mut builder, &block.child("ffn"))?;
    }
    let initial_states = initial_states(&builder, checkpoint, tuned_states)?;
    let embedding = weights.matrix("emb.weight", shape.vocab_size, shape.hidden_size)?;
    let ln_out = layer_norm(&weights.child("ln_out"), shape, residual, final_normed)?;
    let head = weights.matrix("head.weight", shape.vocab_size, shape.hidden_size)?;
    let program = builder.program.finish(embedding, embedded, ln_out, head);

    // The trainer gives the first layer the weights of a value residual too, and never uses them.
    checkpoint.check_all_used(|name| matches!(name.strip_prefix("blocks.0.att."), Some("v0" | "v1" | "v2")))?;
    Ok(Program { initial_states, ..program })
}

fn layer_norm(weights: &TensorScope, shape: &RwkvShape, input: BufferId, output: BufferId) -> Result<Norm> {
    let weight = weights.vector("weight", shape.hidden_size)?;
    let bias = weights.vector("bias", shape.hidden_size)?;
    Ok(Norm { input, output, weight, bias: Some(bias), epsilon: LAYER_NORM_EPSILON })
}

/// Returns the model's own initial state, followed by the tuned states.
fn initial_states(
    builder: &BlockBuilder,
    model: &Checkpoint,
    tuned_states: &[&Checkpoint],
) -> Result<Vec<InitialValues>> {
    // A model that was tuned together with a state starts from that state.
    let has_own_state = model.has_tensor("blocks.0.att.time_state");
    let mut initial_states = vec![if has_own_state { read_tuned_state(builder, model)? } else { Vec::new() }];
    for tuned_state in tuned_states {
        initial_states.push(read_tuned_state(builder, tuned_state)?);
        tuned_state.check_all_used(|_| false)?;
    }
    Ok(initial_states)
}

fn read_tuned_state(builder: &BlockBuilder, checkpoint: &Checkpoint) -> Result<InitialValues> {
    let shape = builder.shape;
    if shape.version == Version::V4 {
        let cause = format!("{}: RWKV-4 has no tuned states", checkpoint.name);
        return Err(Error::input(cause).fix("use a text file as its state"));
    }
    let state_shape = [shape.heads(), shape.head_size, shape.head_size];
    let mut values = InitialValues::new();
    for (layer, &state) in builder.wkv_states.iter().enumerate() {
        let tensor = checkpoint.use_tensor(&format!("blocks.{layer}.att.time_state"), &state_shape)?;
        values.push((state, tensor.values()?));
    }
    Ok(values)
}
