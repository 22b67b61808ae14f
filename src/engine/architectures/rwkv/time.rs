//! The time mix of each RWKV version.

use super::{Blocks, Ranks, RwkvShape, Version};
use crate::{
    engine::{
        architectures::builder::{Linear, ProgramBuilder},
        program::{Average, BufferId, Decay, DeltaRule, Epilogue, HeadNorm, Op, Recur, Rule, Shift},
        weights::{Cursor, Matrix},
    },
    error::Result,
};

/// The trainer divides a head's output by 8 before a norm of epsilon 1e-5, which comes to this.
const HEAD_EPSILON: f32 = 64e-5;

#[derive(Clone, Copy)]
pub(super) struct Terms {
    receptance: BufferId,
    key: BufferId,
    value: BufferId,
    pub gate: BufferId,
    decay: BufferId,
    rate: BufferId,
    removal: BufferId,
    written: BufferId,
    first_value: BufferId,
    value_share: BufferId,
    recalled: BufferId,
    output: BufferId,
    /// Between the halves of a low-rank projection: of the mix, the decay, the rate, the value and the gate.
    narrow: [(BufferId, usize); 5],
}

impl Terms {
    pub fn new(builder: &mut ProgramBuilder, shape: &RwkvShape) -> Self {
        let Ranks { mix, decay, rate, value, gate } = shape.ranks;
        let narrow = [mix, decay, rate, value, gate].map(|rank| (builder.buffer(rank.max(1)), rank));
        let [receptance, key, value, gate, decay, rate, removal, written, first_value, value_share, recalled, output] =
            [(); 12].map(|()| builder.wide(shape.width));
        Self {
            receptance,
            key,
            value,
            gate,
            decay,
            rate,
            removal,
            written,
            first_value,
            value_share,
            recalled,
            output,
            narrow,
        }
    }
}

impl Blocks<'_> {
    pub(super) fn time_mix(&mut self, at: &Cursor, layer: usize) -> Result<()> {
        match self.shape.version {
            Version::V4 => self.v4(at)?,
            Version::V5 => self.v5(at)?,
            Version::V6 => self.v6(at)?,
            Version::V7 => self.v7(at, layer)?,
        }
        self.project(at, "output", self.terms.output, self.residual, Epilogue::Add)
    }

    fn v4(&mut self, at: &Cursor) -> Result<()> {
        let (Terms { receptance, key, value, output, .. }, width) = (self.terms, self.shape.width);
        self.shift(at, "rkv")?;
        self.project_rkv(at, Epilogue::Sigmoid, value)?;
        let decay = at.vector("time_decay", width)?.iter().map(|log| -log.exp()).collect();
        let (bonus, state) = (at.vector("time_first", width)?, self.builder.state(3 * width));
        self.builder.push(Op::Average(Average { receptance, key, value, output, decay, bonus, state }));
        Ok(())
    }

    fn v5(&mut self, at: &Cursor) -> Result<()> {
        self.shift(at, "rkvg")?;
        let decay = self.by_head(at, "time_decay")?.iter().map(|log| (-log.exp()).exp()).collect();
        self.gated_heads(at, Decay::Fixed(decay))
    }

    /// RWKV-5, with shares and a decay that depend on the token.
    fn v6(&mut self, at: &Cursor) -> Result<()> {
        let (Terms { decay, narrow: [(narrow, rank), narrow_decay, ..], .. }, width) = (self.terms, self.shape.width);
        let ([for_r, for_k, for_v, for_g, for_w, for_x], input) = (self.mixed, self.normed);
        let (shares, state) = (vec![self.share(at, 'x')?], self.builder.state(width));
        self.builder.push(Op::Shift(Shift { input, outputs: vec![for_x], shares, state, advances: false }));
        let down = at.matrix("time_mix_w1", 5 * rank, width)?;
        let up = Matrix::new(at.tensor("time_mix_w2", &[5, width, rank])?);
        let outputs = vec![for_w, for_k, for_v, for_r, for_g];
        for (index, (letter, &output)) in "wkvrg".chars().zip(&outputs).enumerate() {
            let down = Linear::delicate(down.pick(index * rank..(index + 1) * rank), None);
            let up = Linear::delicate(up.pick(index * width..(index + 1) * width), Some(self.share(at, letter)?));
            self.builder.matmul("low rank down", down, for_x, narrow, Epilogue::Tanh);
            self.builder.matmul("low rank up", up, narrow, output, Epilogue::Store);
        }
        self.builder.push(Op::Shift(Shift { input, outputs, shares: Vec::new(), state, advances: true }));
        let bias = Some(at.vector("time_decay", width)?);
        self.low_rank(at, "time_decay_w", bias, narrow_decay, [for_w, decay], [Epilogue::Tanh, Epilogue::Decay])?;
        self.gated_heads(at, Decay::Computed(decay))
    }

    fn v7(&mut self, at: &Cursor, layer: usize) -> Result<()> {
        use Epilogue::{BoundedDecay, Sigmoid, Store, Tanh};
        let Terms { receptance, key, gate, decay, rate, removal, written, first_value, value_share, .. } = self.terms;
        let (RwkvShape { width, head_size, .. }, [_, _, for_v, for_g, for_w, for_a]) = (*self.shape, self.mixed);
        let [_, narrow_decay, narrow_rate, narrow_value, narrow_gate] = self.terms.narrow;
        let (value, bias) =
            (if layer == 0 { first_value } else { self.terms.value }, |name| at.vector(name, width).map(Some));
        self.shift(at, "rkvgwa")?;
        self.project_rkv(at, Store, value)?;
        self.low_rank(at, "w", bias("w0")?, narrow_decay, [for_w, decay], [Tanh, BoundedDecay])?;
        self.low_rank(at, "a", bias("a0")?, narrow_rate, [for_a, rate], [Store, Sigmoid])?;
        self.low_rank(at, "g", None, narrow_gate, [for_g, gate], [Sigmoid, Store])?;
        if layer > 0 {
            self.low_rank(at, "v", bias("v0")?, narrow_value, [for_v, value_share], [Store, Sigmoid])?;
        }
        let residual = (layer > 0).then_some([value, first_value, value_share]);
        let (removal_scale, rate_share) = (at.vector("k_k", width)?, at.vector("k_a", width)?);
        self.builder.push(Op::Delta(DeltaRule {
            key,
            rate,
            removal,
            written,
            residual,
            removal_scale,
            rate_share,
            head_size,
        }));
        self.recur(written, value, Decay::Computed(decay), Rule::Delta { removal, rate });
        self.norm_heads(at, Some(([receptance, written, value], self.by_head(at, "r_k")?)))
    }

    /// Projects the first three of `mixed`.
    fn project_rkv(&mut self, at: &Cursor, on_receptance: Epilogue, value: BufferId) -> Result<()> {
        self.project(at, "receptance", self.mixed[0], self.terms.receptance, on_receptance)?;
        self.project(at, "key", self.mixed[1], self.terms.key, Epilogue::Store)?;
        self.project(at, "value", self.mixed[2], value, Epilogue::Store)
    }

    /// What RWKV-5 and 6 do after their token shifts.
    fn gated_heads(&mut self, at: &Cursor, decay: Decay) -> Result<()> {
        let Terms { key, value, gate, .. } = self.terms;
        self.project_rkv(at, Epilogue::Store, value)?;
        self.project(at, "gate", self.mixed[3], gate, Epilogue::Silu)?;
        self.recur(key, value, decay, Rule::Bonus(self.by_head(at, "time_first")?));
        self.norm_heads(at, None)
    }

    /// The matrices `{stem}1` and `{stem}2` in turn, each with its epilogue.
    fn low_rank(
        &mut self,
        at: &Cursor,
        stem: &str,
        bias: Option<Vec<f32>>,
        (narrow, rank): (BufferId, usize),
        [input, output]: [BufferId; 2],
        [first, second]: [Epilogue; 2],
    ) -> Result<()> {
        let down = Linear::delicate(at.matrix(&format!("{stem}1"), rank, self.shape.width)?, None);
        let up = Linear::delicate(at.matrix(&format!("{stem}2"), self.shape.width, rank)?, bias);
        self.builder.matmul("low rank down", down, input, narrow, first);
        self.builder.matmul("low rank up", up, narrow, output, second);
        Ok(())
    }

    fn recur(&mut self, key: BufferId, value: BufferId, decay: Decay, rule: Rule) {
        let (Terms { receptance, recalled: output, .. }, head_size) = (self.terms, self.shape.head_size);
        let state = self.builder.state(self.shape.width * head_size);
        self.matrices.push(state);
        self.builder.push(Op::Recur(Recur { receptance, key, value, output, decay, rule, head_size, state }));
    }

    fn norm_heads(&mut self, at: &Cursor, bonus: Option<([BufferId; 3], Vec<f32>)>) -> Result<()> {
        let (Terms { recalled: input, gate, output, .. }, RwkvShape { width, head_size, .. }) =
            (self.terms, *self.shape);
        let (weight, bias) = (at.vector("ln_x.weight", width)?, at.vector("ln_x.bias", width)?);
        self.builder.push(Op::HeadNorm(HeadNorm {
            input,
            gate,
            output,
            weight,
            bias,
            epsilon: HEAD_EPSILON,
            bonus,
            head_size,
        }));
        Ok(())
    }

    fn by_head(&self, at: &Cursor, name: &str) -> Result<Vec<f32>> {
        at.tensor(name, &[self.shape.width / self.shape.head_size, self.shape.head_size])?.values()
    }
}
