//! Tests the matmul kernels on the block formats of GGUF, alone and mixed within one matrix.

use std::{fs, mem, sync::Arc};

use super::{
    backends::{TestBackend, cpu_backends, gpu_backends},
    comparison::compare,
};
use crate::{
    engine::{
        config::Precision,
        program::{Op, Program, RouterSoftmax},
        synthetic::{
            Bias, ExpertsShape, F16, F32, MlpShape, block_format, capacity_for, experts_program, gemma_mlp_program,
            mlp_program, steps_with_token_counts,
        },
        weights::{BLOCK_TYPES, BlockType, Matrix, StoredType, Tensor, WeightFormat},
    },
    random::RandomStream,
    testing,
};

/// Returns a matrix whose blocks are drawn at random from the type's fixture.
fn block_matrix(block_type: &'static BlockType, rows: usize, columns: usize) -> Matrix {
    let fixture = fs::read(testing::fixture(&format!("gguf/blocks/{}.blocks", block_type.name))).unwrap();
    let blocks: Vec<&[u8]> = fixture.chunks(block_type.bytes).collect();
    let mut stream = RandomStream::new((rows * columns) as u64, block_type.name, &[]);
    let block_count = rows * columns / block_type.layout.size;
    let drawn: Vec<&[u8]> = (0..block_count).map(|_| blocks[stream.next_u64() as usize % blocks.len()]).collect();
    Matrix::new(Tensor::from_bytes(drawn.concat(), StoredType::Block(block_type), vec![rows, columns]))
}

/// Returns an MLP in which each weight's rows are divided evenly among the formats.
fn program_with_formats(shape: MlpShape, formats: &[WeightFormat]) -> Program {
    with_formats(mlp_program(shape, F32, Bias::With), formats)
}

fn with_formats(mut program: Program, formats: &[WeightFormat]) -> Program {
    let reformat = |weight: &Matrix| {
        let parts = formats.iter().enumerate().map(|(index, &format)| {
            let rows = weight.rows() * index / formats.len()..weight.rows() * (index + 1) / formats.len();
            match format {
                WeightFormat::Block(block_type) => block_matrix(block_type, rows.len(), weight.columns()),
                WeightFormat::Float(dtype) => {
                    let shape = vec![rows.len(), weight.columns()];
                    Matrix::new(Tensor::from_values(&weight.select_rows(rows).to_vec(), dtype, shape))
                }
                WeightFormat::Int8 | WeightFormat::Nf4 => unreachable!("no file has this format"),
            }
        });
        Matrix::stack(parts.collect())
    };
    for op in mem::take(&mut program.ops) {
        match op {
            Op::Matmul(mut matmul) => {
                matmul.weight = reformat(&matmul.weight);
                program.ops.extend(matmul.split_mixed_gate().into_iter().map(Op::Matmul));
            }
            other => program.ops.push(other),
        }
    }
    program
}

fn check_each_format(backends: &[TestBackend], token_counts: &[usize]) {
    for block_type in BLOCK_TYPES {
        // Both depths are more than one slab, and a slab ends within a block of 256.
        let shape = match block_type.layout.size {
            32 => MlpShape { width: 224, intermediate: 96, logits: 37 },
            _ => MlpShape { width: 256, intermediate: 512, logits: 37 },
        };
        let program = program_with_formats(shape, &[WeightFormat::Block(block_type)]);
        compare(backends, program, Precision::Fp32, &steps_with_token_counts(token_counts));
    }
}

fn check_mixed_formats(backends: &[TestBackend]) {
    let shape = MlpShape { width: 256, intermediate: 256, logits: 101 };
    // Two formats meet between the gate and the up rows. Three meet within panels.
    for formats in
        [&[block_format("Q4_K"), block_format("Q6_K")][..], &[block_format("Q8_0"), F16, block_format("Q5_K")]]
    {
        compare(backends, program_with_formats(shape, formats), Precision::Fp32, &steps_with_token_counts(&[1, 3, 9]));
    }
}

/// Returns experts whose gate, up and down weights have these block formats.
fn experts_with_formats([gate, up, down]: [&str; 3]) -> Program {
    const SHAPE: ExpertsShape = ExpertsShape { width: 256, intermediate: 256, experts: 3, per_token: 2 };
    let mut program = experts_program(SHAPE, F32, RouterSoftmax::ChosenExperts);
    // Each expert starts at another row of a longer matrix, so no two are equal.
    let weight = |name: &str, expert: usize| {
        let WeightFormat::Block(block_type) = block_format(name) else { unreachable!() };
        block_matrix(block_type, SHAPE.width + SHAPE.experts, SHAPE.width).select_rows(expert..expert + SHAPE.width)
    };
    for op in mem::take(&mut program.ops) {
        let Op::ExpertMatmul(mut op) = op else {
            program.ops.push(op);
            continue;
        };
        for (index, expert) in op.experts.iter_mut().enumerate() {
            expert.weight = if expert.epilogue.is_glu() {
                Matrix::stack(vec![weight(gate, index), weight(up, index)])
            } else {
                weight(down, index)
            };
        }
        program.ops.extend(op.split_mixed_gate().into_iter().map(Op::ExpertMatmul));
    }
    program
}

fn check_experts_and_geglu(backends: &[TestBackend]) {
    let steps = steps_with_token_counts(&[1, 3, 14]);
    for formats in [["Q4_K", "Q4_K", "Q6_K"], ["Q8_0", "Q5_K", "Q4_0"]] {
        compare(backends, experts_with_formats(formats), Precision::Fp32, &steps);
    }
    let gemma = gemma_mlp_program(MlpShape { width: 64, intermediate: 32, logits: 8 }, F32);
    compare(backends, with_formats(gemma, &[block_format("Q8_0"), F32]), Precision::Fp32, &steps);
}

#[test]
fn cpu_experts_and_geglu_match_the_reference_in_block_formats() {
    check_experts_and_geglu(&cpu_backends());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_experts_and_geglu_match_the_reference_in_block_formats() {
    check_experts_and_geglu(&gpu_backends());
}

#[test]
fn cpu_matmuls_match_the_reference_in_each_block_format() {
    check_each_format(&cpu_backends(), &[1, 2, 3, 4, 5]);
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_matmuls_match_the_reference_in_each_block_format() {
    check_each_format(&gpu_backends(), &[1, 2, 3, 8, 13]);
}

#[test]
fn cpu_matmuls_match_the_reference_in_mixed_formats() {
    check_mixed_formats(&cpu_backends());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_matmuls_match_the_reference_in_mixed_formats() {
    check_mixed_formats(&gpu_backends());
}

#[test]
fn each_part_of_a_mixed_weight_keeps_its_own_size_on_the_cpu() {
    const ROWS: usize = 256;
    let shape = MlpShape { width: ROWS, intermediate: ROWS, logits: ROWS };
    let program = Arc::new(program_with_formats(shape, &[block_format("Q4_K"), block_format("Q6_K")]));
    let capacity = capacity_for(&steps_with_token_counts(&[1]), Precision::Fp32);
    let executor = cpu_backends()[0].load(&program, capacity).unwrap();

    let matrix_bytes = |index: usize| executor.weight_bytes(index) - program.ops[index].vector_bytes();
    let total: u64 = (0..program.ops.len()).map(matrix_bytes).sum();
    // Each format has half of the rows of four matrices, and a row is one block. Q4_K's 144 bytes grow by 4.
    assert_eq!(total, 2 * ROWS as u64 * (148 + 210));
}
