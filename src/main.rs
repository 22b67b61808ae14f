//! The entry point of the `inferlab` command.

mod cli;

fn main() -> std::process::ExitCode {
    disable_mesa_device_select();
    cli::main()
}

/// Turns off the Mesa layer that orders GPUs by display, unless the environment suggests that it is wanted.
///
/// On a machine without a desktop, that layer prints a false "error: XDG_RUNTIME_DIR is invalid". The engine orders
/// the GPUs itself.
#[allow(unsafe_code)]
fn disable_mesa_device_select() {
    let layer_variables = ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"];
    if layer_variables.iter().all(|name| std::env::var_os(name).is_none()) {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}
