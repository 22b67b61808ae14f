//! Lists the kernels among which an adapter can choose, and holds the choices for one adapter.

mod attention_kernel;
mod candidates;
mod defaults;
mod definition;
mod matmul_kernel;

pub(in crate::engine) use self::{attention_kernel::*, candidates::*, definition::*, matmul_kernel::*};
