//! A chart's folder, and what Helm renders from it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::objects::{NAME, yaml_objects};
use super::process::{Output, run};
use super::project;

/// The programs of the Helm versions that the charts support.
pub const HELMS: [&str; 2] = ["helm", "helm3"];

pub struct Chart {
    pub folder: PathBuf,
    pub helm: &'static str,
}

impl Chart {
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            helm: "helm",
        }
    }

    pub fn main() -> Self {
        Self::at(project("charts/nvca-webhook"))
    }

    /// Every chart of the project, the main one first.
    pub fn all() -> Vec<Self> {
        let entries = std::fs::read_dir(project("charts")).unwrap();
        let mut charts: Vec<_> = entries
            .map(|entry| Self::at(entry.unwrap().path()))
            .collect();
        charts.sort_by_key(|chart| (chart.name() != NAME, chart.folder.clone()));
        charts
    }

    pub fn name(&self) -> &str {
        self.folder.file_name().unwrap().to_str().unwrap()
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.folder.join(file)).unwrap()
    }

    pub fn copy_into(&self, parent: &Path) -> Self {
        std::fs::create_dir_all(parent).unwrap();
        run("cp", [Path::new("-R"), &self.folder, parent], "").ok();
        Self::at(parent.join(self.name()))
    }

    pub fn render(&self, values: &Value) -> Output {
        let folder = self.folder.to_str().unwrap();
        let line = ["template", NAME, folder, "-n", NAME, "-f", "-"];
        run(self.helm, line, values.to_string())
    }

    #[track_caller]
    pub fn objects(&self, values: &Value) -> Vec<Value> {
        yaml_objects(&self.render(values).ok())
    }
}
