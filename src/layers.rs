//! Tests that a module imports only from the layers below it. `docs/maintainers/architecture.md` explains them.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. Modules of one layer do not import each other either.
const LAYERS: &[&[&str]] = &[
    &["text"],
    &["address", "api", "json", "yaml"],
    &["object"],
    &["finding"],
    &["admission"],
    &["pki"],
    &["proxy"],
    &["failure", "policy"],
    &["config"],
    &["telemetry"],
    &["files", "interrupt", "k8s"],
    &["installation", "picture"],
    &["replicas"],
    &["controllers"],
    &["facts"],
    &["server"],
    &["simulate"],
    &["comparison", "instances"],
    &["diagnosis", "standby", "stored", "trial_pod"],
    &["report"],
    &["check", "compare", "explain", "scan", "status"],
    &["swap"],
    &["cli"],
];

/// Everything up to the first is pure, and so are the others: they have no use for these crates and parts of `std`.
const LAST_PURE: &str = "policy";
const ALSO_PURE: [&str; 4] = ["picture", "simulate", "comparison", "diagnosis"];
const IMPURE: [&str; 8] = [
    ".await",
    "k8s::Cluster",
    "std::process",
    "tokio::",
    "kube::Api",
    "kube::Client",
    "std::net::Tcp",
    "::now()",
];

/// Entry points and test helpers, which stand outside the layers.
const OUTSIDE: [&str; 5] = ["lib", "main", "fuzz", "layers", "testing"];

fn layer(module: &str) -> usize {
    let found = LAYERS.iter().position(|layer| layer.contains(&module));
    found.unwrap_or_else(|| panic!("add the module {module} to LAYERS"))
}

/// The source files at or under `path`, without those that hold only tests.
fn sources(path: &Path) -> Vec<PathBuf> {
    if path
        .file_stem()
        .is_some_and(|name| name == "tests" || name == "simulation")
    {
        return Vec::new();
    }
    if path.is_file() {
        return Vec::from_iter(
            path.extension()
                .filter(|kind| *kind == "rs")
                .map(|_| path.into()),
        );
    }
    let entries = fs::read_dir(path).unwrap();
    entries
        .flat_map(|entry| sources(&entry.unwrap().path()))
        .collect()
}

/// The code of a file, without its comments and its inline tests.
fn code(text: &str) -> String {
    let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = before_tests
        .lines()
        .filter(|line| !line.trim().starts_with("//"));
    Vec::from_iter(lines).join("\n")
}

/// The top-level modules that `code` names. `root` is the way up to the crate by `super`.
fn imports(code: &str, root: &str) -> Vec<String> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let mut modules = Vec::new();
    for (at, prefix) in code
        .match_indices("crate::")
        .chain(code.match_indices(root))
    {
        let rest = &code[at + prefix.len()..];
        let Some(group) = rest.strip_prefix('{') else {
            modules.push(rest.split(|c| !is_name(c)).next().unwrap().to_owned());
            continue;
        };
        // Of `crate::{a, b::{c, d}}`, the names a and b.
        let mut depth = 0;
        for item in group.split(';').next().unwrap().split(',') {
            let name = item.trim().split(|c| !is_name(c)).next().unwrap();
            if depth == 0 && !name.is_empty() {
                modules.push(name.to_owned());
            }
            depth += item.matches('{').count() as i32 - item.matches('}').count() as i32;
        }
    }
    modules
}

fn faults(module: &str, code: &str, root: &str) -> Vec<String> {
    let mut faults = Vec::new();
    for imported in imports(code, root) {
        if imported != module && layer(&imported) >= layer(module) {
            faults.push(format!("imports {imported}, which is not below {module}"));
        }
    }
    if layer(module) <= layer(LAST_PURE) || ALSO_PURE.contains(&module) {
        let used = IMPURE.into_iter().filter(|name| code.contains(name));
        faults.extend(used.map(|name| format!("uses {name}, but {module} is pure")));
    }
    faults
}

#[test]
fn no_module_imports_from_a_layer_above_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    for file in sources(&src) {
        let relative = file.strip_prefix(&src).unwrap();
        let top = Path::new(relative.iter().next().unwrap());
        let module = top.file_stem().unwrap().to_str().unwrap();
        if OUTSIDE.contains(&module) {
            continue;
        }
        let depth = relative.iter().count() - usize::from(relative.ends_with("mod.rs"));
        let code = code(&fs::read_to_string(&file).unwrap());
        for fault in faults(module, &code, &"super::".repeat(depth)) {
            found.push(format!("{}: {fault}", relative.display()));
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn each_way_to_reach_upward_is_seen() {
    let count = |code| faults("policy", code, "super::super::").len();
    assert_eq!(count("use crate::{json::{a, b}, text};"), 0);
    assert_eq!(count("use crate::{json::{a, b}, server::App};"), 1);
    assert_eq!(count("let config = crate::config::read();"), 1);
    assert_eq!(count("use super::super::k8s::Cache;"), 1);
    assert_eq!(count("let now = Timestamp::now();"), 1);
}
