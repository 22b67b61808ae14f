//! What the machine can do at best: read memory, and multiply and add in f32.
#![allow(unsafe_code, reason = "the widest instructions are chosen at run time")]

use std::{hint::black_box, thread, time::Instant};

use crate::common::Fallible;

/// Far more than any cache.
const BYTES: usize = 1 << 30;
const TRIES: usize = 4;

pub struct Limits {
    /// On the CPU, of reading. On a GPU, of a copy, counting both the read and the write.
    pub bytes_per_s: f64,
    /// Not measured on a GPU.
    pub flops_per_s: Option<f64>,
}

impl Limits {
    /// Of the device with this description.
    pub fn measure(device: &str) -> Fallible<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
        let adapters = if device.starts_with("wgpu") {
            pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY))
        } else {
            Vec::new()
        };
        let is_ours =
            |info: wgpu::AdapterInfo| device.contains(&info.name) && info.device_type != wgpu::DeviceType::Cpu;
        if let Some(adapter) = adapters.iter().find(|adapter| is_ours(adapter.get_info())) {
            return Ok(Self { bytes_per_s: copy_rate(adapter)?, flops_per_s: None });
        }
        let threads = thread::available_parallelism()?.get();
        let mut memory = memmap2::MmapMut::map_anon(BYTES)?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        memory.fill(1);
        let parts: Vec<&[u8]> = memory.chunks(BYTES.div_ceil(threads)).collect();
        Ok(Self {
            bytes_per_s: best_rate(threads, |part| read(parts[part])),
            flops_per_s: Some(best_rate(threads, |_| multiply())),
        })
    }
}

/// The amount that all threads together do in a second.
fn best_rate(threads: usize, work: impl Fn(usize) -> usize + Sync) -> f64 {
    let attempt = |_| {
        let (started, work) = (Instant::now(), &work);
        let done: usize = thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|part| scope.spawn(move || work(part))).collect();
            workers.into_iter().map(|worker| worker.join().unwrap_or(0)).sum()
        });
        done as f64 / started.elapsed().as_secs_f64()
    };
    (0..TRIES).map(attempt).fold(0.0, f64::max)
}

/// Touches every cache line, in four streams at once.
fn read(bytes: &[u8]) -> usize {
    let quarter = bytes.len() / 4;
    black_box(
        (0..quarter)
            .step_by(64)
            .fold(0u8, |sum, at| (0..4).fold(sum, |sum, stream| sum ^ bytes[stream * quarter + at])),
    );
    4 * quarter
}

/// Twelve independent vectors of `N / 12` lanes.
#[inline(always)]
fn chains<const N: usize>() -> usize {
    const STEPS: usize = 20_000_000;
    let (mut sums, by) = (black_box([1.0f32; N]), black_box(0.5f32));
    for _ in 0..STEPS {
        for sum in &mut sums {
            *sum = sum.mul_add(by, by);
        }
    }
    black_box(sums);
    2 * N * STEPS
}

fn multiply() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512() -> usize {
            chains::<192>()
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2() -> usize {
            chains::<96>()
        }
        // SAFETY: each is called only where its features were detected.
        if is_x86_feature_detected!("avx512f") {
            return unsafe { avx512() };
        } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            return unsafe { avx2() };
        }
    }
    chains::<64>()
}

fn copy_rate(adapter: &wgpu::Adapter) -> Fallible<f64> {
    const COPIES: usize = 32;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let (size, usage) = (device.limits().max_buffer_size, wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST);
    let buffers = [(); 2].map(|()| {
        device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    });
    let attempt = |_| -> Fallible<f64> {
        let (started, mut encoder) = (Instant::now(), device.create_command_encoder(&Default::default()));
        (0..COPIES)
            .for_each(|copy| encoder.copy_buffer_to_buffer(&buffers[copy % 2], 0, &buffers[1 - copy % 2], 0, size));
        queue.submit([encoder.finish()]);
        device.poll(wgpu::PollType::wait_indefinitely())?;
        Ok((2 * COPIES) as f64 * size as f64 / started.elapsed().as_secs_f64())
    };
    (0..TRIES).map(attempt).try_fold(0.0, |best: f64, rate| Ok(best.max(rate?)))
}
