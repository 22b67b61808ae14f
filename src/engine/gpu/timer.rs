//! Times each dispatch of a step with timestamp queries.

use std::time::Duration;

use super::{
    context::{GpuContext, OutOfDeviceMemory},
    kernel::Dispatch,
};
use crate::error::{Error, Result};

/// Dispatches that one query set has room for.
const SET: usize = wgpu::QUERY_SET_MAX_QUERIES as usize / 2;

pub(super) struct Timer {
    sets: Vec<wgpu::QuerySet>,
    resolved: wgpu::Buffer,
    mapped: wgpu::Buffer,
}

impl Timer {
    pub fn new(context: &GpuContext, dispatches: usize) -> Result<Self> {
        let refuse = |cause: &str| {
            Error::unavailable(format!("{} cannot be profiled: {cause}", context.name)).fix("run without a profile")
        };
        if !context.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Err(refuse("it has no timestamp queries"));
        }
        let set = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 * SET as u32 };
        let resolved =
            context.buffer(16 * dispatches, wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC);
        Ok(Self {
            sets: (0..dispatches.div_ceil(SET)).map(|_| context.device.create_query_set(&set)).collect(),
            resolved: resolved.map_err(|OutOfDeviceMemory(cause)| refuse(&cause))?,
            mapped: context.readback(16 * dispatches).map_err(|OutOfDeviceMemory(cause)| refuse(&cause))?,
        })
    }

    /// Gives each dispatch a pass of its own, as not every device can take the time within one.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, chosen: &[(&Dispatch, [u32; 3])]) {
        for ((chosen, query_set), offset) in chosen.chunks(SET).zip(&self.sets).zip((0..).step_by(16 * SET)) {
            for ((dispatch, groups), at) in chosen.iter().zip((0..).step_by(2)) {
                let writes = wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: Some(at),
                    end_of_pass_write_index: Some(at + 1),
                };
                dispatch.record(
                    &mut encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
                        label: None,
                        timestamp_writes: Some(writes),
                    }),
                    *groups,
                );
            }
            encoder.resolve_query_set(query_set, 0..2 * chosen.len() as u32, &self.resolved, offset);
        }
        encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.mapped, 0, 16 * chosen.len() as u64);
    }

    /// Waits for the step, and adds each dispatch's time to its op's.
    pub fn collect(
        &self,
        context: &GpuContext,
        chosen: &[(&Dispatch, [u32; 3])],
        times: &mut [Duration],
    ) -> Result<()> {
        let nanoseconds_a_tick = f64::from(context.queue.get_timestamp_period());
        context.read(&self.mapped, 16 * chosen.len(), |bytes| {
            for ((dispatch, _), [start, end]) in chosen.iter().zip(bytemuck::cast_slice::<_, [u64; 2]>(bytes)) {
                times[dispatch.op] +=
                    Duration::from_nanos((end.saturating_sub(*start) as f64 * nanoseconds_a_tick) as u64);
            }
        })
    }
}
