//! Looks for the causes of slowness that a case's records and its server's figures show. Each kind has a file.

mod cache_misses;
mod evidence;
mod explain;
mod kv_cache_full;
mod prefill_stalls;
mod queueing;
mod replica_imbalance;
#[cfg(test)]
mod simulated_server;
#[cfg(test)]
mod tests;

pub(super) use self::explain::explain_cases;
