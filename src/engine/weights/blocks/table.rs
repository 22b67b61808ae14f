//! Lists the block formats that the engine reads.

use super::{format::BlockType, q4_0, q4_1, q4_k, q5_0, q5_1, q5_k, q6_k, q8_0};

pub(crate) const BLOCK_TYPES: &[BlockType] = &[
    BlockType::of::<q8_0::Q8_0>(),
    BlockType::of::<q4_0::Q4_0>(),
    BlockType::of::<q4_1::Q4_1>(),
    BlockType::of::<q5_0::Q5_0>(),
    BlockType::of::<q5_1::Q5_1>(),
    BlockType::of::<q4_k::Q4K>(),
    BlockType::of::<q5_k::Q5K>(),
    BlockType::of::<q6_k::Q6K>(),
];

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{engine::weights::DType, testing};

    #[test]
    fn each_format_decodes_to_exactly_the_values_of_the_gguf_package() {
        for block_type in BLOCK_TYPES {
            let read = |extension| fs::read(testing::fixture(&format!("gguf/blocks/{}.{extension}", block_type.name)));
            let blocks = read("blocks").unwrap();
            let count = blocks.len() / block_type.bytes * block_type.layout.size;
            let expected_bytes = read("f32").unwrap();
            assert_eq!(expected_bytes.len(), count * size_of::<f32>());

            let mut expected = vec![0.0; count];
            DType::F32.decode(&expected_bytes, &mut expected);
            let mut found = vec![f32::NAN; count];
            block_type.decode(&blocks, &mut found);
            assert_eq!(found, expected, "{}", block_type.name);
        }
    }
}
