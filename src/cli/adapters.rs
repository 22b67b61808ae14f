//! `inferlab adapters`, which lists the devices that the engine can use.

use inferlab::engine::DeviceInfo;
use serde_json::json;

use super::{
    exit::{CommandResult, Exit},
    output::{print_stdout, sanitize},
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
        print_stdout(&format!("{:#}\n", json!(devices)))?;
    } else {
        print_stdout(&sanitize(&format_table(&devices)))?;
    }
    Ok(Exit::Passed)
}

fn format_table(devices: &[DeviceInfo]) -> String {
    let mut table = String::from("row  kind        backend  name (driver)\n");
    for (row, DeviceInfo { kind, backend, name, driver, .. }) in devices.iter().enumerate() {
        let serialized_kind = json!(kind);
        let kind = serialized_kind.as_str().unwrap_or_default();
        table += &format!("{row:<3}  {kind:<10}  {backend:<7}  {name} ({driver})\n");
    }
    table
}
