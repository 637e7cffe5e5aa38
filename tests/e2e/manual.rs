//! The manual's links, and its samples of output.

use std::collections::BTreeSet;
use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::project;

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

fn pages() -> Vec<PathBuf> {
    [
        files(&project("docs")),
        vec![project("README.md"), project("CHANGELOG.md")],
    ]
    .concat()
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    read_to_string(page)
        .unwrap()
        .split("```")
        .step_by(2)
        .collect()
}

/// As GitHub makes them.
fn anchors(page: &Path) -> BTreeSet<String> {
    let prose = prose(page);
    let headings = prose.lines().filter_map(|line| {
        line.strip_prefix('#')?
            .trim_start_matches('#')
            .strip_prefix(' ')
    });
    let anchor = |heading: &str| {
        let kept = heading
            .chars()
            .filter(|one| one.is_alphanumeric() || " -_".contains(*one));
        String::from_iter(kept).to_lowercase().replace(' ', "-")
    };
    headings.map(anchor).collect()
}

fn is_broken(folder: &Path, own_page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() {
        own_page.into()
    } else {
        folder.join(file)
    };
    !target.exists() || (!anchor.is_empty() && !anchors(&target).contains(anchor))
}

#[test]
fn every_link_in_the_manual_and_from_the_code_and_the_charts_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):]+)\)").unwrap();
    let mention = Regex::new(r"docs/[\w/-]+\.md(#[\w-]+)?").unwrap();
    let mut links = Vec::new();

    for page in pages() {
        let folder = page.parent().unwrap();
        links.extend(
            link.captures_iter(&prose(&page))
                .map(|found| (folder.to_owned(), page.clone(), found[1].to_owned())),
        );
    }
    for file in ["src", "charts", "examples", "benches", "action"]
        .into_iter()
        .flat_map(|folder| files(&project(folder)))
    {
        let text = read_to_string(&file).unwrap_or_default();
        links.extend(
            mention
                .find_iter(&text)
                .map(|found| (project(""), file.clone(), found.as_str().to_owned())),
        );
    }

    assert!(links.len() > 100);
    links.retain(|(folder, page, link)| is_broken(folder, page, link));
    assert_eq!(links, []);
}

/// A sample is a `console` block. A line `…` stands for lines that are left out.
#[test]
fn each_sample_of_output_is_part_of_a_snapshot() {
    let snapshots = Vec::from_iter(
        files(&project("tests/e2e/snapshots"))
            .iter()
            .map(|file| read_to_string(file).unwrap()),
    );
    let mut samples = 0;

    for page in pages() {
        let text = read_to_string(&page).unwrap();
        for sample in text
            .split("```")
            .filter_map(|block| block.strip_prefix("console\n"))
        {
            let is_source =
                |snapshot: &String| sample.split("…\n").all(|part| snapshot.contains(part));
            assert!(
                snapshots.iter().any(is_source),
                "{}:\n{sample}",
                page.display()
            );
            samples += 1;
        }
    }
    assert!(samples >= 4, "{samples}");
}
