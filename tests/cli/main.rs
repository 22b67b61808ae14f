//! Black-box tests of the `inferlab` command. They share one test binary, so that it is linked only once.

mod caches;
mod crashes;
mod dialects;
mod embedded;
mod gates;
mod hub;
mod limits;
mod mock_server;
mod proxies;
mod remote;
mod reports;
mod schemas;
mod search;
mod secrets;
mod serve;
mod settings;
mod shards;
mod stored;
mod streams;
mod support;
mod tokenizers;
mod validity;
mod variants;
mod workloads;
