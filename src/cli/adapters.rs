//! `inferlab adapters`.

use serde_json::json;

use super::{
    exit::{CommandResult, Exit},
    output::{harmless, print},
};

/// List the devices that the engine can run on. `adapter: {manual: N}` picks row N.
#[derive(clap::Args)]
pub struct AdaptersArgs {
    /// Print JSON instead of a table.
    #[arg(long)]
    json: bool,
}

pub fn execute(args: &AdaptersArgs) -> CommandResult {
    let devices = inferlab::engine::adapters();
    if args.json {
        print(&format!("{:#}\n", json!(devices)))?;
        return Ok(Exit::Passed);
    }
    let mut table = String::from("row  kind        backend  name (driver)\n");
    for (row, device) in devices.iter().enumerate() {
        let kind = json!(device.kind);
        table += &format!(
            "{row:<3}  {:<10}  {:<7}  {} ({})\n",
            kind.as_str().unwrap_or_default(),
            device.backend,
            device.name,
            device.driver
        );
    }
    print(&harmless(&table))?;
    Ok(Exit::Passed)
}
