//! `.nvca-check.yaml`, in which a chart keeps its options. Its keys are their long names.
//!
//! A pull request can change it, so it can neither connect to anything nor read a file outside its repository.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{Arg, ArgAction, CommandFactory, Parser};
use serde_json::Value;
use tempfile::TempDir;

use super::repository::Repository;
use super::{CheckOptions, archive};
use crate::text::{clip, did_you_mean};
use crate::yaml::{self, Repeats};

pub const NAME: &str = ".nvca-check.yaml";
const CONNECTING: [&str; 4] = ["kubeconfig", "context", "live", "dry-run"];

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct OwnFile {
    #[arg(long)]
    pub warnings_as_errors: bool,
    #[command(flatten)]
    pub options: CheckOptions,
    /// Holds the files that it names in an archive.
    #[arg(skip)]
    _unpacked: Option<TempDir>,
}

impl OwnFile {
    /// `None` if the chart has none.
    pub fn read(chart: &Path) -> anyhow::Result<Option<Self>> {
        if chart.is_file() {
            return Self::read_archive(chart);
        }
        let path = chart.join(NAME);
        ensure!(
            !path.with_extension("yml").exists(),
            "there is a .nvca-check.yml, which is not read; name it {NAME}"
        );
        if path.symlink_metadata().is_err() {
            return Ok(None);
        }
        let repository = Repository::of(chart)?;
        let mut file = Self::parse(&yaml::read_file(&repository.file(chart, NAME.as_ref())?)?)?;
        for path in file.paths() {
            *path = repository.file(chart, path)?;
        }
        Ok(Some(file))
    }

    /// A path that leaves the chart is taken as if the archive were unpacked where it lies.
    fn read_archive(archive: &Path) -> anyhow::Result<Option<Self>> {
        let Some(text) = archive::find(archive, NAME.as_ref())? else {
            return Ok(None);
        };
        let mut file = Self::parse(&text)?;
        let unpacked = tempfile::tempdir()?;
        let beside = std::path::absolute(archive)?.with_file_name("");

        for (index, path) in file.paths().enumerate() {
            if let Ok(outside) = path.strip_prefix("..") {
                *path = Repository::of(&beside)?
                    .file(&beside, outside)
                    .with_context(|| format!("{} is not in the archive", path.display()))?;
                continue;
            }
            let found = archive::find(archive, path.strip_prefix(".").unwrap_or(path))?;
            let text = found.with_context(|| {
                format!(
                    "{} is not in the archive; see that .helmignore does not name it",
                    path.display()
                )
            })?;
            *path = unpacked.path().join(format!("{index}.yaml"));
            std::fs::write(path, text)?;
        }
        Ok(Some(Self {
            _unpacked: Some(unpacked),
            ..file
        }))
    }

    /// The files that it names.
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let CheckOptions {
            config,
            cluster_state,
            chart,
            ..
        } = &mut self.options;
        config
            .iter_mut()
            .chain(cluster_state)
            .chain(&mut chart.values)
            .chain(&mut chart.from_values)
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let documents = yaml::objects(text, Repeats::Refuse)?;
        let keys = match &documents[..] {
            [] => &Default::default(),
            [Value::Object(keys)] => keys,
            _ => bail!("must be one YAML document of options, such as `policy: default`"),
        };
        let command = Self::command();
        let options = Vec::from_iter(
            command
                .get_arguments()
                .filter(|option| option.get_id() != "no_chart"),
        );
        let mut words = Vec::new();
        for (key, value) in keys {
            ensure!(
                !CONNECTING.contains(&key.as_str()),
                "{key}: a pull request can change this file, so only the command line can connect to a cluster"
            );
            let Some(option) = options.iter().find(|option| option.get_long() == Some(key)) else {
                let guess =
                    did_you_mean(key, options.iter().filter_map(|option| option.get_long()));
                bail!("the key {:?} is unknown{guess}", clip(key, 60));
            };
            words.extend(as_words(option, key, value).context(key.clone())?);
        }
        Self::try_parse_from(words).map_err(|error| {
            let text = error.render().to_string();
            let cause = text
                .trim_start_matches("error: ")
                .split("\n\n")
                .next()
                .unwrap_or_default();
            anyhow::anyhow!(Vec::from_iter(cause.split_whitespace()).join(" "))
        })
    }
}

/// As they would stand on the command line.
fn as_words(option: &Arg, key: &str, value: &Value) -> anyhow::Result<Vec<String>> {
    let word = |value: &Value| match value {
        Value::String(text) => Ok(format!("--{key}={text}")),
        Value::Array(_) => bail!("takes one value, and not a list"),
        Value::Object(_) => bail!("write it as on the command line, with = and not a colon"),
        // YAML has made 1.3 of 1.30 by now.
        _ => bail!("must be text; put it in quotes"),
    };
    match (option.get_action(), value) {
        (_, Value::Null) => bail!("has no value; give it one, or remove it"),
        (ArgAction::SetTrue, Value::Bool(is_on)) => {
            Ok(Vec::from_iter(is_on.then(|| format!("--{key}"))))
        }
        (ArgAction::SetTrue, _) => bail!("must be true or false, without quotes"),
        (ArgAction::Append, Value::Array(items)) => items.iter().map(word).collect(),
        _ => Ok(vec![word(value)?]),
    }
}
