//! Whole outputs, held against the files in `tests/e2e/snapshots`. `INSTA_UPDATE=always` writes them again.

use super::process::Output;
use super::project;

/// What differs from one run to the next, and what stands in its place.
const FILTERS: [(&str, &str); 5] = [
    (
        r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z",
        "2026-03-02T09:14:07Z",
    ),
    (r"in \d+ ms", "in 57 ms"),
    (r#""milliseconds": \d+"#, r#""milliseconds": 57"#),
    (r"[Hh]elm v?4\.\d+\.\d+[^ ,)]*", "Helm 4"),
    (r"\b(127\.0\.0\.1|localhost):\d+", "localhost:PORT"),
];

/// `line` is the command as its user typed it.
#[track_caller]
pub fn assert_output(name: &str, line: &str, output: &Output) {
    let mut text = format!("$ nvca-webhook {line}\n{}", output.out);
    if !output.err.is_empty() {
        text += &format!("--- standard error\n{}", output.err);
    }
    text += &format!("--- exit status {}\n", output.code);

    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(project("tests/e2e/snapshots"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for (pattern, replacement) in FILTERS {
        settings.add_filter(pattern, replacement);
    }
    settings.add_filter(&env!("CARGO_PKG_VERSION").replace('.', r"\."), "VERSION");
    settings.bind(|| insta::assert_snapshot!(name, text));
}
