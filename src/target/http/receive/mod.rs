//! Reads from a socket, with the time at which the bytes arrived. Only Linux tells that time.

#[cfg(target_os = "linux")]
mod early_reads;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;
#[cfg(target_os = "linux")]
mod timestamps;

#[cfg(not(target_os = "linux"))]
pub(super) use self::portable::{ReadPriority, Receiver};
#[cfg(target_os = "linux")]
pub(super) use self::{early_reads::ReadPriority, linux::Receiver};
