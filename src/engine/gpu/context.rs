//! A wgpu device, with its failures turned from panics into errors.

use std::{
    cell::Cell,
    sync::{Arc, Mutex, PoisonError},
};

use wgpu::BufferUsages as Usage;

use super::GpuAdapter;
use crate::error::{Error, Result, root_cause};

pub(in crate::engine) struct GpuContext {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub name: String,
    /// The largest buffer that a kernel can see, in bytes.
    pub binding_limit: usize,
    pub counters: Cell<CallCounts>,
    /// The first thing that went wrong. wgpu reports through callbacks.
    fault: Arc<Mutex<Option<String>>>,
}

/// What has been asked of the device so far. Every such call goes through the context.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::engine) struct CallCounts {
    pub buffers: usize,
    pub bind_groups: usize,
    pub submits: usize,
    pub dispatches: usize,
    pub bytes_read: usize,
}

/// The device has no room for a buffer.
pub(in crate::engine) struct OutOfDeviceMemory(pub String);

impl GpuContext {
    pub fn new(adapter: &GpuAdapter) -> Result<Self> {
        let (name, limits) = (adapter.info().name, adapter.0.limits());
        // Kernels index with 32 bits.
        let binding_limit = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31) as usize;
        let required_features = adapter.0.features()
            & (wgpu::Features::SUBGROUP | wgpu::Features::SHADER_INT64 | wgpu::Features::TIMESTAMP_QUERY);
        let descriptor = wgpu::DeviceDescriptor { required_features, required_limits: limits, ..Default::default() };
        let (device, queue) =
            pollster::block_on(adapter.0.request_device(&descriptor)).map_err(|error| failed(&name, error))?;
        let fault = Arc::new(Mutex::new(None));
        let note = |fault: &Arc<Mutex<Option<String>>>| {
            let fault = fault.clone();
            move |cause: String| _ = fault.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(cause)
        };
        let (on_error, on_loss) = (note(&fault), note(&fault));
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| on_error(error.to_string())));
        device.set_device_lost_callback(move |_, cause| on_loss(format!("the device was lost: {cause}")));
        Ok(Self { device, queue, name, binding_limit, counters: Cell::default(), fault })
    }

    /// A zeroed buffer that kernels can bind.
    pub fn storage(&self, bytes: usize) -> Result<wgpu::Buffer, OutOfDeviceMemory> {
        if bytes > self.binding_limit {
            let size = |count: usize| crate::progress::bytes(count as u64);
            return Err(OutOfDeviceMemory(format!(
                "one buffer needs {}, and the limit is {}",
                size(bytes),
                size(self.binding_limit)
            )));
        }
        self.buffer(bytes, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST)
    }

    pub fn readback(&self, bytes: usize) -> Result<wgpu::Buffer, OutOfDeviceMemory> {
        self.buffer(bytes, Usage::MAP_READ | Usage::COPY_DST)
    }

    pub fn staging(&self, bytes: usize) -> Result<wgpu::Buffer, OutOfDeviceMemory> {
        self.buffer(bytes, Usage::MAP_WRITE | Usage::COPY_SRC)
    }

    pub fn filled(&self, contents: &[u8]) -> Result<wgpu::Buffer, OutOfDeviceMemory> {
        let buffer = self.storage(contents.len())?;
        self.guarded(|| {
            self.queue.write_buffer(&buffer, 0, contents);
            self.queue.submit([]);
        })?;
        // Waiting frees the staging copy, so that loading never holds a model twice.
        self.device.poll(wgpu::PollType::wait_indefinitely()).map_err(|error| OutOfDeviceMemory(error.to_string()))?;
        Ok(buffer)
    }

    pub fn bind<'a>(
        &self,
        layout: &wgpu::BindGroupLayout,
        buffers: impl Iterator<Item = &'a wgpu::Buffer>,
    ) -> wgpu::BindGroup {
        self.counters.update(|old| CallCounts { bind_groups: old.bind_groups + 1, ..old });
        let entries: Vec<_> = (0..)
            .zip(buffers)
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() })
            .collect();
        self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
    }

    pub fn submit(&self, encoder: wgpu::CommandEncoder, dispatches: usize) {
        self.counters.update(|old| CallCounts {
            submits: old.submits + 1,
            dispatches: old.dispatches + dispatches,
            ..old
        });
        self.queue.submit([encoder.finish()]);
    }

    pub fn buffer(&self, bytes: usize, usage: Usage) -> Result<wgpu::Buffer, OutOfDeviceMemory> {
        self.counters.update(|old| CallCounts { buffers: old.buffers + 1, ..old });
        let descriptor = wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false };
        self.guarded(|| self.device.create_buffer(&descriptor))
    }

    fn guarded<T>(&self, allocate: impl FnOnce() -> T) -> Result<T, OutOfDeviceMemory> {
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let made = allocate();
        match pollster::block_on(scope.pop()) {
            Some(_) => Err(OutOfDeviceMemory("it ran out of memory".into())),
            None => Ok(made),
        }
    }

    /// Waits for all submitted work.
    pub fn wait(&self) -> Result<()> {
        self.check()?;
        self.device
            .poll(wgpu::PollType::wait_indefinitely())
            .map_err(|error| failed(&self.name, root_cause(&error)))?;
        self.check()
    }

    /// Fills the start of a mapped staging buffer, and hands it to the device.
    pub fn write(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        buffer
            .get_mapped_range_mut(..bytes.len() as u64)
            .map_err(|error| failed(&self.name, error))?
            .copy_from_slice(bytes);
        buffer.unmap();
        Ok(())
    }

    /// Waits, and lends the first `bytes` bytes of a read-back buffer to `read`.
    pub fn read(&self, buffer: &wgpu::Buffer, bytes: usize, read: impl FnOnce(&[u8])) -> Result<()> {
        if bytes == 0 {
            // Steps must not pile up in the queue: a request that arrives now belongs in the next one.
            return self.wait();
        }
        self.counters.update(|old| CallCounts { bytes_read: old.bytes_read + bytes, ..old });
        // If mapping fails, so does getting the range.
        buffer.map_async(wgpu::MapMode::Read, ..bytes as u64, |_| {});
        self.wait()?;
        read(&buffer.get_mapped_range(..bytes as u64).map_err(|error| failed(&self.name, error))?);
        buffer.unmap();
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        match &*self.fault.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(cause) => Err(failed(&self.name, cause)),
            None => Ok(()),
        }
    }
}

fn failed(name: &str, cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("{name} failed: {cause}"))
        .fix("update the driver, pick another row of `inferlab adapters`, or set `adapter: cpu`")
}
