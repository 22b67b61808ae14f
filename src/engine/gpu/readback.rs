//! Brings a step's logits to the host: what it selected from each row, and whole rows only where a request needs them.

use super::{
    context::{GpuContext, OutOfDeviceMemory},
    step_shape::StepShape,
    tensor::GpuTensor,
};
use crate::{
    engine::{
        config::Precision,
        program::{Candidate, Logits, MAX_TOP_K, Step},
    },
    error::Result,
};

/// The number of workgroups that share a row in the first pass of `shaders/top_k.wgsl`.
pub(super) const TOP_K_WORKGROUPS: usize = 64;

/// One entry of a top-k result. The first entry of a result holds the bits of the largest logit and of
/// `Σ exp(logit − largest)`. Each of the others holds a candidate's sort key and its inverted id.
type TopKEntry = [u32; 2];

/// The id of a drawn token, and the bits of its logit.
type DrawEntry = [u32; 2];

/// The buffers through which logits reach the host.
pub(super) struct Readback {
    vocabulary: usize,
    /// The results of the first top-k pass: one for each row and workgroup.
    pub partial_top_k: wgpu::Buffer,
    /// The results of the second top-k pass: one for each row.
    pub top_k: wgpu::Buffer,
    /// The weight of every token of every row, from which `shaders/draw_token.wgsl` draws.
    pub draw_weights: GpuTensor,
    /// The drawn token of each row.
    pub draws: wgpu::Buffer,
    /// The buffer that the host maps. It holds every row's top-k result, every row's draw, and then the whole rows.
    host_buffer: wgpu::Buffer,
    /// The last step's candidates: `[sampled rows, k]`.
    candidates: Vec<Candidate>,
    /// The last step's `ln Σ exp(logit − largest)` for each sampled row.
    log_sums: Vec<f32>,
    /// The last step's draw for each sampled row, if any row had one.
    drawn: Vec<Candidate>,
    /// The rows of the last step that were needed whole.
    whole_rows: Vec<f32>,
}

impl Readback {
    pub fn new(context: &GpuContext, max_rows: usize, vocabulary: usize) -> Result<Self, OutOfDeviceMemory> {
        let top_k_bytes = top_k_bytes(max_rows, MAX_TOP_K);
        let draw_bytes = max_rows * size_of::<DrawEntry>();
        let whole_row_bytes = max_rows * vocabulary * size_of::<f32>();
        Ok(Self {
            vocabulary,
            partial_top_k: context.create_storage_buffer(TOP_K_WORKGROUPS * top_k_bytes)?,
            top_k: context.create_storage_buffer(top_k_bytes)?,
            draw_weights: GpuTensor::zeroed(context, max_rows, vocabulary, Precision::Fp32)?,
            draws: context.create_storage_buffer(draw_bytes)?,
            host_buffer: context.create_readback_buffer(top_k_bytes + draw_bytes + whole_row_bytes)?,
            drawn: Vec::new(),
            candidates: Vec::new(),
            log_sums: Vec::new(),
            whole_rows: Vec::new(),
        })
    }

    /// Records the copies of a step's results to the host's buffer, and returns how many bytes they fill.
    pub fn record_copies(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        logits: &GpuTensor,
        step: &Step,
        shape: StepShape,
    ) -> usize {
        let mut filled_bytes = top_k_bytes(shape.sampled, shape.top_k);
        encoder.copy_buffer_to_buffer(&self.top_k, 0, &self.host_buffer, 0, filled_bytes as u64);
        encoder.copy_buffer_to_buffer(&self.draws, 0, &self.host_buffer, filled_bytes as u64, draw_bytes(shape) as u64);
        filled_bytes += draw_bytes(shape);

        let row_bytes = self.vocabulary * size_of::<f32>();
        for (row, selection) in step.row_selections().enumerate() {
            if selection.is_none() {
                let source = row as u64 * logits.row_bytes();
                let destination = filled_bytes as u64;
                encoder.copy_buffer_to_buffer(&logits.buffer, source, &self.host_buffer, destination, row_bytes as u64);
                filled_bytes += row_bytes;
            }
        }
        filled_bytes
    }

    /// Waits for the step, and returns the logits of its sampled rows. `filled_bytes` comes from `record_copies`.
    pub fn read_logits(
        &mut self,
        context: &GpuContext,
        filled_bytes: usize,
        step: &Step,
        shape: StepShape,
    ) -> Result<Vec<Logits<'_>>> {
        self.candidates.clear();
        self.log_sums.clear();
        self.drawn.clear();
        self.whole_rows.clear();
        context.wait_and_read(&self.host_buffer, filled_bytes, |bytes| {
            let (results, rest) = bytes.split_at(top_k_bytes(shape.sampled, shape.top_k));
            let (draws, whole_rows) = rest.split_at(draw_bytes(shape));
            for &[id, logit_bits] in bytemuck::cast_slice::<_, DrawEntry>(draws) {
                self.drawn.push(Candidate { id, logit: f32::from_bits(logit_bits) });
            }
            self.whole_rows.extend_from_slice(bytemuck::cast_slice(whole_rows));
            for result in bytemuck::cast_slice::<_, TopKEntry>(results).chunks(shape.top_k + 1) {
                let [_, sum_bits] = result[0];
                self.log_sums.push(f32::from_bits(sum_bits).ln());
                self.candidates.extend(result[1..].iter().map(decode_candidate));
            }
        })?;

        let mut whole_rows = self.whole_rows.chunks(self.vocabulary);
        let candidate_count = shape.top_k.min(self.vocabulary);
        let logits = step.row_selections().enumerate().map(|(row, selection)| match selection {
            Some(selection) => Logits::TopK {
                candidates: &self.candidates[row * shape.top_k..][..candidate_count],
                log_sum_exp: self.log_sums[row],
                drawn: selection.draw.map(|_| self.drawn[row]),
            },
            None => Logits::All(whole_rows.next().unwrap_or_default()),
        });
        Ok(logits.collect())
    }

    /// Records the copies of some whole rows of the last step's logits to the host's buffer.
    pub fn record_row_copies(&self, encoder: &mut wgpu::CommandEncoder, logits: &GpuTensor, rows: &[usize]) {
        let row_bytes = (self.vocabulary * size_of::<f32>()) as u64;
        for (position, &row) in (0..).zip(rows) {
            let source = row as u64 * logits.row_bytes();
            encoder.copy_buffer_to_buffer(&logits.buffer, source, &self.host_buffer, position * row_bytes, row_bytes);
        }
    }

    /// Waits for the copies from `record_row_copies`, and returns their rows.
    pub fn read_whole_rows(&mut self, context: &GpuContext, row_count: usize) -> Result<Vec<&[f32]>> {
        self.whole_rows.clear();
        let filled_bytes = row_count * self.vocabulary * size_of::<f32>();
        context.wait_and_read(&self.host_buffer, filled_bytes, |bytes| {
            self.whole_rows.extend_from_slice(bytemuck::cast_slice(bytes));
        })?;
        Ok(self.whole_rows.chunks(self.vocabulary).collect())
    }
}

/// Returns the size of the top-k results of so many rows.
fn top_k_bytes(rows: usize, k: usize) -> usize {
    if k == 0 { 0 } else { rows * (k + 1) * size_of::<TopKEntry>() }
}

fn draw_bytes(shape: StepShape) -> usize {
    if shape.has_draws { shape.sampled * size_of::<DrawEntry>() } else { 0 }
}

/// Undoes the shader's encoding, in which a larger pair of integers means a better candidate.
fn decode_candidate(&[sort_key, inverted_id]: &TopKEntry) -> Candidate {
    const SIGN_BIT: u32 = 1 << 31;
    let logit_bits = if sort_key & SIGN_BIT != 0 { sort_key ^ SIGN_BIT } else { !sort_key };
    Candidate { id: !inverted_id, logit: f32::from_bits(logit_bits) }
}
