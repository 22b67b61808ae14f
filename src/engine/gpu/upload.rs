//! Packs all that a step's kernels need from the host into one upload. `shaders/common.wgsl` reads this layout.
//!
//! The upload is a list of 32-bit words:
//! 1. a header with the step's counts, and the offsets of parts 3 and 5 from the end of the header;
//! 2. five words for each token;
//! 3. the indices of the sampled tokens;
//! 4. four words for each span;
//! 5. in a model with a KV cache, each token's rotation under each RoPE table, and then the spans' page tables;
//! 6. the tokens' embeddings, which go to the program's input buffer and not to the step buffer.

use super::{
    context::{GpuContext, OutOfDeviceMemory},
    step_shape::StepShape,
    tensor::GpuTensor,
};
use crate::{
    engine::{
        capacity::Capacity,
        program::{PAGE_SIZE, Program, Step},
    },
    error::Result,
};

const WORD_BYTES: usize = size_of::<u32>();
const HEADER_WORDS: usize = 7;
const WORDS_PER_TOKEN: usize = 5;
const WORDS_PER_SPAN: usize = 4;
/// The snapshot slot of a token after which no state is saved.
const NO_SLOT: u32 = u32::MAX;

/// Packs each step on the host, and copies it to the device.
pub(super) struct StepUpload {
    /// The buffer from which kernels read the step.
    pub step_buffer: wgpu::Buffer,
    /// This buffer stays mapped between steps. The queue's own uploads would each allocate a buffer.
    staging_buffer: wgpu::Buffer,
    /// The step that was packed last.
    words: Vec<u32>,
    /// The index in `words` at which the embeddings start.
    embeddings_start: usize,
    /// The length of one token's embedding, padded as a row of the input buffer is.
    embedding_words: usize,
}

impl StepUpload {
    /// Allocates for the largest step that `capacity` allows. `input` is the tensor that receives the embeddings.
    pub fn new(
        context: &GpuContext,
        program: &Program,
        capacity: Capacity,
        input: &GpuTensor,
    ) -> Result<Self, OutOfDeviceMemory> {
        let embedding_words = input.padded_width();
        let bytes = max_upload_bytes(program, capacity, embedding_words);
        Ok(Self {
            step_buffer: context.create_storage_buffer(bytes)?,
            staging_buffer: context.create_staging_buffer(bytes)?,
            words: Vec::new(),
            embeddings_start: 0,
            embedding_words,
        })
    }

    /// Lays out a step in host memory.
    pub fn pack(&mut self, program: &Program, step: &Step, shape: StepShape) -> Result<()> {
        let sampled_rows_offset = WORDS_PER_TOKEN * shape.tokens;
        let model_data_offset = sampled_rows_offset + shape.sampled + WORDS_PER_SPAN * shape.spans;
        let header: [usize; HEADER_WORDS] = [
            shape.tokens,
            shape.sampled,
            shape.spans,
            shape.top_k,
            shape.kv_splits,
            sampled_rows_offset,
            model_data_offset,
        ];
        self.words.clear();
        self.words.extend(header.map(|word| word as u32));

        self.pack_tokens(step, model_data_offset + shape.tokens * program.rope_rotation_length());
        self.words.extend(step.sampled_rows().map(|row| row as u32));
        for span in &step.spans {
            self.words.extend([span.rows.start as u32, span.rows.end as u32, span.slots.from, span.slots.to]);
        }
        self.pack_rotations_and_page_tables(program, step);
        self.pack_embeddings(program, &step.tokens)
    }

    fn pack_tokens(&mut self, step: &Step, mut page_table_offset: usize) {
        for (span_index, span) in step.spans.iter().enumerate() {
            for (row, position) in span.rows.clone().zip(span.positions()) {
                let cache_slot = if span.pages.is_empty() { 0 } else { span.cache_slot(position) };
                let snapshot_slot = span.slots.snapshot_after(row).unwrap_or(NO_SLOT);
                self.words.extend([position as u32, cache_slot as u32, page_table_offset as u32]);
                self.words.extend([span_index as u32, snapshot_slot]);
            }
            page_table_offset += span.pages.len();
        }
    }

    fn pack_rotations_and_page_tables(&mut self, program: &Program, step: &Step) {
        for token in step.token_locations() {
            self.words.extend(program.rope_rotation(token.position).map(f32::to_bits));
        }
        for span in &step.spans {
            self.words.extend(&span.pages);
        }
    }

    fn pack_embeddings(&mut self, program: &Program, tokens: &[u32]) -> Result<()> {
        self.embeddings_start = self.words.len();
        self.words.resize(self.embeddings_start + tokens.len() * self.embedding_words, 0);
        let rows = self.words[self.embeddings_start..].chunks_mut(self.embedding_words);
        for (row, &token) in rows.zip(tokens) {
            program.read_embedding(token, bytemuck::cast_slice_mut(row))?;
        }
        Ok(())
    }

    /// Stages the packed step, and records its copies to the step buffer and to `input`.
    pub fn record_copies(
        &self,
        context: &GpuContext,
        encoder: &mut wgpu::CommandEncoder,
        input: &GpuTensor,
    ) -> Result<()> {
        context.write_and_unmap(&self.staging_buffer, bytemuck::cast_slice(&self.words))?;
        let step_bytes = (self.embeddings_start * WORD_BYTES) as u64;
        let embedding_bytes = (self.words.len() * WORD_BYTES) as u64 - step_bytes;
        encoder.copy_buffer_to_buffer(&self.staging_buffer, 0, &self.step_buffer, 0, step_bytes);
        encoder.copy_buffer_to_buffer(&self.staging_buffer, step_bytes, &input.buffer, 0, embedding_bytes);
        Ok(())
    }

    /// Asks for the staging buffer to be mapped when the submitted work is done.
    pub fn map_for_next_step(&self) {
        // The callback ignores a failure, as the next upload then fails too.
        self.staging_buffer.map_async(wgpu::MapMode::Write, .., |_| {});
    }
}

fn max_upload_bytes(program: &Program, capacity: Capacity, embedding_words: usize) -> usize {
    // Requests can share pages, so their page tables together may be longer than the pool.
    let max_page_table = capacity.pages.min(capacity.max_context.div_ceil(PAGE_SIZE));
    let span_words = WORDS_PER_SPAN + max_page_table;
    let max_spans = capacity.max_batch.min(capacity.max_step_tokens);
    // The one extra word is the token's entry in the list of sampled tokens.
    let token_words = WORDS_PER_TOKEN + 1 + program.rope_rotation_length() + embedding_words;

    let words = HEADER_WORDS + capacity.max_step_tokens * token_words + max_spans * span_words;
    (words * WORD_BYTES).next_multiple_of(wgpu::MAP_ALIGNMENT as usize)
}
