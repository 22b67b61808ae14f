//! Wraps a wgpu device so that its failures become errors instead of panics, and counts the calls made to it.

use std::{
    fmt::Display,
    sync::{Arc, Mutex, OnceLock},
};

use wgpu::{BufferUsages, Features};

use super::{adapter::GpuAdapter, features::AdapterFeatures, pipeline::PipelineCache};
use crate::{
    error::{Error, Result, root_cause},
    mutex::lock,
    progress,
};

/// The limit on a binding on any device, because kernels index with 32 bits.
const MAX_BINDING_BYTES: u64 = 1 << 31;
/// An upload passes through staging memory in pieces of this size. Some cards have only 256 MiB of that memory, and
/// running out of it loses the device.
const UPLOAD_PIECE_BYTES: usize = 16 << 20;

/// An open wgpu device. Its clones share the device, its pipelines and its failure.
#[derive(Clone)]
pub(in crate::engine) struct GpuContext {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub name: String,
    pub features: AdapterFeatures,
    /// The size of the largest buffer that a kernel can bind.
    pub max_binding_bytes: usize,
    pub(super) pipelines: Arc<PipelineCache>,
    pub call_counts: Arc<Mutex<CallCounts>>,
    /// The cause of the device's first failure, which wgpu reports through a callback.
    first_failure: Arc<OnceLock<String>>,
}

/// Whether a device is opened with cooperative matrices, if it has them. wgpu calls that feature experimental.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum MatrixUnits {
    Enabled,
    Disabled,
}

/// Counts what has been asked of the device so far. Every such call goes through the context.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::engine) struct CallCounts {
    pub buffers: usize,
    pub bind_groups: usize,
    pub submits: usize,
    /// The dispatches that were recorded for steps, whether ahead of time or not.
    pub dispatches: usize,
    pub largest_upload_bytes: usize,
    pub bytes_read: usize,
}

/// The reason why the device has no room for a buffer.
#[derive(Debug)]
pub(in crate::engine) struct OutOfDeviceMemory(pub String);

impl GpuContext {
    pub fn new(adapter: &GpuAdapter, matrix_units: MatrixUnits) -> Result<Self> {
        let name = adapter.info().name;
        let limits = adapter.0.limits();
        let max_binding_bytes =
            limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(MAX_BINDING_BYTES) as usize;
        let features = adapter.features();
        let useful_features =
            Features::SUBGROUP | Features::SHADER_INT64 | Features::SHADER_F16 | Features::TIMESTAMP_QUERY;
        let mut descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.0.features() & useful_features,
            required_limits: limits,
            ..Default::default()
        };
        if matrix_units == MatrixUnits::Enabled && features.matrix_size.is_some() {
            descriptor.required_features |= Features::EXPERIMENTAL_COOPERATIVE_MATRIX;
            // SAFETY: the only experimental feature is used with a size that the adapter lists, on workgroup memory.
            #[allow(unsafe_code)]
            let acknowledgement = unsafe { wgpu::ExperimentalFeatures::enabled() };
            descriptor.experimental_features = acknowledgement;
        }
        let (device, queue) =
            pollster::block_on(adapter.0.request_device(&descriptor)).map_err(|error| device_error(&name, error))?;
        let first_failure = capture_first_failure(&device);
        Ok(Self {
            device,
            queue,
            name,
            features,
            max_binding_bytes,
            pipelines: Arc::default(),
            call_counts: Arc::default(),
            first_failure,
        })
    }

    pub fn has_feature(&self, feature: Features) -> bool {
        self.device.features().contains(feature)
    }

    /// Creates a zeroed buffer that kernels can bind.
    pub fn create_storage_buffer(&self, bytes: usize) -> Result<wgpu::Buffer, OutOfDeviceMemory> {
        if bytes > self.max_binding_bytes {
            let needed = progress::format_bytes(bytes as u64);
            let limit = progress::format_bytes(self.max_binding_bytes as u64);
            return Err(OutOfDeviceMemory(format!("one buffer needs {needed}, and the limit is {limit}")));
        }
        self.create_buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    /// Creates a buffer that the host can map for reading.
    pub fn create_readback_buffer(&self, bytes: usize) -> Result<wgpu::Buffer, OutOfDeviceMemory> {
        self.create_buffer(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
    }

    /// Creates a buffer that the host can map for writing.
    pub fn create_staging_buffer(&self, bytes: usize) -> Result<wgpu::Buffer, OutOfDeviceMemory> {
        self.create_buffer(bytes, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC)
    }

    pub fn create_buffer(&self, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer, OutOfDeviceMemory> {
        self.count_call(|counts| counts.buffers += 1);
        let descriptor = wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false };
        self.catch_out_of_memory(|| self.device.create_buffer(&descriptor))
    }

    /// Creates a buffer that kernels can bind, and waits until it holds `contents`.
    pub fn upload_storage_buffer(&self, contents: &[u8]) -> Result<wgpu::Buffer, OutOfDeviceMemory> {
        let buffer = self.create_storage_buffer(contents.len())?;
        for (index, piece) in contents.chunks(UPLOAD_PIECE_BYTES).enumerate() {
            self.count_call(|counts| counts.largest_upload_bytes = counts.largest_upload_bytes.max(piece.len()));
            self.catch_out_of_memory(|| {
                self.queue.write_buffer(&buffer, (index * UPLOAD_PIECE_BYTES) as u64, piece);
                self.queue.submit([]);
            })?;
            // Waiting frees the staging copy.
            let finished = self.device.poll(wgpu::PollType::wait_indefinitely());
            finished.map_err(|error| OutOfDeviceMemory(error.to_string()))?;
        }
        Ok(buffer)
    }

    /// Creates a bind group in which the buffers are numbered from zero.
    pub fn create_bind_group(&self, layout: &wgpu::BindGroupLayout, buffers: &[&wgpu::Buffer]) -> wgpu::BindGroup {
        self.count_call(|counts| counts.bind_groups += 1);
        let mut entries = Vec::new();
        for (index, buffer) in buffers.iter().enumerate() {
            entries.push(wgpu::BindGroupEntry { binding: index as u32, resource: buffer.as_entire_binding() });
        }
        self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
    }

    pub fn create_encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    pub fn submit(&self, commands: impl IntoIterator<Item = wgpu::CommandBuffer>) {
        self.count_call(|counts| counts.submits += 1);
        self.queue.submit(commands);
    }

    /// Waits for all submitted work.
    pub fn wait(&self) -> Result<()> {
        self.check_failure()?;
        self.device
            .poll(wgpu::PollType::wait_indefinitely())
            .map_err(|error| device_error(&self.name, root_cause(&error)))?;
        self.check_failure()
    }

    /// Fills the start of a mapped staging buffer, and hands the buffer back to the device.
    pub fn write_and_unmap(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        buffer
            .get_mapped_range_mut(..bytes.len() as u64)
            .map_err(|error| device_error(&self.name, error))?
            .copy_from_slice(bytes);
        buffer.unmap();
        Ok(())
    }

    /// Waits for all submitted work, and then passes the first `bytes` bytes of a read-back buffer to `read`.
    pub fn wait_and_read(&self, buffer: &wgpu::Buffer, bytes: usize, read: impl FnOnce(&[u8])) -> Result<()> {
        if bytes == 0 {
            // Steps must not pile up in the queue: a request that arrives now belongs in the next one.
            return self.wait();
        }
        self.count_call(|counts| counts.bytes_read += bytes);
        // The callback ignores a failure, as getting the range then fails too.
        buffer.map_async(wgpu::MapMode::Read, ..bytes as u64, |_| {});
        self.wait()?;
        read(&buffer.get_mapped_range(..bytes as u64).map_err(|error| device_error(&self.name, error))?);
        buffer.unmap();
        Ok(())
    }

    /// Returns the error for a buffer that is no part of a model.
    pub fn out_of_memory(&self, OutOfDeviceMemory(cause): OutOfDeviceMemory) -> Error {
        Error::unavailable(format!("{} has no room for a buffer: {cause}", self.name))
            .fix("stop the other programs that use the device")
    }

    /// Returns an error if the device has ever failed.
    pub fn check_failure(&self) -> Result<()> {
        match self.first_failure.get() {
            Some(cause) => Err(device_error(&self.name, cause)),
            None => Ok(()),
        }
    }

    fn catch_out_of_memory<T>(&self, allocate: impl FnOnce() -> T) -> Result<T, OutOfDeviceMemory> {
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let allocation = allocate();
        match pollster::block_on(scope.pop()) {
            Some(_) => Err(OutOfDeviceMemory("it ran out of memory".into())),
            None => Ok(allocation),
        }
    }

    pub fn count_call(&self, update: impl FnOnce(&mut CallCounts)) {
        update(&mut lock(&self.call_counts));
    }
}

/// Installs the device's error callbacks, and returns the cell in which they leave the first cause.
fn capture_first_failure(device: &wgpu::Device) -> Arc<OnceLock<String>> {
    let first_failure = Arc::new(OnceLock::new());

    let failure = first_failure.clone();
    device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
        failure.get_or_init(|| error.to_string());
    }));

    let failure = first_failure.clone();
    device.set_device_lost_callback(move |_, cause| {
        failure.get_or_init(|| format!("the device was lost: {cause}"));
    });
    first_failure
}

fn device_error(name: &str, cause: impl Display) -> Error {
    Error::unavailable(format!("{name} failed: {cause}"))
        .fix("update the driver, pick another row of `inferlab adapters`, or set `adapter: cpu`")
}
