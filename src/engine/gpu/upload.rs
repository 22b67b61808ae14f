//! Packs all that a step's kernels need from the host into one upload. `shaders/common.wgsl` reads this layout.
//!
//! The upload is a list of 32-bit words:
//! 1. a header with the step's counts, and the offsets of parts 3, 5, 6 and 7 from the end of the header;
//! 2. five words for each token;
//! 3. the indices of the sampled tokens;
//! 4. four words for each span;
//! 5. in a model with a KV cache, each token's rotation under each RoPE table, and then the spans' page tables;
//! 6. the index of each span's token if it has only one, and then that of the first token of each of attention's tiles;
//! 7. six words for each sampled row's selection, and then four for each adjustment;
//! 8. the tokens' embeddings, which go to the program's input buffer and not to the step buffer.

use super::{
    attention_plan::AttentionPlan,
    context::{GpuContext, OutOfDeviceMemory},
    step_shape::StepShape,
    tensor::GpuTensor,
};
use crate::{
    engine::{
        capacity::Capacity,
        program::{MAX_ADJUSTMENTS, PAGE_SIZE, Program, Rows, Step, TokenDraw},
    },
    error::Result,
};

const WORD_BYTES: usize = size_of::<u32>();
const HEADER_WORDS: usize = 11;
const WORDS_PER_TOKEN: usize = 5;
const WORDS_PER_SPAN: usize = 4;
const WORDS_PER_SELECTION: usize = 6;
const WORDS_PER_ADJUSTMENT: usize = 4;
/// The shader draws nothing at a temperature of zero.
const NO_DRAW: TokenDraw = TokenDraw { temperature: 0.0, top_p: 1.0, min_p: 0.0, share: 0.0 };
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
    pub fn pack(&mut self, program: &Program, step: &Step, shape: StepShape, attention: &AttentionPlan) -> Result<()> {
        let sampled_rows_offset = WORDS_PER_TOKEN * shape.tokens;
        let model_data_offset = sampled_rows_offset + shape.sampled + WORDS_PER_SPAN * shape.spans;
        self.words.clear();
        self.words.resize(HEADER_WORDS, 0);

        self.pack_tokens(step, model_data_offset + shape.tokens * program.rope_rotation_length());
        self.words.extend(step.sampled_rows().map(|row| row as u32));
        for span in &step.spans {
            self.words.extend([span.rows.start as u32, span.rows.end as u32, span.slots.from, span.slots.to]);
        }
        self.pack_rotations_and_page_tables(program, step);
        let attention_tokens_offset = self.next_offset();
        self.pack_attention_tokens(step, attention.prefill.tile_tokens);
        let selections_offset = self.next_offset();
        self.pack_selections(step, selections_offset + WORDS_PER_SELECTION * shape.sampled);

        let header: [usize; HEADER_WORDS] = [
            shape.tokens,
            shape.sampled,
            shape.spans,
            shape.top_k,
            shape.kv_splits,
            shape.single_tokens,
            shape.query_tiles,
            sampled_rows_offset,
            model_data_offset,
            attention_tokens_offset,
            selections_offset,
        ];
        self.words[..HEADER_WORDS].copy_from_slice(&header.map(|word| word as u32));
        self.pack_embeddings(program, &step.tokens)
    }

    /// Returns the offset that the next word gets.
    fn next_offset(&self) -> usize {
        self.words.len() - HEADER_WORDS
    }

    fn pack_attention_tokens(&mut self, step: &Step, tile_tokens: usize) {
        let span_rows = || step.spans.iter().map(|span| span.rows.clone());
        let single_tokens = span_rows().filter(|rows| rows.len() == 1).flatten();
        let tile_starts = span_rows().filter(|rows| rows.len() > 1).flat_map(|rows| rows.step_by(tile_tokens));
        self.words.extend(single_tokens.chain(tile_starts).map(|row| row as u32));
    }

    fn pack_selections(&mut self, step: &Step, mut adjustments_offset: usize) {
        for selection in step.row_selections() {
            let adjustment_count = selection.map_or(0, |selection| selection.adjustments.len());
            let draw = selection.and_then(|selection| selection.draw).unwrap_or(NO_DRAW);
            self.words.extend([adjustments_offset as u32, adjustment_count as u32]);
            self.words.extend([draw.temperature, draw.top_p, draw.min_p, draw.share].map(f32::to_bits));
            adjustments_offset += WORDS_PER_ADJUSTMENT * adjustment_count;
        }
        for adjustment in step.row_selections().flatten().flat_map(|selection| &selection.adjustments) {
            self.words.push(adjustment.id);
            self.words
                .extend([adjustment.bias, adjustment.repetition_penalty, adjustment.output_penalty].map(f32::to_bits));
        }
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
    // The two extra words are the token's entries in the list of sampled tokens and in that of attention.
    let token_words = WORDS_PER_TOKEN + 2 + program.rope_rotation_length() + embedding_words;
    let selection_words = WORDS_PER_SELECTION + WORDS_PER_ADJUSTMENT * MAX_ADJUSTMENTS;

    let words = HEADER_WORDS
        + capacity.max_step_tokens * token_words
        + max_spans * span_words
        + capacity.rows(Rows::Sampled) * selection_words;
    (words * WORD_BYTES).next_multiple_of(wgpu::MAP_ALIGNMENT as usize)
}
