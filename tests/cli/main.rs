//! Black-box tests of the `inferlab` command. They are one binary, which links once.

mod caches;
mod crashes;
mod dialects;
mod embedded;
mod gates;
mod hub;
mod limits;
mod remote;
mod reports;
mod schemas;
mod serve;
mod server;
mod settings;
mod shards;
mod stored;
mod streams;
mod support;
mod variants;
mod workloads;
