//! Measures a device's peak memory bandwidth and f32 arithmetic, which bound how fast any engine can run on it.
#![allow(unsafe_code, reason = "the widest instructions are chosen at run time")]

use std::{hint::black_box, thread, time::Instant};

use crate::common::BenchResult;

/// The size of the memory that the CPU reads, which is far larger than any cache.
const BUFFER_BYTES: usize = 1 << 30;
/// Each rate is the best of this many attempts.
const ATTEMPTS: usize = 4;

/// The peak rates of a device.
pub struct Roofline {
    /// On the CPU, the rate of reading. On a GPU, the rate of a copy, counting both the read and the write.
    pub bytes_per_s: f64,
    /// This is not measured on a GPU.
    pub flops_per_s: Option<f64>,
}

impl Roofline {
    /// Measures the device that the engine describes as `device`. A software adapter is measured as the CPU.
    pub fn measure(device: &str) -> BenchResult<Self> {
        match find_gpu(device) {
            Some(adapter) => Ok(Self { bytes_per_s: gpu_copy_rate(&adapter)?, flops_per_s: None }),
            None => Self::measure_cpu(),
        }
    }

    fn measure_cpu() -> BenchResult<Self> {
        let threads = thread::available_parallelism()?.get();
        let mut memory = memmap2::MmapMut::map_anon(BUFFER_BYTES)?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        memory.fill(1);

        let chunks: Vec<&[u8]> = memory.chunks(BUFFER_BYTES.div_ceil(threads)).collect();
        let bytes_per_s = best_rate(threads, |thread_index| read_cache_lines(chunks[thread_index]));
        let flops_per_s = best_rate(threads, |_| run_widest_fma());
        Ok(Self { bytes_per_s, flops_per_s: Some(flops_per_s) })
    }
}

fn find_gpu(device: &str) -> Option<wgpu::Adapter> {
    if !device.starts_with("wgpu") {
        return None;
    }
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    adapters.into_iter().find(|adapter| {
        let info = adapter.get_info();
        device.contains(&info.name) && info.device_type != wgpu::DeviceType::Cpu
    })
}

/// Runs `work` on all threads at once, and returns the best total amount per second.
///
/// `work` takes the index of its thread, and returns the amount that it did.
fn best_rate(threads: usize, work: impl Fn(usize) -> usize + Sync) -> f64 {
    let work = &work;
    let mut best: f64 = 0.0;
    for _ in 0..ATTEMPTS {
        let started = Instant::now();
        let amount: usize = thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|index| scope.spawn(move || work(index))).collect();
            workers.into_iter().map(|worker| worker.join().unwrap_or(0)).sum()
        });
        best = best.max(amount as f64 / started.elapsed().as_secs_f64());
    }
    best
}

/// Touches every cache line of `bytes`, in several streams at once. Returns the number of bytes covered.
fn read_cache_lines(bytes: &[u8]) -> usize {
    const STREAMS: usize = 4;
    const CACHE_LINE_BYTES: usize = 64;

    let stream_bytes = bytes.len() / STREAMS;
    let mut checksum = 0u8;
    for offset in (0..stream_bytes).step_by(CACHE_LINE_BYTES) {
        for stream in 0..STREAMS {
            checksum ^= bytes[stream * stream_bytes + offset];
        }
    }
    black_box(checksum);
    STREAMS * stream_bytes
}

/// Runs `LANES` independent chains of fused multiply-adds, and returns the number of floating-point operations.
#[inline(always)]
fn run_fma_chains<const LANES: usize>() -> usize {
    const STEPS: usize = 20_000_000;
    const FLOPS_PER_FMA: usize = 2;

    let mut sums = black_box([1.0f32; LANES]);
    let operand = black_box(0.5f32);
    for _ in 0..STEPS {
        for sum in &mut sums {
            *sum = sum.mul_add(operand, operand);
        }
    }
    black_box(sums);
    FLOPS_PER_FMA * LANES * STEPS
}

/// Runs the chains with the widest vectors that the CPU has. On x86 they fill twelve vector registers.
fn run_widest_fma() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512() -> usize {
            run_fma_chains::<{ 12 * 16 }>()
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2() -> usize {
            run_fma_chains::<{ 12 * 8 }>()
        }
        // SAFETY: each function is called only where its features were detected.
        if is_x86_feature_detected!("avx512f") {
            return unsafe { avx512() };
        } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            return unsafe { avx2() };
        }
    }
    run_fma_chains::<64>()
}

/// Copies between two buffers of the largest size, and returns the best rate of bytes read plus bytes written.
fn gpu_copy_rate(adapter: &wgpu::Adapter) -> BenchResult<f64> {
    const COPIES: usize = 32;

    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let size = device.limits().max_buffer_size;
    let usage = wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
    let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
    let buffers = [device.create_buffer(&descriptor), device.create_buffer(&descriptor)];
    let bytes_moved = (2 * COPIES) as f64 * size as f64;

    let mut best: f64 = 0.0;
    for _ in 0..ATTEMPTS {
        let started = Instant::now();
        let mut encoder = device.create_command_encoder(&Default::default());
        for copy in 0..COPIES {
            let source = &buffers[copy % 2];
            let destination = &buffers[1 - copy % 2];
            encoder.copy_buffer_to_buffer(source, 0, destination, 0, size);
        }
        queue.submit([encoder.finish()]);
        device.poll(wgpu::PollType::wait_indefinitely())?;
        best = best.max(bytes_moved / started.elapsed().as_secs_f64());
    }
    Ok(best)
}
