//! The last release's charts and binary, for tests of upgrading from it and rolling back to it.
//!
//! Those tests have `last_release` in their names, by which `tests/run` leaves them out where git lacks it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::process::run;
use super::project;

pub static LAST_RELEASE: LazyLock<Previous> =
    LazyLock::new(|| Previous::build(include_str!("../last-release").trim()));

pub struct Previous {
    folder: PathBuf,
}

impl Previous {
    /// Takes the source from git and builds it.
    fn build(commit: &str) -> Self {
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(commit);
        let at = |path: &str| folder.join(path).display().to_string();
        if !folder.join("Cargo.toml").exists() {
            std::fs::create_dir_all(&folder).unwrap();
            let root = project("").display().to_string();
            run(
                "git",
                ["-C", &root, "archive", "-o", &at("source.tar"), commit],
                "",
            )
            .ok();
            run("tar", ["-C", &at(""), "-xf", &at("source.tar")], "").ok();
            // Under its own version it can share our built dependencies, which saves minutes.
            let manifest = std::fs::read_to_string(at("Cargo.toml")).unwrap();
            let manifest = manifest.replacen(
                "\nversion = \"",
                &format!("\nversion = \"0.0.0-at-{commit}+"),
                1,
            );
            std::fs::write(at("Cargo.toml"), manifest).unwrap();
        }
        let built = Command::new(env!("CARGO"))
            .args(["build", "--quiet", "--target-dir", &at("target")])
            // It has no examples. Asking for them gives its dependencies the features that ours were built with.
            .args(["--bins", "--examples"])
            .args(["--config", "profile.dev.package.nvca-webhook.opt-level=0"])
            .env("CARGO_BUILD_BUILD_DIR", folder.join("../.."))
            .current_dir(&folder)
            .status();
        assert!(built.unwrap().success(), "{commit} did not build");
        Self { folder }
    }

    pub fn chart(&self, name: &str) -> String {
        format!("{}/charts/{name}", self.folder.display())
    }

    pub fn binary(&self) -> String {
        format!("{}/target/debug/nvca-webhook", self.folder.display())
    }
}
