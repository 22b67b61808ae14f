//! Runs a program in f64, one token at a time, and keeps every buffer for comparison.

use std::{collections::HashMap, ops::Range};

use super::{
    experts::{self, RoutedRow},
    linear_attention,
    math::{dot, gelu, normalize, sigmoid, to_f64},
    rwkv::{self, TokenRows},
};
use crate::engine::program::{
    Attention, BufferId, Combine, Epilogue, ExpertMatmul, Heads, Matmul, Norm, Op, PAGE_SIZE, PageCopy, Program,
    QkNorm, Rope, Route, Rows, Span, StateId, Step,
};

pub struct ReferenceExecutor<'a> {
    program: &'a Program,
    /// The values of the last step: `[buffer][row][column]`.
    buffers: Vec<Vec<Vec<f64>>>,
    /// A token's keys followed by its values, by layer and cache slot.
    kv_cache: HashMap<(usize, usize), Vec<f64>>,
    /// The state tensors, by tensor and slot. One that is missing is zero.
    states: HashMap<(StateId, u32), Vec<f64>>,
    /// The outcome of the latest `Route` op.
    routed_rows: Vec<RoutedRow>,
}

/// Whether a recurrent op stores its state for later steps.
#[derive(Clone, Copy, PartialEq)]
enum StateAccess {
    Read,
    Update,
}

impl<'a> ReferenceExecutor<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self { program, buffers: Vec::new(), kv_cache: HashMap::new(), states: HashMap::new(), routed_rows: Vec::new() }
    }

    /// Returns the rows that a buffer had in the last step, one after the other.
    pub fn read_buffer(&self, buffer: BufferId) -> Vec<f64> {
        self.buffers[buffer].concat()
    }

    pub fn run(&mut self, step: &Step) {
        let program = self.program;
        self.buffers =
            program.buffers.iter().map(|buffer| vec![vec![0.0; buffer.width]; step.row_count(buffer.rows)]).collect();
        self.load_embeddings(&step.tokens);
        for &PageCopy { from, to } in &step.page_copies {
            self.copy_page(from as usize, to as usize);
        }

        for op in &program.ops {
            match op {
                Op::Norm(norm) => self.norm(norm, step),
                Op::Matmul(matmul) => self.matmul(matmul, 0..self.buffers[matmul.input].len()),
                Op::AddNorm(norm) => self.add_norm(norm),
                Op::Rope(rope) => self.rope(rope, step),
                Op::Attention(attention) => {
                    for span in &step.spans {
                        self.attention(attention, span);
                    }
                }
                Op::Route(route) => self.route(route),
                Op::ExpertMatmul(matmul) => self.expert_matmul(matmul),
                Op::Combine(combine) => self.combine(combine),
                Op::TokenShift(shift) => {
                    let access = if shift.updates_state { StateAccess::Update } else { StateAccess::Read };
                    self.recurrent_op(op, step, shift.state, access);
                }
                Op::Wkv4(wkv) => self.recurrent_op(op, step, wkv.state, StateAccess::Update),
                Op::MatrixWkv(wkv) => self.recurrent_op(op, step, wkv.state, StateAccess::Update),
                Op::CausalConv(conv) => self.recurrent_op(op, step, conv.state, StateAccess::Update),
                Op::GatedDelta(delta) => self.recurrent_op(op, step, delta.state, StateAccess::Update),
                Op::DeltaTerms(_) | Op::HeadNorm(_) => {
                    for row in 0..step.tokens.len() {
                        self.run_on_token(op, row, &mut []);
                    }
                }
            }
        }
    }

    fn load_embeddings(&mut self, tokens: &[u32]) {
        for (row, &token) in self.buffers[self.program.input].iter_mut().zip(tokens) {
            let mut embedding = vec![0.0; row.len()];
            self.program.embedding.read_row(token as usize, &mut embedding).unwrap();
            *row = embedding.iter().map(|value| f64::from(value * self.program.embedding_scale)).collect();
        }
    }

    fn copy_page(&mut self, from: usize, to: usize) {
        for layer in 0..self.program.cache_layers() {
            for offset in 0..PAGE_SIZE {
                let entry = self.kv_cache[&(layer, from * PAGE_SIZE + offset)].clone();
                self.kv_cache.insert((layer, to * PAGE_SIZE + offset), entry);
            }
        }
    }

    fn norm(&mut self, op: &Norm, step: &Step) {
        let input_rows: Vec<usize> = match self.program.buffers[op.output].rows {
            Rows::Tokens => (0..step.tokens.len()).collect(),
            Rows::Sampled => step.sampled_rows().collect(),
            Rows::Routed(_) => unreachable!("a norm has no routed rows"),
        };
        for (output_row, input_row) in input_rows.into_iter().enumerate() {
            let x = &self.buffers[op.input][input_row];
            self.buffers[op.output][output_row] = normalize(x, &op.weight, op.bias.as_deref(), op.epsilon);
        }
    }

    fn add_norm(&mut self, op: &Norm) {
        for (row, x) in self.buffers[op.input].clone().iter().enumerate() {
            let normalized = normalize(x, &op.weight, op.bias.as_deref(), op.epsilon);
            for (sum, value) in self.buffers[op.output][row].iter_mut().zip(normalized) {
                *sum += value;
            }
        }
    }

    fn matmul(&mut self, op: &Matmul, rows: Range<usize>) {
        let weight = to_f64(&op.weight.to_vec());
        let width = self.program.buffers[op.output].width;
        for row in rows {
            let x = &self.buffers[op.input][row].clone();
            let product = |weight_row: usize| {
                let bias = op.bias.as_ref().map_or(0.0, |bias| f64::from(bias[weight_row]));
                dot(x, &weight[weight_row * x.len()..]) + bias
            };
            for column in 0..width {
                let y = product(column);
                let previous = self.buffers[op.output][row][column];
                self.buffers[op.output][row][column] = match op.epilogue {
                    Epilogue::Store => y,
                    Epilogue::Add => previous + y,
                    Epilogue::AddGated(gate) => previous + y * self.buffers[gate][row][column],
                    Epilogue::Multiply => previous * y,
                    Epilogue::SwiGlu => y * sigmoid(y) * product(width + column),
                    Epilogue::GeGlu => gelu(y) * product(width + column),
                    Epilogue::Tanh => y.tanh(),
                    Epilogue::Sigmoid => sigmoid(y),
                    Epilogue::Silu => y * sigmoid(y),
                    Epilogue::SigmoidGate => previous * sigmoid(y),
                    Epilogue::Gelu => gelu(y),
                    Epilogue::SquaredRelu => y.max(0.0).powi(2),
                    Epilogue::Decay => (-y.exp()).exp(),
                    Epilogue::BoundedDecay => (-(-0.5f64).exp() * sigmoid(y)).exp(),
                };
            }
        }
    }

    fn route(&mut self, op: &Route) {
        self.routed_rows = experts::route(&self.buffers[op.logits], self.program.routing().unwrap(), op.softmax);
        self.buffers[op.output] =
            self.routed_rows.iter().map(|row| self.buffers[op.input][row.token].clone()).collect();
    }

    fn expert_matmul(&mut self, op: &ExpertMatmul) {
        for (expert, matmul) in op.experts.iter().enumerate() {
            let start = self.routed_rows.partition_point(|row| row.expert < expert);
            let end = self.routed_rows.partition_point(|row| row.expert <= expert);
            if start < end {
                self.matmul(matmul, start..end);
            }
        }
    }

    fn combine(&mut self, op: &Combine) {
        for (row, values) in self.routed_rows.iter().zip(self.buffers[op.input].clone()) {
            for (sum, value) in self.buffers[op.output][row.token].iter_mut().zip(values) {
                *sum += row.weight * value;
            }
        }
    }

    fn rope(&mut self, op: &Rope, step: &Step) {
        let Heads { query, kv, size } = self.program.heads;
        let table = &self.program.rope_tables[op.table];
        for (row, token) in step.token_locations().enumerate() {
            let mut qkv = self.buffers[op.qkv][row].clone();
            for (index, head) in qkv.chunks_mut(size).take(query + kv).enumerate() {
                if let Some(QkNorm { query_weight, key_weight, epsilon }) = &op.qk_norm {
                    let weight = if index < query { query_weight } else { key_weight };
                    head.copy_from_slice(&normalize(head, weight, None, *epsilon));
                }
                for (pair, frequency) in head.as_chunks_mut::<2>().0.iter_mut().zip(&table.frequencies) {
                    let (sin, cos) = f64::from(token.position as f32 * frequency).sin_cos();
                    let [x, y] = pair.map(|value| value * f64::from(table.attention_factor));
                    *pair = [x * cos - y * sin, y * cos + x * sin];
                }
            }
            let (queries, keys_and_values) = qkv.split_at(query * size);
            self.buffers[op.queries][row] = queries.to_vec();
            self.kv_cache.insert((op.layer, token.cache_slot), keys_and_values.to_vec());
        }
    }

    fn attention(&mut self, op: &Attention, span: &Span) {
        let Heads { query, kv, size } = self.program.heads;
        for (row, position) in span.rows.clone().zip(span.positions()) {
            let mut context: Vec<&[f64]> = Vec::new();
            for visible in (0..=position).rev().take(op.window.unwrap_or(usize::MAX)) {
                let cache_slot = span.pages[visible / PAGE_SIZE] as usize * PAGE_SIZE + visible % PAGE_SIZE;
                context.push(&self.kv_cache[&(op.layer, cache_slot)]);
            }

            for head in 0..query {
                let q = &self.buffers[op.queries][row][head * size..][..size];
                let key_start = head / (query / kv) * size;
                let value_start = kv * size + key_start;
                let scores = context.iter().map(|entry| dot(q, &entry[key_start..]) / (size as f64).sqrt());
                let weights: Vec<f64> = scores.map(f64::exp).collect();
                let weight_sum: f64 = weights.iter().sum();
                for column in 0..size {
                    let terms =
                        context.iter().zip(&weights).map(|(entry, weight)| weight * entry[value_start + column]);
                    self.buffers[op.output][row][head * size + column] = terms.sum::<f64>() / weight_sum;
                }
            }
        }
    }

    /// Takes each span's tokens in turn through an op that has a state.
    fn recurrent_op(&mut self, op: &Op, step: &Step, state_id: StateId, access: StateAccess) {
        for span in &step.spans {
            let mut state = match self.states.get(&(state_id, span.slots.from)) {
                Some(stored) => stored.clone(),
                None => vec![0.0; self.program.state_lengths[state_id]],
            };
            for row in span.rows.clone() {
                self.run_on_token(op, row, &mut state);
                if access == StateAccess::Update {
                    if let Some(slot) = span.slots.snapshot_after(row) {
                        self.states.insert((state_id, slot), state.clone());
                    }
                    self.states.insert((state_id, span.slots.to), state.clone());
                }
            }
        }
    }

    /// Runs one of the ops of a recurrence on one token.
    fn run_on_token(&mut self, op: &Op, row: usize, state: &mut [f64]) {
        let mut token: Box<TokenRows> =
            self.buffers.iter().map(|rows| rows.get(row).cloned().unwrap_or_default()).collect();
        match op {
            Op::TokenShift(op) => rwkv::token_shift(op, &mut token, state),
            Op::Wkv4(op) => rwkv::wkv4(op, &mut token, state),
            Op::DeltaTerms(op) => rwkv::delta_terms(op, &mut token),
            Op::MatrixWkv(op) => rwkv::matrix_wkv(op, &mut token, state),
            Op::HeadNorm(op) => rwkv::head_norm(op, &mut token),
            Op::CausalConv(op) => linear_attention::causal_conv(op, &mut token, state),
            Op::GatedDelta(op) => linear_attention::gated_delta(op, &mut token, state),
            _ => unreachable!("not an op of a recurrence"),
        }
        for buffer in op.buffers() {
            self.buffers[buffer][row] = token[buffer].clone();
        }
    }
}
