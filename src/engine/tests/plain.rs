//! The ops in plain f64 arithmetic, straight from their definitions.

use std::collections::HashMap;

use crate::engine::program::{
    Attention, BufferId, Decay, Epilogue, Heads, Matmul, Op, PAGE, Program, Rope, Rule, Span, StateId, Step,
};

pub struct Plain<'a> {
    program: &'a Program,
    buffers: Vec<Vec<Vec<f64>>>,
    /// By layer and place: keys, then values.
    cache: HashMap<(usize, usize), Vec<f64>>,
    /// By tensor and slot.
    states: HashMap<(StateId, u32), Vec<f64>>,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn wide(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

fn times(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn normalized(x: &[f64], weight: &[f32], bias: Option<&[f32]>, epsilon: f32) -> Vec<f64> {
    let mean = bias.map_or(0.0, |_| x.iter().sum::<f64>() / x.len() as f64);
    let root = (x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / x.len() as f64 + f64::from(epsilon)).sqrt();
    (0..x.len())
        .map(|at| (x[at] - mean) / root * f64::from(weight[at]) + bias.map_or(0.0, |bias| bias[at].into()))
        .collect()
}

impl<'a> Plain<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self { program, buffers: Vec::new(), cache: HashMap::new(), states: HashMap::new() }
    }

    pub fn buffer(&self, id: BufferId) -> Vec<f64> {
        self.buffers[id].concat()
    }

    pub fn run(&mut self, step: &Step) {
        let program = self.program;
        self.buffers =
            program.buffers.iter().map(|shape| vec![vec![0.0; shape.width]; step.count(shape.rows)]).collect();
        for (row, &token) in self.buffers[program.input].iter_mut().zip(&step.tokens) {
            let mut values = vec![0.0; row.len()];
            program.embedding.read_row(token as usize, &mut values).unwrap();
            *row = wide(&values);
        }
        for (&(from, to), at) in step.copies.iter().flat_map(|copy| (0..PAGE).map(move |at| (copy, at))) {
            self.cache.insert((0, to as usize * PAGE + at), self.cache[&(0, from as usize * PAGE + at)].clone());
        }
        for op in &program.ops {
            match op {
                Op::Norm(op) => {
                    let picks = program.buffers[op.input].rows != program.buffers[op.output].rows;
                    let rows: Vec<usize> =
                        if picks { step.sampled_rows().collect() } else { (0..step.tokens.len()).collect() };
                    let normalize = |&row: &usize| {
                        normalized(&self.buffers[op.input][row], &op.weight, op.bias.as_deref(), op.epsilon)
                    };
                    self.buffers[op.output] = rows.iter().map(normalize).collect();
                }
                Op::Matmul(op) => self.matmul(op),
                Op::Rope(op) => self.rope(op, step),
                Op::Attention(op) => step.spans.iter().for_each(|span| self.attention(op, span)),
                Op::Shift(shift) => self.recurrent(op, step, Some(shift.state), shift.advances),
                Op::Average(average) => self.recurrent(op, step, Some(average.state), true),
                Op::Recur(recur) => self.recurrent(op, step, Some(recur.state), true),
                Op::Delta(_) | Op::HeadNorm(_) => self.recurrent(op, step, None, false),
            }
        }
    }

    fn matmul(&mut self, op: &Matmul) {
        let weights = wide(&op.weight.to_vec());
        for (row, x) in self.buffers[op.input].clone().iter().enumerate() {
            let y =
                |at: usize| dot(x, &weights[at * x.len()..]) + op.bias.as_ref().map_or(0.0, |bias| f64::from(bias[at]));
            let old = &self.buffers[op.output][row];
            let new = (0..old.len()).map(|at| (at, y(at))).map(|(at, own)| match op.epilogue {
                Epilogue::Store => own,
                Epilogue::Add => old[at] + own,
                Epilogue::AddGated(gate) => old[at] + own * self.buffers[gate][row][at],
                Epilogue::SwiGlu => own * sigmoid(own) * y(old.len() + at),
                Epilogue::Tanh => own.tanh(),
                Epilogue::Sigmoid => sigmoid(own),
                Epilogue::Silu => own * sigmoid(own),
                Epilogue::SquaredRelu => own.max(0.0).powi(2),
                Epilogue::Decay => (-own.exp()).exp(),
                Epilogue::BoundedDecay => (-(-0.5f64).exp() * sigmoid(own)).exp(),
            });
            self.buffers[op.output][row] = new.collect();
        }
    }

    fn rope(&mut self, op: &Rope, step: &Step) {
        let Heads { query, kv, size } = self.program.heads;
        for (row, (position, slot)) in step.places().enumerate() {
            let mut all = self.buffers[op.qkv][row].clone();
            for (index, head) in all.chunks_mut(size).take(query + kv).enumerate() {
                if let Some((weights, epsilon)) = &op.norm {
                    head.copy_from_slice(&normalized(head, &weights[usize::from(index >= query)], None, *epsilon));
                }
                for ([x, y], frequency) in head.as_chunks_mut().0.iter_mut().zip(&self.program.frequencies) {
                    let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
                    (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
                }
            }
            self.cache.insert((op.layer, slot), all.split_off(query * size));
            self.buffers[op.queries][row] = all;
        }
    }

    fn attention(&mut self, op: &Attention, span: &Span) {
        let Heads { query, kv, size } = self.program.heads;
        for (row, position) in span.rows.clone().zip(span.position..) {
            let slots = (0..=position)
                .rev()
                .take(op.window.unwrap_or(usize::MAX))
                .map(|at| span.pages[at / PAGE] as usize * PAGE + at % PAGE);
            let past: Vec<&Vec<f64>> = slots.map(|slot| &self.cache[&(op.layer, slot)]).collect();
            for head in 0..query {
                let (q, start) = (&self.buffers[op.queries][row][head * size..][..size], head / (query / kv) * size);
                let weights: Vec<f64> =
                    past.iter().map(|both| (dot(q, &both[start..]) / (size as f64).sqrt()).exp()).collect();
                let total: f64 = weights.iter().sum();
                for at in 0..size {
                    let values = past.iter().zip(&weights).map(|(both, weight)| weight * both[kv * size + start + at]);
                    self.buffers[op.output][row][head * size + at] = values.sum::<f64>() / total;
                }
            }
        }
    }

    /// Takes each span's tokens in turn, with its state if the op has one.
    fn recurrent(&mut self, op: &Op, step: &Step, id: Option<StateId>, saves: bool) {
        for span in &step.spans {
            let stored =
                |id| self.states.get(&(id, span.slots.from)).cloned().unwrap_or(vec![0.0; self.program.states[id]]);
            let mut state = id.map(stored).unwrap_or_default();
            for row in span.rows.clone() {
                let mut token: Vec<Vec<f64>> =
                    self.buffers.iter().map(|rows| rows.get(row).cloned().unwrap_or_default()).collect();
                advance(op, &mut token, &mut state);
                op.buffers().into_iter().for_each(|buffer| self.buffers[buffer][row] = token[buffer].clone());
                for (id, slot) in id
                    .filter(|_| saves)
                    .into_iter()
                    .cycle()
                    .zip(span.slots.snapshot(row).into_iter().chain([span.slots.to]))
                {
                    self.states.insert((id, slot), state.clone());
                }
            }
        }
    }
}

/// One of RWKV's ops on one token's row of every buffer.
#[allow(clippy::needless_range_loop, reason = "one index runs through several buffers")]
fn advance(op: &Op, of: &mut [Vec<f64>], state: &mut [f64]) {
    match op {
        Op::Shift(op) => {
            for (index, &output) in op.outputs.iter().enumerate() {
                let (shares, x) =
                    (op.shares.get(index).map_or(of[output].clone(), |shares| wide(shares)), &of[op.input]);
                of[output] = (0..x.len()).map(|at| x[at] + (state[at] - x[at]) * shares[at]).collect();
            }
            state.copy_from_slice(&of[op.input]);
        }
        Op::Average(op) => {
            for (at, [sum, weight, _]) in state.as_chunks_mut().0.iter_mut().enumerate() {
                let (own, v, bonus, decay) = (
                    of[op.key][at].exp(),
                    of[op.value][at],
                    f64::from(op.bonus[at]).exp(),
                    f64::from(op.decay[at]).exp(),
                );
                of[op.output][at] = of[op.receptance][at] * (*sum + bonus * own * v) / (*weight + bonus * own);
                (*sum, *weight) = (decay * *sum + own * v, decay * *weight + own);
            }
        }
        Op::Delta(op) => {
            let scaled = times(&of[op.key], &wide(&op.removal_scale));
            of[op.removal] =
                scaled.chunks(op.head_size).flat_map(|head| head.iter().map(|x| x / dot(head, head).sqrt())).collect();
            for at in 0..scaled.len() {
                of[op.written][at] = of[op.key][at] * (1.0 + (of[op.rate][at] - 1.0) * f64::from(op.rate_share[at]));
                of[op.rate][at] *= of[op.removal][at];
                op.residual.iter().for_each(|&[value, first, share]| {
                    of[value][at] += (of[first][at] - of[value][at]) * of[share][at]
                });
            }
        }
        Op::Recur(op) => {
            let (size, old) = (op.head_size, state.to_vec());
            let decay = match &op.decay {
                Decay::Fixed(decay) => wide(decay),
                Decay::Computed(buffer) => of[*buffer].clone(),
            };
            for column in 0..decay.len() {
                let (keys, place) =
                    (column / size * size..column / size * size + size, |key: usize| key * size + column % size);
                of[op.output][column] = 0.0;
                for key in keys.clone() {
                    let written = of[op.key][key] * of[op.value][column];
                    state[place(key)] = decay[key] * old[place(key)] + written;
                    let read = match &op.rule {
                        Rule::Bonus(bonus) => old[place(key)] + f64::from(bonus[key]) * written,
                        Rule::Delta { removal, rate } => {
                            state[place(key)] -= of[*rate][key]
                                * keys.clone().map(|other| of[*removal][other] * old[place(other)]).sum::<f64>();
                            state[place(key)]
                        }
                    };
                    of[op.output][column] += of[op.receptance][key] * read;
                }
            }
        }
        Op::HeadNorm(op) => {
            for head in (0..op.weight.len()).step_by(op.head_size).map(|first| first..first + op.head_size) {
                let normed = normalized(
                    &of[op.input][head.clone()],
                    &op.weight[head.clone()],
                    Some(&op.bias[head.clone()]),
                    op.epsilon,
                );
                for (at, normed) in head.clone().zip(normed) {
                    let bonus = |([r, k, v], u): &([usize; 3], Vec<f32>)| {
                        dot(&times(&of[*r], &of[*k])[head.clone()], &wide(u)[head.clone()]) * of[*v][at]
                    };
                    of[op.output][at] = (normed + op.bonus.as_ref().map_or(0.0, bonus)) * of[op.gate][at];
                }
            }
        }
        Op::Norm(_) | Op::Matmul(_) | Op::Rope(_) | Op::Attention(_) => unreachable!("not an op of RWKV"),
    }
}
