//! Generates the gRPC code from `proto/`. protox reads the files, so nobody needs protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["generate.proto", "greeter.proto"], ["proto"])?;
    Ok(tonic_prost_build::configure().compile_fds(files)?)
}
