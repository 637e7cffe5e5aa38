//! The last release's chart and binary, for tests of upgrading from it and rolling back to it.

use std::path::PathBuf;
use std::process::Command;

use super::process::run;
use super::project;

const COMMIT: &str = "1668a88";

pub struct Previous {
    pub chart: String,
    pub binary: String,
}

impl Previous {
    /// Takes the source from git and builds it, unless `PREVIOUS_BINARY` names a build.
    pub fn get() -> Self {
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(COMMIT);
        let at = |path: &str| folder.join(path).display().to_string();
        if !folder.join("Cargo.toml").exists() {
            std::fs::create_dir_all(&folder).unwrap();
            let root = project("").display().to_string();
            run(
                "git",
                ["-C", &root, "archive", "-o", &at("source.tar"), COMMIT],
                "",
            )
            .ok();
            run("tar", ["-C", &at(""), "-xf", &at("source.tar")], "").ok();
            // Under its own version it can share our built dependencies, which saves minutes.
            let manifest = std::fs::read_to_string(at("Cargo.toml")).unwrap();
            let manifest =
                manifest.replacen(r#"version = "0.1.0""#, r#"version = "0.1.0-last""#, 1);
            std::fs::write(at("Cargo.toml"), manifest).unwrap();
        }
        let binary = std::env::var("PREVIOUS_BINARY").unwrap_or_else(|_| {
            let built = Command::new(env!("CARGO"))
                .args(["build", "--quiet", "--target-dir", &at("target")])
                .env("CARGO_BUILD_BUILD_DIR", folder.join("../.."))
                .current_dir(&folder)
                .status();
            assert!(built.unwrap().success(), "{COMMIT} did not build");
            at("target/debug/nvca-webhook")
        });
        Self {
            chart: at("charts/nvca-webhook"),
            binary,
        }
    }
}
