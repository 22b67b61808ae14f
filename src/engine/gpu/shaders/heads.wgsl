// This file opens the kernels that work on a recurrence's heads. The threads of one head take its columns in turn.

const HEAD_SIZE = {{ head_size }}u;
const HEAD_COUNT = {{ head_count }}u;
const THREADS_PER_HEAD = {{ threads_per_head }}u;

fn head_of(workgroup_id: vec3<u32>, thread: u32) -> u32 {
    return (workgroup_id.x * THREADS + thread) / THREADS_PER_HEAD;
}

fn thread_in_head(workgroup_id: vec3<u32>, thread: u32) -> u32 {
    return (workgroup_id.x * THREADS + thread) % THREADS_PER_HEAD;
}

