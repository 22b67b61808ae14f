// What the kernels over RWKV's heads share: a thread for each column. A workgroup stays within one
// head, so all its threads read the same place whenever they go through the head.

const SIZE = {{ size }}u;
const PARTS = (SIZE + THREADS - 1u) / THREADS;

fn head_of(group: vec3<u32>) -> u32 { return group.x / PARTS; }
fn column_in_head(group: vec3<u32>, thread: u32) -> u32 { return group.x % PARTS * THREADS + thread; }

