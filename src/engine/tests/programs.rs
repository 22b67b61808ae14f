//! Random programs, and steps to run them on.

use super::config;
use crate::{
    engine::{
        architectures::{Architecture, Storage, rwkv},
        program::{
            Attention, Buffer, BufferId, Epilogue, Heads, Matmul, Norm, Op, PAGE, Program, Rope, Rows, Span,
            StateSlots, Step,
        },
        weights::{Checkpoint, DType, Matrix, Tensor, WeightFormat},
    },
    random::RandomStream,
};

/// The last token's embedding is NaN.
pub const VOCABULARY: usize = 40;
pub const F32: WeightFormat = WeightFormat::Float(DType::F32);

struct TestProgramBuilder {
    program: Program,
    stream: RandomStream,
}

fn random(stream: &mut RandomStream, count: usize, scale: f32) -> Vec<f32> {
    (0..count).map(|_| (stream.unit() as f32 - 0.5) * 2.0 * scale).collect()
}

fn matrix(values: &[f32], format: WeightFormat, columns: usize) -> Matrix {
    Matrix::new(Tensor::of(values, DType::F32, vec![values.len() / columns, columns])).stored_as(format)
}

impl TestProgramBuilder {
    fn new(width: usize, heads: Heads) -> Self {
        let mut stream = RandomStream::new(width as u64, "kernels", &[]);
        let table = [random(&mut stream, (VOCABULARY - 1) * width, 2.0), vec![f32::NAN; width]].concat();
        let program = Program {
            buffers: vec![Buffer { width, rows: Rows::Tokens, wide: true }],
            embedding: matrix(&table, F32, width),
            input: 0,
            ops: Vec::new(),
            logits: 0,
            heads,
            frequencies: (0..heads.size / 2).map(|pair| 0.7f32.powi(pair as i32)).collect(),
            states: Vec::new(),
            initial: Vec::new(),
            quantized: 0..0,
        };
        Self { program, stream }
    }

    fn buffer(&mut self, width: usize, rows: Rows, wide: bool) -> BufferId {
        self.program.buffers.push(Buffer { width, rows, wide });
        self.program.buffers.len() - 1
    }

    fn norm(&mut self, rows: Rows) -> BufferId {
        let width = self.program.buffers[0].width;
        let (output, weight) = (self.buffer(width, rows, false), random(&mut self.stream, width, 2.0));
        self.program.ops.push(Op::Norm(Norm { input: 0, output, weight, bias: None, epsilon: 0.01 }));
        output
    }

    /// `Add` writes to the input's embeddings, and the others to a new buffer.
    fn matmul(
        &mut self,
        input: BufferId,
        width: usize,
        format: WeightFormat,
        epilogue: Epilogue,
        biased: bool,
    ) -> BufferId {
        let Buffer { width: depth, rows, .. } = self.program.buffers[input];
        let output = if epilogue == Epilogue::Add { 0 } else { self.buffer(width, rows, rows == Rows::Sampled) };
        let count = if epilogue == Epilogue::SwiGlu { 2 * width } else { width };
        let weight = matrix(&random(&mut self.stream, count * depth, 2.0 / (depth as f32).sqrt()), format, depth);
        let bias = biased.then(|| random(&mut self.stream, count, 1.0));
        self.program.ops.push(Op::Matmul(Matmul { name: "matmul", input, output, weight, bias, epilogue }));
        output
    }

    fn head(mut self, vocabulary: usize, format: WeightFormat) -> Program {
        let last = self.norm(Rows::Sampled);
        self.program.logits = self.matmul(last, vocabulary, format, Epilogue::Store, false);
        self.program
    }
}

pub fn mlp(width: usize, inner: usize, vocabulary: usize, format: WeightFormat, biased: bool) -> Program {
    let mut builder = TestProgramBuilder::new(width, Heads::default());
    let normed = builder.norm(Rows::Tokens);
    let gated = builder.matmul(normed, inner, format, Epilogue::SwiGlu, biased);
    builder.matmul(gated, width, format, Epilogue::Add, biased);
    builder.head(vocabulary, format)
}

/// With a window, the heads have their norms too.
pub fn attention(query: usize, kv: usize, size: usize, window: Option<usize>) -> Program {
    let mut builder = TestProgramBuilder::new(12, Heads { query, kv, size });
    let qkv = builder.matmul(0, (query + 2 * kv) * size, F32, Epilogue::Store, false);
    let [queries, output] = [(); 2].map(|()| builder.buffer(query * size, Rows::Tokens, false));
    let norm = window.map(|_| ([(); 2].map(|()| random(&mut builder.stream, size, 2.0)), 0.01));
    let rope = Op::Rope(Rope { qkv, queries, layer: 0, norm });
    builder.program.ops.extend([rope, Op::Attention(Attention { queries, output, layer: 0, window })]);
    builder.head(3, F32)
}

pub fn rwkv(version: rwkv::Version, heads: usize, head_size: usize) -> Program {
    let ranks = rwkv::Ranks { mix: 5, decay: 9, rate: 9, value: 9, gate: 9 };
    let width = heads * head_size;
    let shape = rwkv::RwkvShape { version, layers: 2, width, inner: width, vocabulary: VOCABULARY, head_size, ranks };
    Architecture::Rwkv(shape)
        .build(&Checkpoint::random(String::new()), &[], Storage::new(&config("random:7b", &[]).0))
        .unwrap()
}

/// A step of `(request, position, tokens)` spans. The pages of the requests are interleaved and run backwards.
pub fn step(spans: &[(usize, usize, usize)], requests: usize, pages: usize) -> Step {
    let mut step = Step::default();
    for &(request, position, count) in spans {
        let rows = step.tokens.len()..step.tokens.len() + count;
        step.tokens.extend((position..position + count).map(|at| ((at * at + 7 * request) % (VOCABULARY - 1)) as u32));
        let pages =
            (0..(position + count).div_ceil(PAGE)).map(|page| (pages - 1 - page * requests - request) as u32).collect();
        step.spans.push(Span {
            rows,
            position,
            pages,
            sampled: [1, 0, 2][usize::from(count == 3) + 2 * usize::from(count == 13)],
            ..Span::default()
        });
    }
    step
}

/// One step for each count. They reach every regime, and in the head too where tokens are spans of their own.
pub fn counts(counts: &[usize]) -> Vec<Step> {
    let spans = |count: usize| -> Vec<_> {
        if count <= 11 && count != 3 { vec![(0, 0, 1); count] } else { vec![(0, 0, count)] }
    };
    counts.iter().map(|&count| step(&spans(count), 1, 8)).collect()
}

/// A step of `(from, to, tokens, snapshot)` spans. A snapshot is taken after a span's second token.
pub fn recurrent_step(spans: &[(u32, u32, usize, Option<u32>)]) -> Step {
    let mut step = step(&spans.iter().map(|&(_, to, count, _)| (to as usize, 0, count)).collect::<Vec<_>>(), 0, 100);
    for (span, &(from, to, _, snapshot)) in step.spans.iter_mut().zip(spans) {
        span.pages.clear();
        span.slots =
            StateSlots { from, to, snapshots: snapshot.map(|slot| (span.rows.start + 1, slot)).into_iter().collect() };
    }
    step
}
