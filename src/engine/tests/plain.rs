//! The ops in plain f64 arithmetic, straight from their definitions.

use std::collections::HashMap;

use crate::engine::program::{BufferId, Epilogue, Heads, Op, PAGE, Program, Step};

pub struct Plain<'a> {
    program: &'a Program,
    buffers: Vec<Vec<Vec<f64>>>,
    /// By layer and slot: keys, then values.
    cache: HashMap<(usize, usize), Vec<f64>>,
}

fn dot(a: &[f64], b: impl IntoIterator<Item = f64>) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl<'a> Plain<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self { program, buffers: Vec::new(), cache: HashMap::new() }
    }

    pub fn buffer(&self, id: BufferId) -> Vec<f64> {
        self.buffers[id].concat()
    }

    pub fn run(&mut self, step: &Step) {
        let program = self.program;
        let Heads { query, kv, size } = program.heads;
        self.buffers =
            program.buffers.iter().map(|shape| vec![vec![0.0; shape.width]; step.count(shape.rows)]).collect();
        for (row, &token) in self.buffers[program.input].iter_mut().zip(&step.tokens) {
            let mut values = vec![0.0; row.len()];
            program.embedding.read_row(token as usize, &mut values);
            *row = values.into_iter().map(f64::from).collect();
        }
        for op in &program.ops {
            match op {
                Op::RmsNorm { input, output, weight, epsilon } => {
                    let gathers = program.buffers[*input].rows != program.buffers[*output].rows;
                    let rows: Vec<usize> =
                        if gathers { step.sampled_rows().collect() } else { (0..self.buffers[*input].len()).collect() };
                    let normalize = |x: &Vec<f64>| {
                        let root = (dot(x, x.clone()) / x.len() as f64 + f64::from(*epsilon)).sqrt();
                        x.iter().zip(weight).map(|(x, &weight)| x / root * f64::from(weight)).collect()
                    };
                    self.buffers[*output] = rows.iter().map(|&row| normalize(&self.buffers[*input][row])).collect();
                }
                Op::Matmul(op) => {
                    let (inputs, weights) = (self.buffers[op.input].clone(), op.weight.to_vec());
                    for (x, out) in inputs.iter().zip(&mut self.buffers[op.output]) {
                        let bias = |row: usize| op.bias.as_ref().map_or(0.0, |bias| f64::from(bias[row]));
                        let y = |row: usize| {
                            dot(x, weights[row * x.len()..].iter().map(|&weight| weight.into())) + bias(row)
                        };
                        let width = out.len();
                        for (row, out) in out.iter_mut().enumerate() {
                            *out = match op.epilogue {
                                Epilogue::Store => y(row),
                                Epilogue::Add => *out + y(row),
                                Epilogue::SwiGlu => y(row) / (1.0 + (-y(row)).exp()) * y(width + row),
                            };
                        }
                    }
                }
                Op::RopeAndCache { qkv, layer } => {
                    for (row, (position, slot)) in self.buffers[*qkv].iter_mut().zip(step.places()) {
                        let mut rotated = row.clone();
                        for at in (0..(query + kv) * size).step_by(2) {
                            let (sin, cos) = f64::from(position as f32 * program.frequencies[at % size / 2]).sin_cos();
                            (rotated[at], rotated[at + 1]) =
                                (row[at] * cos - row[at + 1] * sin, row[at + 1] * cos + row[at] * sin);
                        }
                        self.cache.insert((*layer, slot), rotated.split_off(query * size));
                        row[..query * size].copy_from_slice(&rotated);
                    }
                }
                Op::Attention { qkv, output, layer } => {
                    for (span, row) in step.spans.iter().flat_map(|span| span.rows.clone().map(move |row| (span, row)))
                    {
                        let slots = (0..=span.position + row - span.rows.start)
                            .map(|at| span.pages[at / PAGE] as usize * PAGE + at % PAGE);
                        let past: Vec<&Vec<f64>> = slots.map(|slot| &self.cache[&(*layer, slot)]).collect();
                        for head in 0..query {
                            let (q, start) =
                                (self.buffers[*qkv][row][head * size..][..size].to_vec(), head / (query / kv) * size);
                            let weight = |both: &&Vec<f64>| {
                                (dot(&q, both[start..].iter().copied()) / (size as f64).sqrt()).exp()
                            };
                            let weights: Vec<f64> = past.iter().map(weight).collect();
                            let total: f64 = weights.iter().sum();
                            for at in 0..size {
                                self.buffers[*output][row][head * size + at] =
                                    dot(&weights, past.iter().map(|both| both[kv * size + start + at])) / total;
                            }
                        }
                    }
                }
            }
        }
    }
}
