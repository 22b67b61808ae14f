//! Makes random weight matrices in any format.

use crate::{
    engine::weights::{BLOCK_TYPES, BlockType, DType, Matrix, StoredType, Tensor, WeightFormat},
    random::RandomStream,
};

pub const F32: WeightFormat = WeightFormat::Float(DType::F32);
pub const F16: WeightFormat = WeightFormat::Float(DType::F16);
pub const BF16: WeightFormat = WeightFormat::Float(DType::Bf16);

/// A matrix in a block format is put together from this many different blocks.
const DISTINCT_BLOCKS: usize = 32;
/// A larger matrix repeats its rows, so that it takes little time and memory to make. The number is a prime.
const DISTINCT_ROWS: usize = 4099;
const MAX_DISTINCT_WEIGHTS: usize = 1 << 22;

/// Returns the block format that llama.cpp calls `name`.
pub fn block_format(name: &str) -> WeightFormat {
    let block_type = BLOCK_TYPES.iter().find(|block_type| block_type.name == name);
    WeightFormat::Block(block_type.expect("the engine reads this block format"))
}

/// Draws values uniformly between `-bound` and `bound`.
pub(super) fn random_values(stream: &mut RandomStream, count: usize, bound: f32) -> Vec<f32> {
    (0..count).map(|_| (stream.unit_interval() as f32 - 0.5) * 2.0 * bound).collect()
}

pub(super) fn matrix_of_values(values: &[f32], columns: usize) -> Matrix {
    Matrix::new(Tensor::from_values(values, DType::F32, vec![values.len() / columns, columns]))
}

/// Returns a weight that keeps the size of its input. In a block format, its rows must be whole blocks.
pub fn random_matrix(stream: &mut RandomStream, rows: usize, columns: usize, format: WeightFormat) -> Matrix {
    let bound = 2.0 / (columns as f32).sqrt();
    let distinct_rows = rows.min(DISTINCT_ROWS.min(MAX_DISTINCT_WEIGHTS / columns) | 1);
    let shape = vec![distinct_rows, columns];
    let count = distinct_rows * columns;
    let distinct = match format {
        WeightFormat::Block(block_type) => {
            let blocks: Vec<Vec<u8>> = (0..DISTINCT_BLOCKS).map(|_| random_block(stream, block_type, bound)).collect();
            let bytes = (0..count / block_type.layout.size).flat_map(|_| stream.choose(&blocks)).copied().collect();
            Matrix::new(Tensor::from_bytes(bytes, StoredType::Block(block_type), shape))
        }
        WeightFormat::Float(dtype) => {
            Matrix::new(Tensor::from_values(&random_values(stream, count, bound), dtype, shape))
        }
        WeightFormat::Int8 | WeightFormat::Nf4 => {
            matrix_of_values(&random_values(stream, count, bound), columns).with_format(format)
        }
    };
    distinct.select_rows((0..rows).map(|row| row % distinct_rows))
}

/// Tries random bytes until they make a block whose largest weight is near `bound`. This needs no quantizer.
fn random_block(stream: &mut RandomStream, block_type: &BlockType, bound: f32) -> Vec<u8> {
    let mut weights = vec![0.0; block_type.layout.size];
    loop {
        let bytes: Vec<u8> = (0..block_type.bytes).map(|_| stream.next_u64() as u8).collect();
        block_type.decode(&bytes, &mut weights);
        let is_within_bound = weights.iter().all(|weight| weight.abs() <= bound);
        if is_within_bound && weights.iter().any(|weight| weight.abs() > bound / 8.0) {
            return bytes;
        }
    }
}
