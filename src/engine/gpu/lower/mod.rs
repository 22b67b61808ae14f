//! Lowers each op to kernels: it chooses their shaders, template constants, buffers and grids.

mod attention;
mod experts;
mod fusion;
mod heads;
mod linear_attention;
mod lowering;
mod matmul;
mod matmul_input;
mod norm;
mod ops;
mod rwkv;
mod selection;

pub(super) use self::lowering::Lowering;
