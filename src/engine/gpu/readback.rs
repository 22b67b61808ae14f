//! Brings a step's logits to the host: a few candidates of each row, and whole rows only where a request needs them.

use super::{
    context::{GpuContext, OutOfDeviceMemory},
    memory::GpuTensor,
    upload::StepShape,
};
use crate::{
    engine::program::{Candidate, Logits, MOST_CANDIDATES, Step},
    error::Result,
};

/// The workgroups that share a row in the first pass of `shaders/pick.wgsl`.
pub(super) const GROUPS: usize = 64;

/// The bytes of one result of that shader.
fn result_bytes(candidates: usize) -> usize {
    if candidates == 0 { 0 } else { 8 * (candidates + 1) }
}

pub(super) struct Readback {
    width: usize,
    pub slices: wgpu::Buffer,
    pub picked: wgpu::Buffer,
    /// Every row's candidates, and then the whole rows.
    mapped: wgpu::Buffer,
    candidates: Vec<Candidate>,
    log_totals: Vec<f32>,
    whole: Vec<f32>,
}

/// Whether each sampled row is needed whole.
fn needs_whole(step: &Step) -> impl Iterator<Item = bool> {
    step.spans.iter().flat_map(|span| std::iter::repeat_n(span.candidates.is_none(), span.sampled))
}

impl Readback {
    pub fn new(context: &GpuContext, rows: usize, width: usize) -> Result<Self, OutOfDeviceMemory> {
        let picked = rows * result_bytes(MOST_CANDIDATES);
        Ok(Self {
            width,
            slices: context.storage(GROUPS * picked)?,
            picked: context.storage(picked)?,
            mapped: context.readback(picked + 4 * rows * width)?,
            candidates: Vec::new(),
            log_totals: Vec::new(),
            whole: Vec::new(),
        })
    }

    /// Records the copies, and says how many bytes they make.
    pub fn request(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        logits: &GpuTensor,
        step: &Step,
        shape: StepShape,
    ) -> usize {
        let mut size = shape.sampled * result_bytes(shape.candidates);
        encoder.copy_buffer_to_buffer(&self.picked, 0, &self.mapped, 0, size as u64);
        for (row, _) in (0..).zip(needs_whole(step)).filter(|(_, is_whole)| *is_whole) {
            encoder.copy_buffer_to_buffer(
                &logits.buffer,
                row * logits.row_bytes(),
                &self.mapped,
                size as u64,
                4 * self.width as u64,
            );
            size += 4 * self.width;
        }
        size
    }

    /// Waits for the step.
    pub fn collect(
        &mut self,
        context: &GpuContext,
        size: usize,
        step: &Step,
        shape: StepShape,
    ) -> Result<Vec<Logits<'_>>> {
        let Self { candidates, log_totals, whole, width, .. } = self;
        candidates.clear();
        log_totals.clear();
        whole.clear();
        context.read(&self.mapped, size, |bytes| {
            let (results, rows) = bytes.split_at(shape.sampled * result_bytes(shape.candidates));
            whole.extend_from_slice(bytemuck::cast_slice(rows));
            for result in bytemuck::cast_slice::<_, [u32; 2]>(results).chunks(shape.candidates + 1) {
                log_totals.push(f32::from_bits(result[0][1]).ln());
                let logit = |key: u32| f32::from_bits(if key >> 31 == 1 { key ^ 1 << 31 } else { !key });
                candidates.extend(result[1..].iter().map(|&[key, id]| Candidate { id: !id, logit: logit(key) }));
            }
        })?;
        let mut rows = whole.chunks(*width);
        let logits = needs_whole(step).enumerate().map(|(row, is_whole)| match is_whole {
            true => Logits::All(rows.next().unwrap_or_default()),
            false => {
                Logits::Best(&candidates[row * shape.candidates..][..shape.candidates.min(*width)], log_totals[row])
            }
        });
        Ok(logits.collect())
    }
}
