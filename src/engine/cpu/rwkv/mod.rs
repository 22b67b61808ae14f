//! The CPU kernels of RWKV's ops. They are small beside its matmuls, so they are plain loops that the compiler
//! vectorizes.

mod delta_terms;
mod head_norm;
mod matrix_wkv;
mod row_tasks;
mod state;
mod token_shift;
mod wkv4;

pub(super) use self::{
    delta_terms::DeltaTermsKernel, head_norm::HeadNormKernel, matrix_wkv::MatrixWkvKernel, state::RecurrentState,
    token_shift::TokenShiftKernel, wkv4::Wkv4Kernel,
};
