//! The one setting of mimalloc that a server needs.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// For how many milliseconds mimalloc keeps freed memory. Its default of a second adds 40 MiB to
/// the peak of a flood.
const PURGE_DELAY: &str = "MIMALLOC_PURGE_DELAY";

/// mimalloc reads its settings before `main`, and setting them later takes `unsafe` code. So the
/// process replaces itself, keeping its id. If that fails, it goes on with the default.
pub fn shorten_purge_delay() {
    if env::var_os(PURGE_DELAY).is_some() {
        return;
    }
    let mut arguments = env::args_os();
    if let (Ok(program), Some(name)) = (env::current_exe(), arguments.next()) {
        let mut command = Command::new(program);
        command.arg0(name).args(arguments).env(PURGE_DELAY, "10");
        _ = command.exec();
    }
}
