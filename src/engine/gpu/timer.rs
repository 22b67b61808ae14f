//! Times each dispatch of a step with timestamp queries.

use std::time::Duration;

use super::{
    context::{GpuContext, OutOfDeviceMemory},
    dispatch::StepDispatch,
};
use crate::{
    engine::program::OpMeasurement,
    error::{Error, Result},
};

/// The ticks at the start and at the end of one dispatch.
type Timestamps = [u64; 2];

const QUERIES_PER_DISPATCH: u32 = 2;
const DISPATCHES_PER_QUERY_SET: usize = (wgpu::QUERY_SET_MAX_QUERIES / QUERIES_PER_DISPATCH) as usize;

/// The queries and buffers with which a step is profiled.
pub(super) struct DispatchTimer {
    query_sets: Vec<wgpu::QuerySet>,
    /// The buffer into which the device resolves the queries.
    resolve_buffer: wgpu::Buffer,
    /// The copy of that buffer which the host maps.
    host_buffer: wgpu::Buffer,
}

impl DispatchTimer {
    pub fn new(context: &GpuContext, max_dispatches: usize) -> Result<Self> {
        let cannot_profile = |cause: &str| {
            Error::unavailable(format!("{} cannot be profiled: {cause}", context.name)).fix("run without a profile")
        };
        let out_of_memory = |OutOfDeviceMemory(cause)| cannot_profile(&cause);
        if !context.has_feature(wgpu::Features::TIMESTAMP_QUERY) {
            return Err(cannot_profile("it has no timestamp queries"));
        }

        let descriptor = wgpu::QuerySetDescriptor {
            label: None,
            ty: wgpu::QueryType::Timestamp,
            count: QUERIES_PER_DISPATCH * DISPATCHES_PER_QUERY_SET as u32,
        };
        let set_count = max_dispatches.div_ceil(DISPATCHES_PER_QUERY_SET);
        let bytes = timestamp_bytes(max_dispatches);
        let resolve_usage = wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC;
        Ok(Self {
            query_sets: (0..set_count).map(|_| context.device.create_query_set(&descriptor)).collect(),
            resolve_buffer: context.create_buffer(bytes, resolve_usage).map_err(out_of_memory)?,
            host_buffer: context.create_readback_buffer(bytes).map_err(out_of_memory)?,
        })
    }

    /// Encodes each submit of a step. A dispatch gets a timed pass of its own, as not every device can take a
    /// timestamp within a pass.
    pub fn encode(&self, context: &GpuContext, submits: &[&[StepDispatch]]) -> Vec<wgpu::CommandBuffer> {
        let mut encoders = Vec::new();
        let mut dispatch_count = 0;
        for dispatches in submits {
            let mut encoder = context.create_encoder();
            for dispatch in *dispatches {
                let first_query = (dispatch_count % DISPATCHES_PER_QUERY_SET) as u32 * QUERIES_PER_DISPATCH;
                let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
                    query_set: &self.query_sets[dispatch_count / DISPATCHES_PER_QUERY_SET],
                    beginning_of_pass_write_index: Some(first_query),
                    end_of_pass_write_index: Some(first_query + 1),
                });
                let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
                dispatch.record(&mut encoder.begin_compute_pass(&descriptor));
                dispatch_count += 1;
            }
            encoders.push(encoder);
        }
        if let Some(last) = encoders.last_mut() {
            self.record_copies(last, dispatch_count);
        }
        encoders.into_iter().map(wgpu::CommandEncoder::finish).collect()
    }

    fn record_copies(&self, encoder: &mut wgpu::CommandEncoder, dispatch_count: usize) {
        for (query_set, first) in self.query_sets.iter().zip((0..dispatch_count).step_by(DISPATCHES_PER_QUERY_SET)) {
            let queries = (dispatch_count - first).min(DISPATCHES_PER_QUERY_SET) as u32 * QUERIES_PER_DISPATCH;
            encoder.resolve_query_set(query_set, 0..queries, &self.resolve_buffer, timestamp_bytes(first) as u64);
        }
        let bytes = timestamp_bytes(dispatch_count) as u64;
        encoder.copy_buffer_to_buffer(&self.resolve_buffer, 0, &self.host_buffer, 0, bytes);
    }

    /// Waits for the step, and adds each dispatch's time to the time of its op.
    pub fn add_times(
        &self,
        context: &GpuContext,
        dispatches: &[StepDispatch],
        measurements: &mut [OpMeasurement],
    ) -> Result<()> {
        let nanoseconds_per_tick = f64::from(context.queue.get_timestamp_period());
        context.wait_and_read(&self.host_buffer, timestamp_bytes(dispatches.len()), |bytes| {
            let timestamps: &[Timestamps] = bytemuck::cast_slice(bytes);
            for (dispatch, &[start, end]) in dispatches.iter().zip(timestamps) {
                let nanoseconds = end.saturating_sub(start) as f64 * nanoseconds_per_tick;
                measurements[dispatch.op_index()].time += Duration::from_nanos(nanoseconds as u64);
            }
        })
    }
}

fn timestamp_bytes(dispatch_count: usize) -> usize {
    dispatch_count * size_of::<Timestamps>()
}
