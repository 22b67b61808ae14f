//! Reads a user's own log by the columns that the spec names, and helps to name them.

mod advice;
mod column_names;
mod file;
mod request;
mod times;
mod values;

pub(in crate::workload) use self::{advice::with_columns_advice, column_names::check_columns, file::LogFile};
