//! The CPU kernels of RWKV's ops and of linear attention. They are small beside the matmuls, so most are plain loops
//! that the compiler vectorizes.

mod causal_conv;
mod delta_terms;
mod gated_delta;
mod head_norm;
mod matrix_wkv;
mod row_tasks;
mod state;
mod token_shift;
mod wkv4;

pub(super) use self::{
    causal_conv::CausalConvKernel, delta_terms::DeltaTermsKernel, gated_delta::GatedDeltaKernel,
    head_norm::HeadNormKernel, matrix_wkv::MatrixWkvKernel, state::RecurrentState, token_shift::TokenShiftKernel,
    wkv4::Wkv4Kernel,
};
