// What the kernels over RWKV's heads share: SHARERS threads for each head, which take its columns in turn.

const SIZE = {{ size }}u;
const HEADS = {{ heads }}u;
const SHARERS = {{ sharers }}u;

fn head_of(group: vec3<u32>, thread: u32) -> u32 { return (group.x * THREADS + thread) / SHARERS; }
fn member_of(group: vec3<u32>, thread: u32) -> u32 { return (group.x * THREADS + thread) % SHARERS; }

