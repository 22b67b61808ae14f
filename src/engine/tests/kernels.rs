//! Every kernel of both executors against plain arithmetic, on random programs.

use std::sync::Arc;

use super::plain::Plain;
use crate::{
    engine::{
        capacity::Capacity,
        config::Precision,
        cpu::{CpuExecutor, Isa},
        gpu::{GpuExecutor, Tuning},
        program::{Buffer, BufferId, Epilogue, Executor, Heads, Matmul, Op, PAGE, Program, Rows, Span, Step},
        weights::{Format, Matrix},
    },
    random::Stream,
};

/// The last token's embedding is NaN.
const VOCABULARY: usize = 40;

struct Builder {
    program: Program,
    stream: Stream,
}

fn random(stream: &mut Stream, count: usize, scale: f32) -> Vec<f32> {
    (0..count).map(|_| (stream.unit() as f32 - 0.5) * 2.0 * scale).collect()
}

fn matrix(values: &[f32], format: Format, columns: usize) -> Matrix {
    // An odd offset: mapped weights may be unaligned.
    let mut bytes = vec![0];
    for &value in values {
        match format {
            Format::Bf16 => bytes.extend(half::bf16::from_f32(value).to_le_bytes()),
            Format::F16 => bytes.extend(half::f16::from_f32(value).to_le_bytes()),
            Format::F32 => bytes.extend(value.to_le_bytes()),
        }
    }
    Matrix::new(Arc::new(bytes), 1, format, [values.len() / columns, columns])
}

impl Builder {
    fn new(width: usize, heads: Heads) -> Self {
        let mut stream = Stream::new(width as u64, "kernels", &[]);
        let table = [random(&mut stream, (VOCABULARY - 1) * width, 2.0), vec![f32::NAN; width]].concat();
        let frequencies = (0..heads.size / 2).map(|pair| 0.7f32.powi(pair as i32)).collect();
        let buffers = vec![Buffer { width, rows: Rows::Tokens, wide: true }];
        Self {
            program: Program {
                buffers,
                embedding: matrix(&table, Format::F32, width),
                input: 0,
                ops: Vec::new(),
                logits: 0,
                heads,
                frequencies,
            },
            stream,
        }
    }

    fn buffer(&mut self, width: usize, rows: Rows, wide: bool) -> BufferId {
        self.program.buffers.push(Buffer { width, rows, wide });
        self.program.buffers.len() - 1
    }

    fn norm(&mut self, rows: Rows) -> BufferId {
        let width = self.program.buffers[0].width;
        let (output, weight) = (self.buffer(width, rows, false), random(&mut self.stream, width, 2.0));
        self.program.ops.push(Op::RmsNorm { input: 0, output, weight, epsilon: 0.01 });
        output
    }

    /// `Add` writes to the input's embeddings, and the others to a new buffer.
    fn matmul(&mut self, input: BufferId, width: usize, format: Format, epilogue: Epilogue, biased: bool) -> BufferId {
        let Buffer { width: depth, rows, .. } = self.program.buffers[input];
        let output = if epilogue == Epilogue::Add { 0 } else { self.buffer(width, rows, rows == Rows::Sampled) };
        let count = if epilogue == Epilogue::SwiGlu { 2 * width } else { width };
        let weight = matrix(&random(&mut self.stream, count * depth, 2.0 / (depth as f32).sqrt()), format, depth);
        let bias = biased.then(|| random(&mut self.stream, count, 1.0));
        self.program.ops.push(Op::Matmul(Matmul { input, output, weight, bias, epilogue }));
        output
    }

    fn attention(&mut self) {
        let Heads { query, kv, size } = self.program.heads;
        let qkv = self.matmul(0, (query + 2 * kv) * size, Format::F32, Epilogue::Store, false);
        let output = self.buffer(query * size, Rows::Tokens, false);
        self.program.ops.extend([Op::RopeAndCache { qkv, layer: 0 }, Op::Attention { qkv, output, layer: 0 }]);
    }

    fn head(mut self, vocabulary: usize, format: Format) -> Program {
        let last = self.norm(Rows::Sampled);
        self.program.logits = self.matmul(last, vocabulary, format, Epilogue::Store, false);
        self.program
    }
}

const NO_HEADS: Heads = Heads { query: 1, kv: 1, size: 4 };

fn mlp(width: usize, inner: usize, vocabulary: usize, format: Format, biased: bool) -> Program {
    let mut builder = Builder::new(width, NO_HEADS);
    let normed = builder.norm(Rows::Tokens);
    let gated = builder.matmul(normed, inner, format, Epilogue::SwiGlu, biased);
    builder.matmul(gated, width, format, Epilogue::Add, biased);
    builder.head(vocabulary, format)
}

fn attention(query: usize, kv: usize, size: usize) -> Program {
    let mut builder = Builder::new(12, Heads { query, kv, size });
    builder.attention();
    builder.head(3, Format::F32)
}

/// A step of `(request, position, tokens)` spans. The pages of the requests are interleaved and run backwards.
fn step(spans: &[(usize, usize, usize)], requests: usize, pages: usize) -> Step {
    let mut step = Step::default();
    for &(request, position, count) in spans {
        let rows = step.tokens.len()..step.tokens.len() + count;
        step.tokens.extend((position..position + count).map(|at| ((at * at + 7 * request) % (VOCABULARY - 1)) as u32));
        let pages =
            (0..(position + count).div_ceil(PAGE)).map(|page| (pages - 1 - page * requests - request) as u32).collect();
        step.spans.push(Span { rows, position, pages, sample: count != 3 });
    }
    step
}

/// One step for each count. They reach every regime, and in the head too where tokens are spans of their own.
fn counts(counts: &[usize]) -> Vec<Step> {
    let spans = |count: usize| -> Vec<_> {
        if count <= 11 && count != 3 { vec![(0, 0, 1); count] } else { vec![(0, 0, count)] }
    };
    counts.iter().map(|&count| step(&spans(count), 1, 8)).collect()
}

type Maker = Box<dyn Fn(&Program, Capacity) -> Box<dyn Executor>>;

fn cpus() -> Vec<(String, Maker)> {
    let maker = |isa| -> Maker {
        Box::new(move |program, capacity| Box::new(CpuExecutor::new(program, capacity, 3, isa).unwrap()))
    };
    Isa::available().into_iter().map(|isa| (isa.name().into(), maker(isa))).collect()
}

/// Both rows of the table, on whichever adapter there is.
fn gpus() -> Vec<(String, Maker)> {
    let maker = |tuning| -> Maker {
        Box::new(move |program, capacity| {
            Box::new(GpuExecutor::new(&super::adapter(), tuning, program, capacity).unwrap().0)
        })
    };
    vec![("hardware tuning".into(), maker(Tuning::HARDWARE)), ("software tuning".into(), maker(Tuning::SOFTWARE))]
}

/// Runs all the steps, and compares every buffer after each from `checked_from` on.
fn compare(
    executors: &[(String, Maker)],
    program: &Program,
    precision: Precision,
    steps: &[Step],
    checked_from: usize,
) {
    let most = |size: fn(&Step) -> usize| steps.iter().map(size).max().unwrap().max(1);
    let pages = most(|step| step.spans.iter().flat_map(|span| &span.pages).max().map_or(0, |&page| page as usize + 1));
    let pages = pages.max(most(|step| step.spans.iter().map(|span| span.pages.len()).sum()));
    let capacity = Capacity {
        step_tokens: most(|step| step.tokens.len()),
        batch: most(|step| step.spans.len()),
        pages,
        pages_fixed: true,
        precision,
    };
    let mut executors: Vec<_> = executors.iter().map(|(name, make)| (name, make(program, capacity))).collect();
    let mut plain = Plain::new(program);
    // Relative to a buffer's largest value. A half has 11 bits, and an op's input is rounded too.
    let tolerance = if precision == Precision::Fp32 { 2e-5 } else { 4e-3 };
    for (number, step) in steps.iter().enumerate() {
        plain.run(step);
        for (name, executor) in &mut executors {
            let logits = executor.run(step).unwrap().to_vec();
            for (id, shape) in program.buffers.iter().enumerate().filter(|_| number >= checked_from) {
                let (mut expected, mut found) = (plain.buffer(id), executor.peek(id, step.count(shape.rows)));
                assert!(id != program.logits || found == logits);
                if program.ops.iter().any(|op| matches!(op, Op::RopeAndCache { qkv, .. } if *qkv == id)) {
                    // The keys beside the queries are of no further use, rotated or not.
                    let queries = program.heads.query * program.heads.size;
                    expected = expected.chunks(shape.width).flat_map(|row| &row[..queries]).copied().collect();
                    found = found.chunks(shape.width).flat_map(|row| &row[..queries]).copied().collect();
                }
                let bound = tolerance * expected.iter().fold(1.0, |most: f64, value| most.max(value.abs()));
                assert_eq!(found.len(), expected.len());
                for (at, (&found, expected)) in found.iter().zip(expected).enumerate() {
                    let place = || {
                        format!(
                            "{name}, {precision:?}, step {number}, buffer {id} of width {}, value {at}",
                            shape.width
                        )
                    };
                    assert!((f64::from(found) - expected).abs() <= bound, "{}: {found} is not {expected}", place());
                }
            }
        }
    }
}

fn matmuls_at_awkward_sizes(executors: &[(String, Maker)]) {
    for (width, inner, vocabulary, format, biased, precision) in [
        (1, 1, 1, Format::F32, false, Precision::Fp32),
        (37, 531, 259, Format::Bf16, true, Precision::Fp32),
        (130, 67, 33, Format::F16, false, Precision::Fp16),
        (523, 19, 70, Format::F32, true, Precision::Fp16),
    ] {
        compare(
            executors,
            &mlp(width, inner, vocabulary, format, biased),
            precision,
            &counts(&[1, 2, 3, 4, 5, 7, 8, 9, 11, 13, 65, 131, 1]),
            0,
        );
    }
}

fn attention_at_awkward_sizes(executors: &[(String, Maker)]) {
    let spans: [&[_]; 4] = [
        &[(0, 0, 31), (1, 0, 1)],
        &[(0, 31, 1), (1, 1, 3), (2, 0, 70)],
        &[(0, 32, 1), (2, 70, 95)],
        &[(2, 165, 1), (1, 4, 1), (0, 33, 1)],
    ];
    // First, a request that fills every page with NaN: none of it may reach those that follow.
    let poison = Step { tokens: vec![VOCABULARY as u32 - 1; 18 * PAGE], ..step(&[(0, 0, 18 * PAGE)], 1, 18) };
    let steps: Vec<Step> = [poison].into_iter().chain(spans.map(|spans| step(spans, 3, 18))).collect();
    for (query, kv, size, precision) in [
        (1, 1, 4, Precision::Fp32),
        (9, 3, 64, Precision::Fp16),
        (7, 1, 100, Precision::Fp32),
        (2, 2, 256, Precision::Fp16),
    ] {
        compare(executors, &attention(query, kv, size), precision, &steps, 1);
    }
}

/// Llama 3.1 405B's width and MLP depth, and Gemma 3's vocabulary in a matrix that lavapipe must split.
fn matmuls_at_the_largest_sizes(executors: &[(String, Maker)]) {
    compare(executors, &mlp(16_384, 24, 9, Format::Bf16, false), Precision::Fp32, &counts(&[1, 8, 13]), 0);
    compare(executors, &mlp(24, 53_248, 9, Format::F16, false), Precision::Fp32, &counts(&[1, 8, 13]), 0);
    compare(executors, &mlp(264, 8, 262_208, Format::Bf16, false), Precision::Fp32, &counts(&[1, 9]), 0);
}

/// Llama 3.1's context and head size.
fn attention_at_the_longest_context(executors: &[(String, Maker)]) {
    const CONTEXT: usize = 131_072;
    let pages = CONTEXT / PAGE;
    let mut builder = Builder::new(12, Heads { query: 2, kv: 1, size: 128 });
    builder.attention();
    let program = builder.head(3, Format::F32);
    // Each span claims position 0 and one page, which stores its keys without attending far.
    let fill = |first: usize| {
        let mut step = step(&vec![(0, 0, PAGE); 128], 1, 1);
        step.spans.iter_mut().zip(first..).for_each(|(span, page)| span.pages = vec![page as u32]);
        step.tokens
            .iter_mut()
            .zip(first * PAGE..)
            .for_each(|(token, at)| *token = (at * 5 / 16_384 + at % 3) as u32 % 39);
        step
    };
    let steps: Vec<Step> = (0..pages).step_by(128).map(fill).chain([step(&[(0, CONTEXT - 2, 2)], 1, pages)]).collect();
    compare(executors, &program, Precision::Fp16, &steps, steps.len() - 1);
}

#[test]
fn cpu_matmuls_and_norms_are_right_at_awkward_sizes() {
    matmuls_at_awkward_sizes(&cpus());
}

#[test]
fn cpu_attention_is_right_at_awkward_sizes_and_a_reused_page_leaks_nothing() {
    attention_at_awkward_sizes(&cpus());
}

#[test]
#[ignore = "slow: the largest real shapes"]
fn cpu_kernels_are_right_at_the_largest_sizes() {
    matmuls_at_the_largest_sizes(&cpus());
    attention_at_the_longest_context(&cpus());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_matmuls_and_norms_are_right_at_awkward_sizes() {
    matmuls_at_awkward_sizes(&gpus());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_attention_is_right_at_awkward_sizes_and_a_reused_page_leaks_nothing() {
    attention_at_awkward_sizes(&gpus());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_matmuls_and_norms_are_right_at_the_largest_sizes() {
    matmuls_at_the_largest_sizes(&gpus());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_attention_is_right_at_the_longest_context() {
    attention_at_the_longest_context(&gpus());
}
