//! Builds a program op by op, with reproducible random weights.

use super::matrices::{matrix_of_values, random_matrix, random_values};
use crate::{
    engine::{
        program::{Buffer, BufferId, Epilogue, Heads, Matmul, Norm, Op, Program, RopeTable, Rows, StateId},
        weights::{Matrix, WeightFormat},
    },
    random::RandomStream,
};

/// The number of tokens that have an embedding.
pub const VOCABULARY: usize = 40;
/// The last token, whose embedding is NaN.
pub const NAN_TOKEN: u32 = VOCABULARY as u32 - 1;
pub const NORM_EPSILON: f32 = 0.01;
/// The buffer that receives the embeddings, and to which residual connections add.
pub const HIDDEN: BufferId = 0;

/// Whether a matmul has a bias.
#[derive(Clone, Copy)]
pub enum Bias {
    With,
    Without,
}

pub struct SyntheticProgramBuilder {
    program: Program,
    stream: RandomStream,
}

impl SyntheticProgramBuilder {
    pub fn new(width: usize, heads: Heads) -> Self {
        let mut stream = RandomStream::new(width as u64, "kernels", &[]);
        let mut embeddings = random_values(&mut stream, (VOCABULARY - 1) * width, 2.0);
        embeddings.resize(VOCABULARY * width, f32::NAN);
        let program = Program {
            buffers: vec![Buffer { width, rows: Rows::Tokens, is_f32: true }],
            embedding: matrix_of_values(&embeddings, width),
            embedding_scale: 1.0,
            input: HIDDEN,
            ops: Vec::new(),
            logits: HIDDEN,
            heads,
            rope_tables: vec![rope_table(heads, 0.7, 1.0), rope_table(heads, 0.5, 1.1)],
            state_lengths: Vec::new(),
            initial_states: Vec::new(),
            quantized_ops: 0..0,
        };
        Self { program, stream }
    }

    /// Adds a buffer that has the executor's precision.
    pub fn add_buffer(&mut self, width: usize, rows: Rows) -> BufferId {
        self.program.buffers.push(Buffer { width, rows, is_f32: false });
        self.program.buffers.len() - 1
    }

    /// Adds a buffer that is always f32, with a row for each token.
    pub fn add_f32_buffer(&mut self, width: usize) -> BufferId {
        self.program.buffers.push(Buffer { width, rows: Rows::Tokens, is_f32: true });
        self.program.buffers.len() - 1
    }

    pub fn add_state(&mut self, length: usize) -> StateId {
        self.program.state_lengths.push(length);
        self.program.state_lengths.len() - 1
    }

    /// Adds a matmul from `HIDDEN` to a buffer that exists, with results of up to about `bound`.
    pub fn project_hidden(&mut self, output: BufferId, bound: f32, epilogue: Epilogue) {
        let columns = self.program.buffers[HIDDEN].width;
        let count = self.program.buffers[output].width * columns;
        let values = random_values(&mut self.stream, count, bound / (columns as f32).sqrt());
        let weight = matrix_of_values(&values, columns);
        self.add_op(Op::Matmul(Matmul { name: "matmul", input: HIDDEN, output, weight, bias: None, epilogue }));
    }

    /// Returns a weight that keeps the size of its input.
    pub fn random_matrix(&mut self, rows: usize, columns: usize, format: WeightFormat) -> Matrix {
        random_matrix(&mut self.stream, rows, columns, format)
    }

    pub fn add_op(&mut self, op: Op) {
        self.program.ops.push(op);
    }

    pub fn random_norm_weight(&mut self, width: usize) -> Vec<f32> {
        random_values(&mut self.stream, width, 2.0)
    }

    /// Adds an RMS norm of `HIDDEN`, and returns its output.
    pub fn add_norm(&mut self, rows: Rows) -> BufferId {
        let width = self.program.buffers[HIDDEN].width;
        let output = self.add_buffer(width, rows);
        let weight = self.random_norm_weight(width);
        self.add_op(Op::Norm(Norm { input: HIDDEN, output, weight, bias: None, epsilon: NORM_EPSILON }));
        output
    }

    /// Adds a matmul, and returns its output. That is `HIDDEN` under `Epilogue::Add`, and otherwise a new buffer.
    pub fn add_matmul(
        &mut self,
        input: BufferId,
        output_width: usize,
        format: WeightFormat,
        epilogue: Epilogue,
        bias: Bias,
    ) -> BufferId {
        let Buffer { width: columns, rows, .. } = self.program.buffers[input];
        let output = if epilogue == Epilogue::Add { HIDDEN } else { self.add_buffer(output_width, rows) };
        let weight_rows = if epilogue.is_glu() { 2 * output_width } else { output_width };
        let weight = self.random_matrix(weight_rows, columns, format);
        let bias = match bias {
            Bias::With => Some(random_values(&mut self.stream, weight_rows, 1.0)),
            Bias::Without => None,
        };
        self.add_op(Op::Matmul(Matmul { name: "matmul", input, output, weight, bias, epilogue }));
        output
    }

    /// Adds the final norm and the matmul that gives `logit_count` logits, and returns the program.
    pub fn finish_with_lm_head(mut self, logit_count: usize, format: WeightFormat) -> Program {
        let normalized = self.add_norm(Rows::Sampled);
        let logits = self.add_matmul(normalized, logit_count, format, Epilogue::Store, Bias::Without);
        self.program.buffers[logits].is_f32 = true;
        self.program.logits = logits;
        self.program
    }
}

/// Returns a table in which each frequency is `ratio` times the one before it.
fn rope_table(heads: Heads, ratio: f32, attention_factor: f32) -> RopeTable {
    RopeTable { frequencies: (0..heads.size / 2).map(|pair| ratio.powi(pair as i32)).collect(), attention_factor }
}
