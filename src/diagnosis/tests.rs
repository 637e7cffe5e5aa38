//! Each test spoils one thing of a sound snapshot, and names the findings that this adds.

use std::time::Duration;

use serde_json::json;

use super::functions::{Functions, Group};
use super::metadata::MetadataSurvey;
use super::permissions::{Refused, watches};
use super::replicas::Backends;
use super::shield::Shield;
use super::standby::Standbys;
use super::trial::Attempt;
use super::*;
use crate::comparison::advice::Advice;
use crate::facts::ClusterState;
use crate::failure::{Instance, State};
use crate::installation::{Entry, Launch, OPERATOR_CONFIGURATION, Obstacle, OwnPod, Settings};
use crate::k8s::Unread;
use crate::picture::Picture;
use crate::pki::issue::Authority;
use crate::pki::tests::{HOST, at, registration};
use crate::testing::parse;
use Severity::{Error as Problem, Warning};

const OWN_WEBHOOK: &str = "own.example.com";
const NOW: f64 = 1000.0;

struct World {
    installation: Installation,
    chain: String,
}

impl World {
    fn new(name: &str) -> Self {
        let day = Duration::from_hours(24);
        let authority = Authority::new(at(0.0), day * 10).unwrap();
        let bundle = [authority.cert.clone()];
        let settings = Settings::of_agent(Some("agent: {}"), &Launch::default());
        Self {
            chain: authority.issue_pem(&[HOST.into()], at(0.0), day).unwrap().0,
            installation: Installation {
                name: name.into(),
                namespace: "ns".into(),
                service: "svc".into(),
                registrations: vec![
                    registration("mutating", &bundle),
                    registration("validating", &bundle),
                ],
                entries: vec![Entry::for_test(OWN_WEBHOOK, "/validate")],
                launch: Ok(Launch::default()),
                settings: Ok(settings.unwrap()),
            },
        }
    }

    fn operators() -> Self {
        Self::new(OPERATOR_CONFIGURATION)
    }

    fn snapshot(&self) -> Snapshot<'_> {
        Snapshot {
            now: at(NOW),
            installation: &self.installation,
            registrants: 1,
            deployments: Ok(()),
            attempts: Ok(vec![attempt(None)]),
            pods: Ok(vec![pod("first", "a")]),
            dead_nodes: Default::default(),
            backends: Ok(Backends::Ready(1)),
            shield: Some(Ok(Shield::Acts("refuse"))),
            version: Some(Ok("3.2.7".parse().unwrap())),
            cluster_state: Some(Ok(ClusterState::default())),
            metadata: Some(Ok(MetadataSurvey::default())),
            functions: functions([Instance::default()]),
            side: match self.installation.is_operators() {
                true => Side::Operator(self.operator_side()),
                false => Side::Chart(self.chart_side()),
            },
        }
    }

    fn operator_side(&self) -> OperatorSide {
        let report = json!({"routes": {"/validate": {"equal": 500, "newObjects": 500}}});
        OperatorSide {
            maker: Some(Ok(Maker::Nvidia)),
            certificate: Ok(Some(self.chain.clone().into())),
            backends: Ok(vec![("operator".into(), "one".into())]),
            operator_runs: Some(Ok(true)),
            standbys: Standbys {
                replicas: Ok(vec![(pod("standby", "b"), Ok(parse(report)))]),
                strays: Ok(Default::default()),
                needed_routes: Ok(["/validate".into()].into()),
            },
        }
    }

    fn chart_side(&self) -> ChartSide {
        let report = json!({"chain": self.chain}).to_string();
        let lease = json!({
            "metadata": {"annotations": {"nvca-webhook.io/report": report}},
            "spec": {"holderIdentity": "first", "renewTime": at(NOW), "leaseDurationSeconds": 30},
        });
        ChartSide {
            refusals: Ok(Vec::new()),
            leases: Ok(vec![parse(lease)]),
            status: Ok(Some(ServerStatus::default())),
            revocations: Ok(Vec::new()),
            stale_pods: Ok(Vec::new()),
        }
    }

    /// All but the notes, once `spoil` has been at the snapshot.
    fn findings(&self, spoil: impl FnOnce(&mut Snapshot)) -> Vec<(Id, Severity)> {
        let mut snapshot = self.snapshot();
        spoil(&mut snapshot);
        let status = Status::of(&[snapshot]);

        assert!(
            status
                .findings()
                .all(|one| !one.is_error() || one.fix.is_some())
        );
        let serious = status
            .findings()
            .filter(|one| one.severity != Severity::Note);
        let mut found = Vec::from_iter(serious.map(|one| (one.id, one.severity)));
        found.dedup();
        assert_eq!(
            status.passes(false),
            found.iter().all(|(_, level)| *level == Warning)
        );
        assert_eq!(status.passes(true), found.is_empty());
        found
    }
}

fn attempt(refusal: Option<String>) -> Attempt {
    Attempt {
        namespace: "sr-1".into(),
        doubt: None,
        refusal,
        took: Duration::ZERO,
        failures: 0,
    }
}

fn pod(name: &str, node: &str) -> OwnPod {
    let container = json!({"name": "webhook", "image": "an:image", "ports": [{"name": "webhook-https", "containerPort": 8443}]});
    let running = json!({"running": {"startedAt": at(0.0)}});
    let state = |name| json!({"name": name, "state": running, "ready": true});
    OwnPod::of(&parse(json!({
        "metadata": {"name": name},
        "spec": {"nodeName": node, "containers": [container]},
        "status": {
            "podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [state("agent"), state("webhook")],
        },
    })))
}

fn functions<const N: usize>(instances: [Instance; N]) -> Option<Functions> {
    let picture = Picture {
        instances: instances.into(),
        has_pods: true,
        ..Picture::default()
    };
    Some(Functions {
        picture: Ok(picture),
        doomed: Ok(Group::default()),
    })
}

fn one_namespace() -> Group {
    let mut group = Group::default();
    group.add("sr-1", "why");
    group
}

fn forbidden<T>() -> Result<T, Unread> {
    Err(Unread::Forbidden("forbidden".into()))
}

fn of_operator(spoil: impl FnOnce(&mut Snapshot)) -> Vec<(Id, Severity)> {
    World::operators().findings(spoil)
}

fn of_operator_side(spoil: impl FnOnce(&mut OperatorSide)) -> Vec<(Id, Severity)> {
    of_operator(|snapshot| {
        if let Side::Operator(side) = &mut snapshot.side {
            spoil(side);
        }
    })
}

fn of_chart_side(spoil: impl FnOnce(&mut ChartSide, &Installation)) -> Vec<(Id, Severity)> {
    World::new("release").findings(|snapshot| {
        if let Side::Chart(side) = &mut snapshot.side {
            spoil(side, snapshot.installation);
        }
    })
}

#[test]
fn a_sound_installation_has_notes_alone() {
    let notes = |world: World| {
        let status = Status::of(&[world.snapshot()]);
        assert_eq!(world.findings(|_| {}), []);
        Vec::from_iter(status.findings().map(|one| one.id))
    };

    let (operators, charts) = (notes(World::operators()), notes(World::new("release")));

    for id in [
        Id::Trial,
        Id::Functions,
        Id::Shield,
        Id::Endpoints,
        Id::Certificate,
        Id::Routes,
        Id::SharedCluster,
    ] {
        assert!(operators.contains(&id) && charts.contains(&id), "{id:?}");
    }
    assert!(operators.contains(&Id::Serving) && operators.contains(&Id::Standby));
    assert!(charts.contains(&Id::GuardMode));
}

#[test]
fn a_webhook_that_gives_no_answer_is_a_problem_whoever_it_belongs_to_and_a_denial_is_none() {
    let refused =
        |message: String| of_operator(|one| one.attempts = Ok(vec![attempt(Some(message))]));
    let silence = |name| {
        format!(
            "Internal error occurred: failed calling webhook \"{name}\": failed to call webhook: EOF"
        )
    };

    assert_eq!(refused(silence(OWN_WEBHOOK)), [(Id::Trial, Problem)]);
    assert_eq!(
        refused(silence("other.example.com")),
        [(Id::OtherWebhookDown, Problem), (Id::NotTried, Warning)]
    );
    assert_eq!(
        refused(format!(
            "admission webhook \"other.example.com\" denied the request: {}",
            silence(OWN_WEBHOOK)
        )),
        [(Id::NotTried, Warning)]
    );
}

#[test]
fn what_befalls_a_tenants_function_is_at_most_a_warning() {
    let with = |instance| of_operator(|one| one.functions = functions([instance]));

    for state in [State::Short, State::Failing, State::Failed] {
        assert_eq!(
            with(Instance {
                state,
                ..Instance::default()
            }),
            [(Id::Functions, Warning)]
        );
    }
    assert_eq!(
        with(Instance {
            state: State::Ended,
            ..Instance::default()
        }),
        []
    );
    assert_eq!(
        with(Instance {
            purge_at: Some(at(NOW)),
            ..Instance::default()
        }),
        [(Id::Purge, Warning)]
    );
    assert_eq!(
        with(Instance {
            unadmitted_pod: Some("p".into()),
            ..Instance::default()
        }),
        [(Id::Unadmitted, Warning)]
    );
    assert_eq!(
        of_operator(|one| one.functions.as_mut().unwrap().doomed = Ok(one_namespace())),
        [(Id::Doomed, Warning)]
    );
}

#[test]
fn a_second_agent_is_a_problem_after_a_minute_or_beside_a_container_that_cannot_start() {
    let beside = |age: f64, obstacle| {
        let second = OwnPod {
            agent_since: Some(at(NOW - age)),
            obstacle,
            ..pod("second", "a")
        };
        of_operator(|one| one.pods.as_mut().unwrap().push(second))
    };
    let unpulled = Obstacle {
        container: Some("webhook".into()),
        words: "ErrImagePull".into(),
    };

    assert_eq!(beside(50.0, None), []);
    assert_eq!(beside(70.0, None), [(Id::TwoAgents, Problem)]);
    assert_eq!(
        beside(5.0, Some(unpulled)),
        [(Id::TwoAgents, Problem), (Id::Rollout, Warning)]
    );
}

#[test]
fn the_operator_its_backends_and_the_agents_pod_are_judged() {
    let second = ("operator".into(), "two".into());

    assert_eq!(
        of_operator_side(|side| side.backends.as_mut().unwrap().push(second)),
        [(Id::TwoBackends, Problem)]
    );
    assert_eq!(
        of_operator_side(|side| side.operator_runs = Some(Ok(false))),
        [(Id::Operator, Warning)]
    );
    assert_eq!(
        of_operator_side(|side| side.maker = Some(Err(Unread::NoAnswer("timeout".into())))),
        [(Id::Serving, Warning)]
    );
    assert_eq!(
        of_operator(|one| one.pods.as_mut().unwrap()[0].is_ready = false),
        [(Id::AgentReady, Warning)]
    );
    assert_eq!(
        of_operator(|one| one.version = Some(Ok("9.0.0".parse().unwrap()))),
        [(Id::AgentVersion, Warning)]
    );
}

#[test]
fn replicas_on_a_dead_node_or_all_on_one_get_a_warning() {
    let add = |node| {
        of_operator_side(|side| {
            side.standbys
                .replicas
                .as_mut()
                .unwrap()
                .push((pod("more", node), Ok(Default::default())))
        })
    };

    assert_eq!(add("c"), []);
    assert_eq!(add("b"), [(Id::OneNode, Warning)]);
    assert_eq!(
        of_operator(|one| one.dead_nodes = ["a".into()].into()),
        [(Id::DeadNode, Warning)]
    );
    assert_eq!(
        of_operator_side(|side| side.standbys.strays = Ok(["elsewhere".into()].into())),
        [(Id::Standby, Warning)]
    );
}

#[test]
fn a_shield_that_is_absent_or_does_nothing_gets_a_warning() {
    for shield in [Shield::Absent, Shield::Inert("rename")] {
        assert_eq!(
            of_operator(|one| one.shield = Some(Ok(shield))),
            [(Id::Shield, Warning)]
        );
    }
}

#[test]
fn whatever_keeps_the_api_server_from_a_trusted_answer_is_a_problem() {
    let mut unregistered = World::operators();
    unregistered.installation.registrations.pop();
    let strangers = World::operators().chain;

    assert_eq!(
        unregistered.findings(|_| {}),
        [(Id::Configurations, Problem)]
    );
    assert_eq!(
        of_operator(|one| one.registrants = 2),
        [(Id::RegisteredTwice, Problem)]
    );
    assert_eq!(
        of_operator(|one| one.backends = Ok(Backends::Ready(0))),
        [(Id::Endpoints, Problem)]
    );
    assert_eq!(
        of_operator(|one| one.backends = Ok(Backends::NoService)),
        [(Id::Endpoints, Problem)]
    );
    assert_eq!(
        of_operator_side(|side| side.certificate = Ok(Some(strangers.into()))),
        [(Id::Certificate, Problem)]
    );
    assert_eq!(
        of_operator(|one| one.now = at(86_000.0)),
        [(Id::Certificate, Warning)]
    );
    assert_eq!(
        of_operator(|one| one.now = at(87_000.0)),
        [(Id::Certificate, Problem)]
    );
}

#[test]
fn a_missing_runtime_class_is_a_problem() {
    let state = ClusterState {
        missing_class: Some("kata".into()),
        ..ClusterState::default()
    };

    assert_eq!(
        of_operator(|one| one.cluster_state = Some(Ok(state))),
        [(Id::KataClass, Problem)]
    );
}

#[test]
fn broken_metadata_is_a_problem_only_where_no_one_tenant_can_have_broken_it() {
    let with =
        |survey| of_operator(|one| one.metadata = Some(Ok(MetadataSurvey { total: 1, ..survey })));
    let broken = |accounts: &[&str]| MetadataSurvey {
        broken: one_namespace(),
        broken_accounts: accounts.iter().map(|&name| name.into()).collect(),
        ..MetadataSurvey::default()
    };

    assert_eq!(with(broken(&["a"])), [(Id::FunctionMetadata, Warning)]);
    assert_eq!(with(broken(&["a", "b"])), [(Id::FunctionMetadata, Problem)]);
    assert_eq!(
        with(MetadataSurvey {
            with_unknown_keys: one_namespace(),
            ..Default::default()
        }),
        [(Id::Unfollowed, Warning)]
    );
    assert_eq!(
        with(MetadataSurvey {
            with_credentials: 1,
            ..Default::default()
        }),
        []
    );
    assert_eq!(
        with(MetadataSurvey {
            with_credentials: 1,
            has_open_port: true,
            ..Default::default()
        }),
        [(Id::OpenPort, Warning)]
    );
}

#[test]
fn a_releases_rights_leases_conditions_revocations_and_proxy_are_judged() {
    let condition = json!({"type": "Trusted", "status": "False", "reason": "No", "message": "no", "lastTransitionTime": at(0.0)});
    let revocation = json!({"metadata": {"name": "r"}, "spec": {"signerClass": "serving-ca"}, "status": {"conditions": [condition]}});
    let proxy = json!({"settings": "1", "namespaces": 1, "outdatedPods": 0, "warnings": ["odd"]});
    let refuse = |side: &mut ChartSide, installation: &Installation| {
        let config = &installation.settings.as_ref().unwrap().config;
        let watched = watches(installation, config).remove(0);
        side.refusals = Ok(vec![Refused {
            watched,
            verbs: vec!["watch"],
        }]);
    };

    assert_eq!(of_chart_side(refuse), [(Id::Permissions, Problem)]);
    assert_eq!(
        of_chart_side(|side, _| side.leases = Ok(Vec::new())),
        [(Id::Replicas, Problem), (Id::Condition, Warning)]
    );
    assert_eq!(
        of_chart_side(|side, _| side.status = Ok(Some(parse(json!({"conditions": [condition]}))))),
        [(Id::Condition, Problem)]
    );
    assert_eq!(
        of_chart_side(|side, _| side.revocations = Ok(vec![parse(revocation)])),
        [(Id::Revocation, Warning)]
    );
    assert_eq!(
        of_chart_side(|side, _| side.status = Ok(Some(parse(json!({"proxy": proxy}))))),
        [(Id::ProxySettings, Warning)]
    );
}

#[test]
fn what_may_not_be_read_is_never_a_problem() {
    let mut world = World::operators();
    world.installation.settings = forbidden();

    let found = world.findings(|one| {
        (one.deployments, one.attempts, one.pods, one.backends) =
            (forbidden(), forbidden(), forbidden(), forbidden());
        (one.shield, one.version, one.metadata) =
            (Some(forbidden()), Some(forbidden()), Some(forbidden()));
        one.functions = Some(Functions {
            picture: forbidden(),
            doomed: forbidden(),
        });
        if let Side::Operator(side) = &mut one.side {
            (side.certificate, side.backends, side.standbys.replicas) =
                (forbidden(), forbidden(), forbidden());
        }
    });

    assert!(
        found.iter().all(|(_, level)| *level == Warning),
        "{found:?}"
    );
    for id in [
        Id::NotTried,
        Id::Functions,
        Id::Certificate,
        Id::Endpoints,
        Id::Settings,
        Id::Shield,
    ] {
        assert!(found.contains(&(id, Warning)), "{id:?}");
    }
}

#[test]
fn no_swap_is_advised_beside_a_problem() {
    let world = World::operators();
    let advice = |registrants| {
        let mut status = Status::of(&[Snapshot {
            registrants,
            ..world.snapshot()
        }]);
        status.installations.remove(0).standby.unwrap().advice
    };

    assert_eq!(advice(1), Advice::Swap);
    assert_eq!(advice(2), Advice::DoNotSwap);
}
