//! What `compare` found, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::server::Server;
use crate::finding::{Id, Subject, Unreadable};
use crate::installation::{Installation, Maker, Version};
use crate::object::Object;
use crate::policy::{Facts, POD_ROLE, Route};
use crate::report::Answer;
use crate::simulate::stored::Function;
use crate::standby::advice::{Advice, Evidence};
use crate::standby::compare::{Comparison, Difference, Skipped};
use crate::standby::report::{Counts, Tally};
use crate::text::clip;

/// For each id of a finding. The table has the full counts.
const MAX_FINDINGS: usize = 20;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub advice: Advice,
    reason: String,
    swap_command: Option<String>,
    pod: String,
    image: String,
    serving: Option<Maker>,
    /// Each review that was sent.
    routes: BTreeMap<String, Tally>,
    pub(super) needed_routes: BTreeSet<String>,
    /// Each review that a function's objects stand for.
    #[serde(serialize_with = "as_list")]
    functions: BTreeMap<Function, Counts>,
    findings: Vec<Example>,
    pub(super) unfollowed: BTreeSet<String>,
    #[serde(skip)]
    pub(super) gap: Option<String>,
    #[serde(skip)]
    shows_values: bool,
}

#[derive(Serialize)]
struct Example {
    id: Id,
    message: String,
    route: Option<&'static str>,
    namespace: String,
    object: String,
    paths: Vec<String>,
    /// With `--verbose`.
    values: Vec<Difference>,
}

fn as_list<S: Serializer>(
    functions: &BTreeMap<Function, Counts>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(
        functions
            .iter()
            .map(|(function, reviews)| json!({"function": function, "reviews": reviews})),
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

    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("  {}: {}", self.id, self.message)];
        if let Some(route) = self.route {
            lines.push(format!(
                "    on {route}, for {} in {}",
                self.object, self.namespace
            ));
        }
        if self.values.is_empty() {
            lines.extend(self.paths.iter().map(|path| format!("      {path}")));
        }
        for Difference { path, ours, theirs } in &self.values {
            lines.extend([
                format!("      {path}"),
                format!("        theirs: {theirs}"),
                format!("        ours:   {ours}"),
            ]);
        }
        lines
    }
}

impl Outcome {
    pub(super) fn new(server: &Server, shows_values: bool) -> Self {
        Self {
            pod: server.pod.name.clone(),
            image: server.pod.image.to_string(),
            serving: server.maker,
            shows_values,
            ..Self::default()
        }
    }

    pub(super) fn count(&mut self, function: Function, reviewed: Counts) {
        self.functions.entry(function).or_default().add(reviewed);
    }

    /// Records one review. An expected difference gets one example.
    pub(super) fn add(
        &mut self,
        route: &Route,
        subject: &Subject,
        comparison: &Result<Comparison, Skipped>,
        differences: impl Fn() -> Vec<Difference>,
    ) {
        let tally = self.routes.entry(route.path.into()).or_default();
        tally.count(comparison);
        if comparison.is_ok() {
            tally.count_new_object(route, subject.kind == "Pod");
        }
        let (ids, most) = match comparison {
            Ok(Comparison::Equal) => return,
            Ok(Comparison::Expected(ids)) => (ids.clone(), 1),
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
                namespace: subject.place.file.clone(),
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
    pub(super) fn note_signs(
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

    pub(super) fn add_unreadable<'a>(&mut self, unreadable: impl Iterator<Item = &'a Unreadable>) {
        let examples = unreadable
            .map(|one| Example::new(Id::Unreadable, format!("in {}, {}", one.place, one.message)));
        self.findings.extend(examples.take(MAX_FINDINGS));
    }

    pub(super) fn conclude(
        mut self,
        installation: &Installation,
        agent: Option<Version>,
        backend: Option<DynamicObject>,
    ) -> Self {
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
        self.findings.sort_by_key(|finding| finding.id);
        let evidence = Evidence {
            agent,
            unfollowed: &self.unfollowed,
            routes: &self.routes,
            needed: &self.needed_routes,
            gap: self.gap.take(),
        };
        (self.advice, self.reason) = evidence.advise();
        match self.advice {
            Advice::Swap if self.serving == Some(Maker::Ours) => self.advice = Advice::Swapped,
            Advice::Swap => self.swap_command = Some(swap_command(backend)),
            _ => {}
        }
        self
    }

    fn function_lines(&self) -> Vec<String> {
        let is_whole = |reviewed: &Counts| reviewed.different + reviewed.skipped == 0;
        let whole = self
            .functions
            .values()
            .filter(|reviewed| is_whole(reviewed))
            .count();
        let mut lines = vec![format!(
            "  Functions compared in full, with no unexpected difference: {whole} of {}",
            self.functions.len()
        )];
        let shown = self
            .functions
            .iter()
            .filter(|(_, reviewed)| self.shows_values || !is_whole(reviewed));
        for (
            function,
            Counts {
                equal,
                expected,
                different,
                skipped,
            },
        ) in shown
        {
            lines.push(format!("    {function}: {equal} equal, {expected} expected, {different} different, {skipped} skipped"));
        }
        lines
    }
}

fn swap_command(backend: Option<DynamicObject>) -> String {
    let namespace = backend
        .as_ref()
        .and_then(ResourceExt::namespace)
        .unwrap_or("nvca-operator".into());
    let name = backend.map_or("NAME".into(), |backend| backend.name_any());
    let image =
        json!({"repository": "YOUR-REGISTRY/nvca-webhook", "tag": env!("CARGO_PKG_VERSION")});
    let patch = json!({"spec": {"overrides": {"webhookConfig": {"imageConfig": image}}}});
    format!("kubectl -n {namespace} patch nvcfbackend {name} --type merge -p '{patch}'")
}

impl Answer for Outcome {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "Our answers, compared with those of the server in {} ({}):",
            self.pod, self.image
        )];
        lines.extend(Tally::table(&self.routes));
        lines.extend(self.function_lines());
        lines.extend(self.findings.iter().flat_map(Example::lines));
        lines.extend(
            self.unfollowed
                .iter()
                .map(|feature| format!("  Not followed: {feature}")),
        );
        let advice = match self.advice {
            Advice::Swap => "Swap the image",
            Advice::DoNotSwap => "Do not swap the image",
            Advice::TooFew => "Cannot tell",
            Advice::Swapped => "The image is already swapped",
        };
        lines.push(format!("{advice}: {}.", self.reason));
        lines.extend(self.swap_command.clone());
        lines
    }
}
