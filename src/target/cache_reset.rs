//! The request to clear a target's prefix cache, and its possible outcomes.

/// What a target needs to know to clear its prefix cache.
#[derive(Clone, Debug)]
pub(crate) struct CacheResetRequest {
    /// The entries share prefixes on purpose, so turning the cache off is no way to clear it.
    pub keep_sharing: bool,
    /// Requests carry images, which a server may cache apart from their prompts.
    pub has_images: bool,
    /// This is false on a shard that leaves resets to shard 0.
    pub may_reset: bool,
    /// The `cache_salt` that all shards use, where the server takes one.
    pub salt: Option<String>,
}

/// What was done about a target's prefix cache.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CacheResetOutcome {
    /// The server confirmed a reset.
    Reset,
    /// Requests carry this `cache_salt`, under which nothing is cached yet.
    Salted(String),
    /// Requests ask for the cache not to be used.
    Disabled,
    /// Another shard resets the cache.
    Delegated,
    /// The target has no prefix cache.
    Absent,
    /// Nothing was done, for this reason.
    Untouched(String),
}
