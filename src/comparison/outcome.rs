//! What `compare` has found so far, and what follows from it.
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::advice::{Advice, Evidence};
use super::tally::{Counts, Tally};
use super::{Comparison, Divergence, Skipped};
use crate::finding::{Id, Subject, Unreadable};
use crate::installation::{Installation, Maker, Version};
use crate::object::Object;
use crate::policy::{Facts, POD_ROLE, Route};
use crate::simulate::stored::Function;
use crate::text::clip;

/// For each id of a finding. The table has the full counts.
const MAX_FINDINGS: usize = 20;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub advice: Advice,
    pub reason: String,
    pub swap_command: Option<String>,
    pub pod: String,
    pub image: String,
    pub serving: Option<Maker>,
    /// The server was started for the comparison, and is not the one in the agent's pod.
    pub is_trial: bool,
    /// Each review that was sent.
    pub routes: BTreeMap<String, Tally>,
    pub needed_routes: BTreeSet<String>,
    /// Each review that a function's objects stand for.
    #[serde(serialize_with = "as_list")]
    pub functions: BTreeMap<Function, Counts>,
    pub findings: Vec<Example>,
    pub unfollowed: BTreeSet<String>,
    /// Why the counts are not whole.
    #[serde(skip)]
    pub gap: Option<String>,
    #[serde(skip)]
    pub shows_values: bool,
}

#[derive(Serialize)]
pub struct Example {
    pub id: Id,
    pub message: String,
    pub route: Option<&'static str>,
    pub namespace: String,
    pub object: String,
    pub paths: Vec<String>,
    /// With `--verbose`.
    pub values: Vec<Divergence>,
}

fn as_list<S: Serializer>(
    functions: &BTreeMap<Function, Counts>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let entries = functions.iter();
    serializer.collect_seq(
        entries.map(|(function, reviews)| json!({"function": function, "reviews": reviews})),
    )
}

impl Example {
    fn new(id: Id, message: impl Into<String>) -> Self {
        Self {
            id,
            message: message.into(),
            route: None,
            namespace: String::new(),
            object: String::new(),
            paths: Vec::new(),
            values: Vec::new(),
        }
    }
}

impl Outcome {
    /// Records one review. An expected difference gets one example.
    pub fn add(
        &mut self,
        route: &Route,
        subject: &Subject,
        comparison: &Result<Comparison, Skipped>,
        now: Timestamp,
        differences: impl Fn() -> Vec<Divergence>,
    ) {
        let tally = self.routes.entry(route.path.into()).or_default();
        tally.count(comparison, now);
        if comparison.is_ok() {
            tally.count_new_object(route, subject.kind == "Pod");
        }

        let (ids, most) = match comparison {
            Ok(Comparison::Equal) => return,
            Ok(Comparison::Expected(known)) => (known.iter().map(|one| one.id()).collect(), 1),
            Ok(Comparison::Different(_)) => (vec![Id::Different], MAX_FINDINGS),
            Err(Skipped) => (vec![Id::NotCompared], MAX_FINDINGS),
        };
        for id in ids {
            if self.findings.iter().filter(|known| known.id == id).count() == most {
                continue;
            }
            let values = differences();
            let made_by = subject
                .made_by
                .as_ref()
                .map_or(String::new(), |workload| format!(" of {workload}"));
            self.findings.push(Example {
                route: Some(route.path),
                namespace: subject.place.origin.name().into(),
                object: format!("{} {}{made_by}", subject.kind, subject.name),
                paths: match comparison {
                    Ok(Comparison::Different(unexplained)) => unexplained.clone(),
                    _ => values.iter().map(|one| one.path.clone()).collect(),
                },
                values: if self.shows_values {
                    values
                } else {
                    Vec::new()
                },
                ..Example::new(id, id.summary())
            });
        }
    }

    /// The signs of a newer agent that `status` goes by too.
    pub fn note_signs(
        &mut self,
        namespace: &str,
        facts: &Facts,
        stored: &Object,
    ) -> anyhow::Result<()> {
        if self.unfollowed.len() >= MAX_FINDINGS {
            return Ok(());
        }
        if let Some(metadata) = facts
            .usable_metadata()
            .filter(|metadata| !metadata.unknown_keys.is_empty())
        {
            let keys = clip(&metadata.unknown_keys.join(", "), 200);
            self.unfollowed
                .insert(format!("keys in the metadata of {namespace}: {keys}"));
        }
        if stored.0.text("kind")? == "Pod"
            && stored.label(POD_ROLE)?.as_deref() == Some("utils")
            && stored.name()? != "utils"
        {
            self.unfollowed.insert(format!(
                "several utils pods in {namespace}, by the label {POD_ROLE}"
            ));
        }
        Ok(())
    }

    pub fn add_unreadable<'a>(&mut self, unreadable: impl Iterator<Item = &'a Unreadable>) {
        let examples = unreadable
            .map(|one| Example::new(Id::Unreadable, format!("in {}, {}", one.place, one.message)));
        self.findings.extend(examples.take(MAX_FINDINGS));
    }

    pub fn conclude(mut self, installation: &Installation, agent: Option<Version>) -> Self {
        for route in installation
            .routes()
            .iter()
            .filter(|route| !self.routes.contains_key(*route))
        {
            self.findings.push(Example::new(
                Id::NotExercised,
                format!("nothing here leads to a review on {route}"),
            ));
        }
        self.findings
            .sort_by_key(|finding| (finding.id.severity(), finding.id.name()));

        let skipped: u64 = self.routes.values().map(|tally| tally.counts.skipped).sum();
        let unanswered =
            (skipped > 0).then(|| format!("reviews that could not be compared: {skipped}"));
        let evidence = Evidence {
            agent,
            unfollowed: &self.unfollowed,
            routes: &self.routes,
            needed: &self.needed_routes,
            gap: self.gap.take().or(unanswered),
        };
        (self.advice, self.reason) = evidence.advise();

        if self.advice == Advice::Swap && !self.is_trial {
            let version = env!("CARGO_PKG_VERSION");
            self.swap_command = Some(format!(
                "nvca-webhook swap YOUR-REGISTRY/nvca-webhook:{version}"
            ));
        }
        self
    }

    /// Our own answers say nothing of NVIDIA's.
    pub fn of_our_own_server(self) -> Self {
        let reason = "the server in the agent's pod is already ours; to compare with a release of NVIDIA's, \
                      name its image with --image";
        Self {
            advice: Advice::Swapped,
            reason: reason.into(),
            ..self
        }
    }
}
