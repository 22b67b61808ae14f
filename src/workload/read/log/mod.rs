//! Reads a user's own log by the columns that the spec names, and helps to name them.

mod advice;
mod column_names;
mod file;
mod request;
mod times;
mod values;

pub(super) use self::advice::columns_advice;
pub(in crate::workload) use self::{column_names::check_columns, file::LogFile};
