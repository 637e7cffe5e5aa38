//! Has the linker put the code that a server runs side by side.
//!
//! The kernel maps a program in pieces of 64 KiB. Left among the code of `check`, `scan` and the
//! features that are off, a server's 3 MiB would keep over 10 MiB resident.

use std::env;

/// `benches/layout` writes it. A function that it lacks or misnames costs memory, and nothing else.
const SCRIPT: &str = "layout.ld";
/// Set this variable to link without the script.
const SKIP: &str = "SKIP_LAYOUT";

fn main() {
    println!("cargo::rerun-if-changed={SCRIPT}");
    println!("cargo::rerun-if-env-changed={SKIP}");
    let variable = |name| env::var(name).unwrap_or_default();
    // The default linkers read such a script. mold and gold, which are chosen by this flag, do not.
    let has_default_linker = !variable("CARGO_ENCODED_RUSTFLAGS").contains("-fuse-ld");
    let is_linux = variable("CARGO_CFG_TARGET_OS") == "linux";
    let is_wanted = variable("PROFILE") == "release" && variable(SKIP).is_empty();
    if is_wanted && is_linux && has_default_linker {
        let folder = variable("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-link-arg-bins=-T{folder}/{SCRIPT}");
    }
}
