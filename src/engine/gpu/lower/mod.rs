//! Lowers each op to kernels: it chooses their shaders, template constants, buffers and grids.

mod attention;
mod experts;
mod fusion;
mod heads;
mod linear_attention;
mod lowering;
mod matmul;
mod norm;
mod ops;
mod rwkv;
mod top_k;

pub(super) use self::lowering::Lowering;
