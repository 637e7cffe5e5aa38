//! `compare`: asks the server in the agent's pod what it would do to the cluster's own workloads, and
//! holds each answer against ours. Nothing is stored, and no Secret is read.

mod report;
mod server;
mod shape;

use std::collections::HashMap;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::ApiResource;
use serde_json::{Value, json};

pub use self::report::Outcome;

use self::server::Server;
use self::shape::Shapes;
use crate::facts::{ClusterState, Inventory, Walk};
use crate::finding::{Id, Place};
use crate::installation::{Installation, Survey, agent_version, backend};
use crate::json::Document;
use crate::k8s::Live;
use crate::object::Object;
use crate::policy::registration::{Labels, is_infrastructure};
use crate::policy::settings::Policy;
use crate::policy::{Facts, Route};
use crate::simulate::fields::{entries, group_and_kind, text};
use crate::simulate::stored::{Function, Origin, as_sent};
use crate::simulate::{Admission, CONTROLLER, fill_pod, offspring};
use crate::standby::compare::{Comparison, Rules, Skipped, compare, differences};
use crate::standby::report::Counts;

pub struct Options {
    /// Calls a second.
    pub rate: u32,
    pub shows_values: bool,
}

struct Run<'a> {
    installation: &'a Installation,
    settings: &'a Policy,
    server: Server<'a>,
    /// What came of each shape that has been sent.
    results: HashMap<String, Counts>,
    outcome: Outcome,
}

/// A function's namespace.
struct Home<'a> {
    name: &'a str,
    labels: &'a Labels,
    facts: Facts,
    shapes: Shapes,
}

pub fn run(live: &Live, options: &Options) -> anyhow::Result<Outcome> {
    let survey = live.run(Survey::read(&live.cluster, None));
    let installation = survey.operators()?;
    let settings = match &installation.settings {
        Ok(settings) => settings.policy(),
        Err(cause) => bail!("cannot read the agent's settings: {cause}"),
    };
    let server = Server::find(live, installation, options.rate)?;
    let state =
        live.read(async |cluster| ClusterState::read_cluster(cluster, &settings.nvca).await);
    let state = state.context("cannot read the Nodes and RuntimeClasses")?;
    let inventory = Inventory::read(live, None)?;
    let mut outcome = Outcome::new(&server, options.shows_values);
    outcome.unfollowed.extend(installation.unfollowed_routes());
    outcome
        .unfollowed
        .extend(settings.nvca.unfollowed.iter().map(ToString::to_string));

    let mut run = Run {
        installation,
        settings,
        server,
        results: HashMap::new(),
        outcome,
    };
    let mut kinds = Inventory::workload_kinds();
    kinds.push(ApiResource::erase::<PersistentVolumeClaim>(&()));
    let unreadable = Walk::new(live, &inventory, None).each(
        &kinds,
        |name, namespace| {
            let facts = inventory.facts(live, name, &state, &settings.nvca)?;
            let shapes = Shapes::new(name, &namespace.labels, namespace.metadata_text());
            Ok(Home {
                name,
                labels: &namespace.labels,
                facts,
                shapes,
            })
        },
        |home, stored| run.visit(home, stored),
    )?;
    let Run {
        mut outcome,
        server,
        ..
    } = run;
    outcome.gap = server.failure().map(String::from);
    outcome.add_unreadable(inventory.unreadable.iter().chain(&unreadable));
    let version = live.run(agent_version(&live.cluster, installation)).ok();
    Ok(outcome.conclude(installation, version, live.run(backend(&live.cluster))))
}

impl Run<'_> {
    fn visit(&mut self, home: &Home, stored: &Object) -> anyhow::Result<()> {
        let origin = Origin::of(stored, home.name, home.labels)?;
        if origin == Origin::Workload {
            return Ok(());
        }
        self.outcome.note_signs(home.name, &home.facts, stored)?;
        let sender = origin.sender(home.name, home.labels, self.settings);
        let sent = Admission::new(Place::file(home.name), as_sent(stored)?);
        let function = Function::of(home.name, home.labels, &sent.object);
        // Rules go by the names of NVCA's own objects.
        let name = (origin != Origin::Reserved).then_some(sent.subject.name.as_str());
        let shape = home.shapes.of(&sent.object, &sender, name);
        if !self.results.contains_key(&shape) {
            let mut reviewed = Counts::default();
            for made in offspring(&sent) {
                reviewed.add(self.send(home, made, CONTROLLER));
            }
            reviewed.add(self.send(home, sent, &sender));
            self.results.insert(shape.clone(), reviewed);
        }
        self.outcome.count(function, self.results[&shape]);
        Ok(())
    }

    /// Takes one object through the entries that select it, as the API server would.
    fn send(&mut self, home: &Home, admission: Admission, sender: &str) -> Counts {
        let Admission {
            subject,
            mut object,
            ..
        } = admission;
        let is_pod = subject.kind == "Pod";
        if is_pod {
            fill_pod(&mut object, &Default::default());
        }
        let mut reviewed = Counts::default();
        for entry in &self.installation.entries {
            let Some(route) = Route::find(&entry.path) else {
                continue;
            };
            let labels = entries(&object["metadata"]["labels"])
                .map(|(key, value)| (key.clone(), text(value).into()));
            if !entry.selects(&resource(&object), home.labels, &labels.collect()) {
                continue;
            }
            let review = review(home.name, sender, &object);
            if route.id() == Id::Metadata && is_left_out(&review) {
                continue;
            }
            if route.acts(&self.settings.nvca) && route.proves_itself_on(is_pod) {
                self.outcome.needed_routes.insert(route.path.into());
            }
            let rules = Rules {
                route,
                settings: self.settings,
                facts: &|_| Some(home.facts.clone()),
            };
            let response = self.server.ask(route, &review);
            let comparison = response
                .as_ref()
                .ok_or(Skipped)
                .and_then(|theirs| compare(rules, review.as_bytes(), theirs));
            reviewed.count(&comparison);
            self.outcome.add(route, &subject, &comparison, || {
                match (&response, &comparison) {
                    (Some(theirs), Ok(Comparison::Expected(_) | Comparison::Different(_))) => {
                        differences(rules, review.as_bytes(), theirs).unwrap_or_default()
                    }
                    _ => Vec::new(),
                }
            });
            // After a denial the later routes get the object as it is, which is more evidence than none.
            if let Some(admitted) = response.and_then(|theirs| theirs.admitted(&object)) {
                object = admitted;
            }
        }
        reviewed
    }
}

/// The operator's entry for the metadata has match conditions, which leave out NVCA's first pods.
fn is_left_out(review: &str) -> bool {
    let Ok(document) = Document::parse(review) else {
        return false;
    };
    crate::admission::Request::read(&document.root())
        .is_ok_and(|request| is_infrastructure(&request) == Ok(true))
}

/// Every kind that is sent has a regular plural.
fn resource(object: &Value) -> String {
    text(&object["kind"]).to_lowercase() + "s"
}

fn review(namespace: &str, sender: &str, object: &Value) -> String {
    let (group, kind) = group_and_kind(object);
    let kind = json!({"group": group, "version": "v1", "kind": kind});
    let resource = json!({"group": group, "version": "v1", "resource": resource(object)});
    let request = json!({
        "uid": "00000000-0000-0000-0000-000000000000",
        "kind": kind,
        "requestKind": kind,
        "resource": resource,
        "requestResource": resource,
        "name": text(&object["metadata"]["name"]),
        "namespace": namespace,
        "operation": "CREATE",
        "userInfo": {"username": sender},
        "object": object,
        "dryRun": true,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
        .to_string()
}
