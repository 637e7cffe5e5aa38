//! The ConfigMap `nvcf-workload-config`, which the agent reads and never creates.

use serde_json::Value;

use crate::finding::{Finding, Id};
use crate::simulate::fields::{entries, group_and_kind, text};
use crate::text::clip;
use crate::yaml::{self, Repeats};

const KEY: &str = "config.yaml";
const FLAGS: &str = "featureFlags";
const ONLY_FLAG: &str = "StatusByWorkerReadiness";

/// What the agent judges an instance by.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Health {
    #[default]
    OfEveryObject,
    /// Only the worker's readiness counts, so a pod that cannot be made fails nothing.
    OfWorker,
}

#[derive(Default)]
pub struct WorkloadConfig {
    pub health: Health,
    pub findings: Vec<Finding>,
}

impl WorkloadConfig {
    /// `None` for any other object.
    pub fn read(object: &Value) -> Option<Self> {
        let is_config_map = group_and_kind(object) == ("", "ConfigMap");
        if !is_config_map || object["metadata"]["name"] != "nvcf-workload-config" {
            return None;
        }
        let mut config = Self::default();
        for (key, _) in entries(&object["data"]).filter(|(key, _)| *key != KEY) {
            config.ignore(key, KEY);
        }
        let chunks = yaml::chunks(text(&object["data"][KEY]));
        match chunks.first().map(|chunk| chunk.parse(Repeats::LastWins)) {
            None => {}
            Some(Ok(documents)) => config.check(documents.first().unwrap_or(&Value::Null)),
            Some(Err(error)) => config.refuse(format!("is not YAML: {error}")),
        }
        Some(config)
    }

    fn check(&mut self, document: &Value) {
        if !document.is_object() && !document.is_null() {
            return self.refuse("is not a map".into());
        }
        for (key, _) in entries(document).filter(|(key, _)| *key != FLAGS) {
            self.ignore(key, FLAGS);
        }
        let flags = &document[FLAGS];
        if !flags.is_object() && !flags.is_null() {
            return self.refuse(format!("its {FLAGS} is not a map"));
        }
        for (name, value) in entries(flags) {
            if !value.is_boolean() && !value.is_null() {
                self.refuse(format!("its flag {} is not true or false", clip(name, 60)));
            } else if name != ONLY_FLAG {
                self.ignore(name, ONLY_FLAG);
            }
        }
        if flags[ONLY_FLAG] == true {
            self.health = Health::OfWorker;
        }
    }

    fn refuse(&mut self, message: String) {
        let error = Id::InvalidWorkloadConfig.finding(message);
        let fix = format!("write {FLAGS}: {{{ONLY_FLAG}: true}}, without quotes");
        self.findings.push(error.at(format!("data.{KEY}")).fix(fix));
    }

    fn ignore(&mut self, name: &str, only: &str) {
        let message = format!("the agent ignores {}; did you mean {only}?", clip(name, 60));
        self.findings
            .push(Id::IgnoredWorkloadConfig.finding(message));
    }
}
