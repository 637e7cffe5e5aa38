//! `compare`: asks another server what it would do to the cluster's own workloads, and holds each answer
//! against ours. Nothing is stored, and no Secret is read.
//!
//! It lists first and asks afterwards, since the asking takes longer than a list's continue token lives.
mod samples;
mod server;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;

use self::samples::{Sample, Samples};
pub use self::server::Server;
use crate::admission::Request;
use crate::comparison::outcome::Outcome;
use crate::comparison::tally::Counts;
use crate::comparison::{Comparison, Limits, Rules, Skipped, compare, differences};
use crate::facts::ClusterState;
use crate::finding::Place;
use crate::installation::{Installation, Maker, agent_version};
use crate::interrupt;
use crate::json::Document;
use crate::k8s::Live;
use crate::policy::registration::{Labels, is_infrastructure};
use crate::policy::settings::Policy;
use crate::policy::{Facts, Route, RouteKind};
use crate::report::Terminal;
use crate::simulate::api_server::{AfterDenial, Answer, Creation, Webhooks, resource};
use crate::simulate::chart::image_fault;
use crate::simulate::fields::{entries, text};
use crate::simulate::{Admission, CONTROLLER, offspring};
use crate::stored::Inventory;
use crate::trial_pod::{Purpose, TrialPod, remove_leftovers};

/// Answers as the other server does, and compares on the way.
struct Comparer<'a, 's> {
    installation: &'a Installation,
    settings: &'a Policy,
    server: &'a mut Server<'s>,
    outcome: &'a mut Outcome,
    namespace_labels: &'a Labels,
    facts: Facts,
    counts: Counts,
}

/// Starts an image's server beside the agent's pod, if the user agrees.
pub fn start_trial<'a>(
    live: &'a Live,
    installation: &'a Installation,
    image: &str,
    terminal: &Terminal,
) -> anyhow::Result<TrialPod<'a>> {
    if let Some(fault) = image_fault(image) {
        bail!("--image is not an image reference: {fault}");
    }
    let namespace = &installation.namespace;
    terminal.say(&format!("This runs {image} in a pod in {namespace} with the agent's account, which can read every Secret in the cluster."));
    ensure!(terminal.confirm("Run it?")?, "nothing was run");

    live.read(async |cluster| remove_leftovers(cluster, namespace).await)?;
    TrialPod::create(live, namespace, image, Purpose::Compare)
}

pub fn run(
    live: &Live,
    installation: &Installation,
    mut server: Server,
    shows_values: bool,
) -> anyhow::Result<Outcome> {
    let settings = match &installation.settings {
        Ok(settings) => settings.policy(),
        Err(cause) => bail!("cannot read the agent's settings: {cause}"),
    };
    let mut outcome = Outcome {
        pod: server.pod.name.clone(),
        image: server.pod.image.to_string(),
        serving: server.maker,
        is_trial: server.is_trial,
        shows_values,
        ..Outcome::default()
    };
    if server.maker == Some(Maker::Ours) && !server.is_trial {
        return Ok(outcome.of_our_own_server());
    }
    outcome.unfollowed.extend(installation.unfollowed_routes());
    outcome
        .unfollowed
        .extend(settings.nvca.unfollowed.iter().map(ToString::to_string));

    let state =
        live.read(async |cluster| ClusterState::read_cluster(cluster, &settings.nvca).await);
    let state = state.context("cannot read the Nodes and RuntimeClasses")?;
    let inventory = Inventory::read(live, None)?;
    let samples = Samples::list(live, &inventory, &state, settings, &mut outcome)?;

    for sample in samples.in_turn() {
        interrupt::check()?;
        // All that had this shape are gone since they were listed.
        let Some((namespace, object)) = sample.read(live)? else {
            continue;
        };
        let Some((_, home)) = inventory.namespace(namespace) else {
            continue;
        };
        let mut comparer = Comparer {
            installation,
            settings,
            server: &mut server,
            outcome: &mut outcome,
            namespace_labels: &home.labels,
            facts: inventory.facts(live, namespace, &state, &settings.nvca)?,
            counts: Counts::default(),
        };
        comparer.send(
            namespace,
            Admission::new(Place::namespace(namespace), object),
            sample,
        );

        let counts = comparer.counts;
        for function in &sample.functions {
            outcome
                .functions
                .entry(function.clone())
                .or_default()
                .add(counts);
        }
    }

    outcome.gap = server.failure().map(String::from);
    let version = live.run(agent_version(&live.cluster, installation)).ok();
    Ok(outcome.conclude(installation, version))
}

impl Comparer<'_, '_> {
    /// Sends an object, and what a controller makes of it.
    fn send(&mut self, namespace: &str, mut sent: Admission, sample: &Sample) {
        let no_accounts = Default::default();
        // After a denial the later routes get the object as it is, which is more evidence than none.
        let by = |user| Creation {
            namespace,
            user,
            tokenless_accounts: &no_accounts,
            after_denial: AfterDenial::GoOn,
        };
        for mut made in offspring(&sent) {
            by(CONTROLLER).run(&mut made, self);
        }
        by(&sample.sender).run(&mut sent, self);
    }

    fn is_called(&self, route: &Route, review: &str, admission: &Admission) -> bool {
        let labels = entries(&admission.object["metadata"]["labels"]);
        let labels = labels
            .map(|(key, value)| (key.clone(), text(value).into()))
            .collect();
        let resource = resource(&admission.object);

        let mut own = self
            .installation
            .entries
            .iter()
            .filter(|entry| entry.calls(route.kind));
        own.any(|entry| entry.selects(&resource, self.namespace_labels, &labels))
            && !(route.kind == RouteKind::Metadata && is_left_out(review))
    }
}

impl Webhooks for Comparer<'_, '_> {
    fn routes(&self) -> Vec<&'static Route> {
        let paths = self.installation.routes();
        paths.iter().filter_map(|path| Route::find(path)).collect()
    }

    fn answer(&mut self, route: &'static Route, review: &str, admission: &Admission) -> Answer {
        if !self.is_called(route, review, admission) {
            return Answer::of(Ok(None));
        }
        let subject = &admission.subject;
        if route.acts(&self.settings.nvca) && route.proves_itself_on(subject.kind == "Pod") {
            self.outcome.needed_routes.insert(route.path.into());
        }

        let rules = Rules {
            route,
            settings: self.settings,
            facts: &|_| Some(self.facts.clone()),
            limits: Limits::OF_COMMAND,
        };
        let response = self.server.ask(route, review);
        let theirs = response.as_ref().ok_or(Skipped);
        let comparison = theirs.and_then(|theirs| compare(rules, review.as_bytes(), theirs));

        self.counts.count(&comparison);
        self.outcome
            .add(route, subject, &comparison, Timestamp::now(), || {
                match (&response, &comparison) {
                    (Some(theirs), Ok(Comparison::Expected(_) | Comparison::Different(_))) => {
                        differences(rules, review.as_bytes(), theirs).unwrap_or_default()
                    }
                    _ => Vec::new(),
                }
            });
        Answer::of(Ok(response.and_then(|theirs| theirs.patch())))
    }
}

/// The operator's entry for the metadata has match conditions, which leave out NVCA's first pods.
fn is_left_out(review: &str) -> bool {
    let Ok(document) = Document::parse(review) else {
        return false;
    };
    Request::read(&document.root()).is_ok_and(|request| is_infrastructure(&request) == Ok(true))
}
