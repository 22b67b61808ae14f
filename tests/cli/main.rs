//! Black-box tests of the `inferlab` command. They are one binary, which links once.

mod dialects;
mod embedded;
mod hub;
mod remote;
mod schemas;
mod serve;
mod server;
mod settings;
mod streams;
mod support;
mod workloads;
