//! RWKV: blocks of a time mix, which differs by version, and a channel mix.

mod shape;
mod time;

pub(crate) use self::shape::{Ranks, RwkvShape, Version, is_rwkv, normalize};
use super::{Storage, builder::ProgramBuilder};
use crate::{
    engine::{
        program::{BufferId, Epilogue, Norm, Op, Program, Shift, StateId},
        weights::{Checkpoint, Cursor},
    },
    error::{Error, Result},
};

const EPSILON: f32 = 1e-5;

/// The buffers that every block uses, and the program so far.
struct Blocks<'a> {
    shape: &'a RwkvShape,
    builder: ProgramBuilder,
    residual: BufferId,
    normed: BufferId,
    /// The outputs of a token shift.
    mixed: [BufferId; 6],
    /// What the time mix projects them to, and its result.
    terms: time::Terms,
    /// The channel mix's squares, which can outgrow f16.
    squared: BufferId,
    /// Each layer's matrix state.
    matrices: Vec<StateId>,
}

pub(super) fn build(
    shape: &RwkvShape,
    checkpoint: &Checkpoint,
    states: &[&Checkpoint],
    storage: Storage,
) -> Result<Program> {
    let (RwkvShape { width, vocabulary, .. }, root) = (*shape, checkpoint.root());
    let mut builder = ProgramBuilder::new(storage);
    let [embedded, residual, normed, squared] = [width, width, width, shape.inner].map(|width| builder.wide(width));
    let (mixed, last) = ([(); 6].map(|()| builder.buffer(width)), builder.sampled(width));
    let terms = time::Terms::new(&mut builder, shape);
    let mut blocks = Blocks { shape, builder, residual, normed, mixed, terms, squared, matrices: Vec::new() };
    let norm = |at: Cursor, input, output| -> Result<Op> {
        let (weight, bias) = (at.vector("weight", width)?, Some(at.vector("bias", width)?));
        Ok(Op::Norm(Norm { input, output, weight, bias, epsilon: EPSILON }))
    };

    blocks.builder.push(norm(root.at("blocks.0.ln0"), embedded, residual)?);
    for layer in 0..shape.layers {
        let block = root.at("blocks").at(layer);
        blocks.builder.layer(layer);
        blocks.builder.push(norm(block.at("ln1"), residual, normed)?);
        blocks.time_mix(&block.at("att"), layer)?;
        blocks.builder.push(norm(block.at("ln2"), residual, normed)?);
        blocks.channel_mix(&block.at("ffn"))?;
    }

    // A model that was tuned together with a state starts from it.
    let own = if root.has("blocks.0.att.time_state") { blocks.tuned_state(checkpoint)? } else { Vec::new() };
    let mut initial = vec![own];
    for state in states {
        initial.push(blocks.tuned_state(state).and_then(|tensors| state.refuse_unused(|_| false).map(|()| tensors))?);
    }
    let [embedding, head] = ["emb.weight", "head.weight"].map(|name| root.matrix(name, vocabulary, width));
    let program = blocks.builder.finish(embedding?, embedded, norm(root.at("ln_out"), residual, last)?, last, head?);
    // The trainer gives the first layer a value residual too, and never uses it.
    checkpoint.refuse_unused(|name| matches!(name.strip_prefix("blocks.0.att."), Some("v0" | "v1" | "v2")))?;
    Ok(Program { initial, ..program })
}

impl Blocks<'_> {
    fn channel_mix(&mut self, at: &Cursor) -> Result<()> {
        let (RwkvShape { width, inner, version, .. }, [for_key, for_gate, ..]) = (*self.shape, self.mixed);
        let mut epilogue = Epilogue::Add;
        if version == Version::V7 {
            self.shift(at, "k")?;
        } else {
            self.shift(at, "kr")?;
            self.project(at, "receptance", for_gate, self.terms.gate, Epilogue::Sigmoid)?;
            epilogue = Epilogue::AddGated(self.terms.gate);
        }
        self.builder.matmul(
            "channel key",
            at.matrix("key.weight", inner, width)?,
            for_key,
            self.squared,
            Epilogue::SquaredRelu,
        );
        self.builder.matmul(
            "channel value",
            at.matrix("value.weight", width, inner)?,
            self.squared,
            self.residual,
            epilogue,
        );
        Ok(())
    }

    /// The previous token's share in the input that `letter` names.
    fn share(&self, at: &Cursor, letter: char) -> Result<Vec<f32>> {
        let name = if self.shape.version == Version::V7 { format!("x_{letter}") } else { format!("time_mix_{letter}") };
        let stored = at.vector(&name, self.shape.width)?;
        // Before RWKV-6, the current token's share is stored.
        Ok(if self.shape.version < Version::V6 { stored.iter().map(|share| 1.0 - share).collect() } else { stored })
    }

    /// Shifts the normed input into one of `mixed` for each letter.
    fn shift(&mut self, at: &Cursor, letters: &str) -> Result<()> {
        let shares = letters.chars().map(|letter| self.share(at, letter)).collect::<Result<Vec<_>>>()?;
        let (outputs, state) = (self.mixed[..shares.len()].to_vec(), self.builder.state(self.shape.width));
        self.builder.push(Op::Shift(Shift { input: self.normed, outputs, shares, state, advances: true }));
        Ok(())
    }

    /// A square projection.
    fn project(
        &mut self,
        at: &Cursor,
        name: &'static str,
        input: BufferId,
        output: BufferId,
        epilogue: Epilogue,
    ) -> Result<()> {
        let weight = at.at(name).matrix("weight", self.shape.width, self.shape.width)?;
        self.builder.matmul(name, weight, input, output, epilogue);
        Ok(())
    }

    fn tuned_state(&self, file: &Checkpoint) -> Result<Vec<(StateId, Vec<f32>)>> {
        let RwkvShape { version, width, head_size, .. } = *self.shape;
        if version == Version::V4 {
            return Err(
                Error::input(format!("{}: RWKV-4 has no tuned states", file.name)).fix("use a text file as its state")
            );
        }
        let read = |layer| {
            file.root().at("blocks").at(layer).tensor("att.time_state", &[width / head_size, head_size, head_size])
        };
        self.matrices.iter().enumerate().map(|(layer, &state)| Ok((state, read(layer)?.values()?))).collect()
    }
}
