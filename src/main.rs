//! The `inferlab` command.

mod cli;

fn main() -> std::process::ExitCode {
    quiet_mesa();
    cli::main()
}

/// On a machine without a desktop, the Mesa layer that orders GPUs by display prints a false
/// "error: XDG_RUNTIME_DIR is invalid". The engine orders them itself.
#[allow(unsafe_code)]
fn quiet_mesa() {
    if ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"].iter().all(|name| std::env::var_os(name).is_none()) {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}
