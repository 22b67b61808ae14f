//! Defines the sizes with which the attention shader can be compiled.

use std::fmt;

/// One variant of attention. A model's heads may lower the sizes, as `AttentionPlan` works out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) struct AttentionKernel {
    /// The workgroup size, which is also the number of keys that it scores at a time.
    pub threads: usize,
    /// The most queries that share one read of the keys and values.
    pub queries: usize,
    /// A step with fewer workgroups than this is split along the context.
    pub min_workgroups: usize,
}

/// The name stands for the kernel in reports and in saved tunings.
impl fmt::Display for AttentionKernel {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} queries, {} threads", self.queries, self.threads)?;
        if self.min_workgroups > 1 {
            write!(out, ", split to {}", self.min_workgroups)?;
        }
        Ok(())
    }
}
