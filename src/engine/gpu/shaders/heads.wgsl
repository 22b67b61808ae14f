// This file opens the kernels that work on a recurrence's heads. The threads of one head take its columns in turn.

const HEAD_SIZE = {{ head_size }}u;
const HEAD_COUNT = {{ head_count }}u;
const THREADS_PER_HEAD = {{ threads_per_head }}u;

fn head_of(workgroup_id: vec3<u32>, thread: u32) -> u32 {
{% if threads_per_head % threads == 0 %}
    // In this form the driver can see that all threads have the same head, and loads the head's values only once.
    return workgroup_id.x / (THREADS_PER_HEAD / THREADS);
{% else %}
    return (workgroup_id.x * THREADS + thread) / THREADS_PER_HEAD;
{% endif %}
}

fn thread_in_head(workgroup_id: vec3<u32>, thread: u32) -> u32 {
    return (workgroup_id.x * THREADS + thread) % THREADS_PER_HEAD;
}

