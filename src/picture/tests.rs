//! Each situation as the agent, the controllers and the kubelet write it, and what it comes to.

use serde_json::{Value, json};

use super::*;
use crate::testing::{merged, parse};

const NAME: &str = "sr-1";
const EARLIER: &str = "2027-01-01T09:50:00Z";
const JUST_NOW: &str = "2027-01-01T09:59:50Z";
const OUTAGE: &str = "Internal error occurred: failed calling webhook \"a.example.com\": \
    failed to call webhook: context deadline exceeded";
const OVER_QUOTA: &str = "pods \"app-5d-x\" is forbidden: exceeded quota: max-gpus, requested: \
    requests.nvidia.com/gpu=1, used: requests.nvidia.com/gpu=1, limited: requests.nvidia.com/gpu=1";

/// One instance of a Helm function.
struct Scene(Seen);

impl Scene {
    fn running() -> Self {
        Self::with_status(json!({"phase": "Running"}))
    }

    /// The agent has begun to count down to the purge.
    fn failing(message: &str) -> Self {
        let condition = json!({
            "type": "ObjectsHealthy", "status": "False", "message": message,
            "reason": "ObjectsFailedWithinBackoffTimeout", "lastTransitionTime": JUST_NOW,
        });
        Self::with_status(json!({"phase": "Running", "conditions": [condition]}))
    }

    fn with_status(status: Value) -> Self {
        let service: MiniService = parse(json!({
            "metadata": {"name": "sr-1-miniservice", "labels": {"nca-id": "nca-acme-nca"}},
            "spec": {"namespace": NAME, "icmsRequestName": NAME},
            "status": status,
        }));
        let mut home = Home::default();
        (home.has_pods, home.workloads) = (true, Some(Vec::new()));
        Self(Seen {
            services: vec![service.into()],
            homes: [(NAME.into(), home)].into(),
            ..Seen::default()
        })
    }

    fn home(&mut self) -> &mut Home {
        self.0.homes.get_mut(NAME).unwrap()
    }

    fn workload(mut self, kind: WorkloadKind, changes: Value) -> Self {
        // Under the shield the status says that all is well, whatever there is.
        let plain = json!({"metadata": {"name": "app"}, "status": {"readyReplicas": 1}});
        let workload = parse::<Workloads>(merged(plain, changes)).read(kind);
        self.home().workloads.as_mut().unwrap().extend(workload);
        self
    }

    fn deployment(self) -> Self {
        self.workload(WorkloadKind::Deployment, json!({}))
    }

    fn pod(mut self, changes: Value) -> Self {
        let plain = json!({
            "metadata": {
                "name": "app-5d-x", "creationTimestamp": JUST_NOW, "labels": {"pod-template-hash": "5d"},
                "ownerReferences": [owner("ReplicaSet", "app-5d")],
            },
            "spec": {"containers": [{"name": "main", "resources": {"limits": {"memory": "32Mi", "nvidia.com/gpu": "2"}}}]},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        self.home()
            .add_pod(parse::<Pod>(merged(plain, changes)).into());
        self
    }

    fn container(self, status: Value) -> Self {
        let status = merged(json!({"name": "main"}), status);
        self.deployment()
            .pod(json!({"status": {"conditions": [], "containerStatuses": [status]}}))
    }

    fn crashing(self, exit: Value) -> Self {
        self.container(json!({
            "restartCount": 2, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": exit},
        }))
    }

    fn event(mut self, reason: &str, message: &str) -> Self {
        let about = json!({"kind": "Pod", "name": "app-5d-x"});
        let event = json!({"involvedObject": about, "reason": reason, "message": message, "lastTimestamp": EARLIER});
        self.home().add_event(&parse(event));
        self
    }

    /// Each pod that is lacking has been lacking for a while, and this came of trying it.
    fn tried(mut self, trial: &Trial) -> Self {
        let home = self.home();
        home.trials = home
            .lacking()
            .into_iter()
            .map(|name| (name, trial.clone()))
            .collect();
        self
    }

    fn reported_gone(mut self, annotations: Value) -> Self {
        let about = json!({"kind": "ICMSRequest", "name": NAME});
        let event: Event =
            parse(json!({"metadata": {"annotations": annotations}, "involvedObject": about}));
        self.0.endings.extend(event.ending());
        self
    }

    fn instance(&self) -> Instance {
        let now = "2027-01-01T10:00:00Z".parse().unwrap();
        let [instance] = instances(&self.0, now).try_into().ok().unwrap();
        instance
    }

    fn verdict(&self) -> (State, Option<Cause>) {
        let instance = self.instance();
        (instance.state, instance.cause())
    }

    fn detail(&self) -> String {
        self.instance().reason.unwrap().detail
    }
}

fn owner(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1", "controller": true})
}

const WELL: (State, Option<Cause>) = (State::NotFailing, None);

#[test]
fn a_healthy_instance_has_its_account_pods_and_gpus() {
    let scene = Scene::running().deployment().pod(json!({}));

    let instance = scene.instance();

    assert_eq!(scene.verdict(), WELL);
    assert_eq!(instance.identity.account.as_deref(), Some("acme"));
    assert_eq!(
        (instance.pods.ready, instance.pods.wanted, instance.gpus),
        (1, 1, 2)
    );
}

#[test]
fn a_missing_pod_makes_it_short_for_what_the_dry_run_says_but_not_in_the_first_moment() {
    assert_eq!(Scene::running().deployment().verdict(), WELL);

    for (trial, cause) in [
        (Trial::Refused(OUTAGE.into()), Cause::PassingFault),
        (Trial::Refused(OVER_QUOTA.into()), Cause::Quota),
        (Trial::Admitted, Cause::LatePod),
        (Trial::NotTried, Cause::NotTried),
    ] {
        let scene = Scene::running().deployment().tried(&trial);
        assert_eq!(scene.verdict(), (State::Short, Some(cause)));
    }
}

#[test]
fn a_controller_that_would_make_no_pod_now_is_not_short() {
    use WorkloadKind::{Deployment, Job, StatefulSet};
    let with = |kind, changes| Scene::running().workload(kind, changes);
    let first = |status| {
        let metadata = json!({"name": "app-0", "ownerReferences": [owner("StatefulSet", "app")]});
        with(StatefulSet, json!({"spec": {"replicas": 3}}))
            .pod(json!({"metadata": metadata, "status": status}))
    };
    let leaving = |strategy| {
        with(
            Deployment,
            json!({"spec": {"strategy": {"type": strategy}}}),
        )
        .pod(json!({"metadata": {"deletionTimestamp": JUST_NOW}}))
    };
    let complete =
        json!({"status": {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}});

    for (waits, twin) in [
        (first(json!({"conditions": []})), first(json!({}))),
        (leaving("Recreate"), leaving("RollingUpdate")),
        (
            with(Job, json!({"spec": {"suspend": true}})),
            with(Job, json!({})),
        ),
        (with(Job, complete), with(Job, json!({}))),
    ] {
        assert_eq!(waits.tried(&Trial::NotTried).verdict(), WELL);
        assert_eq!(twin.tried(&Trial::NotTried).verdict().0, State::Short);
    }
}

#[test]
fn a_crash_has_its_exit_code_and_a_kill_for_memory_its_limit() {
    let crash =
        Scene::running().crashing(json!({"exitCode": 3, "reason": "Error", "message": OUTAGE}));
    let kill = Scene::running().crashing(json!({"exitCode": 137, "reason": "OOMKilled"}));

    assert_eq!(crash.verdict(), (State::Failing, Some(Cause::Crash)));
    assert!(crash.detail().contains('3'), "{}", crash.detail());
    assert_eq!(kill.verdict(), (State::Failing, Some(Cause::OutOfMemory)));
    assert!(kill.detail().contains("32Mi"), "{}", kill.detail());
}

#[test]
fn a_probes_output_never_picks_the_cause() {
    for output in ["curl: not found", OUTAGE, OVER_QUOTA] {
        let scene = Scene::running()
            .crashing(json!({"exitCode": 137, "reason": "Error"}))
            .event("Unhealthy", &format!("Startup probe failed: {output}"));

        assert_eq!(scene.verdict(), (State::Failing, Some(Cause::Probe)));
    }
}

#[test]
fn an_outage_that_the_shield_caught_is_not_the_cause_of_a_later_crash() {
    let scene = Scene::failing("v1.Pod app-5d-x: ContainerInRestartLoop\n")
        .crashing(json!({"exitCode": 1}))
        .event(crate::failure::words::SHIELDED_EVENT, OUTAGE);

    assert_eq!(scene.verdict(), (State::Failing, Some(Cause::Crash)));
}

#[test]
fn an_image_that_cannot_be_pulled_is_failing_at_once_and_a_wait_for_a_node_only_when_the_agent_says_so()
 {
    let waits = |scene: Scene| {
        let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes"});
        scene
            .deployment()
            .pod(json!({"status": {"phase": "Pending", "conditions": [condition]}}))
    };

    let image =
        Scene::running().container(json!({"state": {"waiting": {"reason": "ImagePullBackOff"}}}));

    assert_eq!(image.verdict(), (State::Failing, Some(Cause::Image)));
    assert_eq!(waits(Scene::running()).verdict(), WELL);
    assert_eq!(
        waits(Scene::failing("v1.Pod app-5d-x: PodStuckScheduling\n")).verdict(),
        (State::Failing, Some(Cause::NoNode))
    );
}

#[test]
fn a_job_that_has_used_up_its_tries_is_a_failed_job() {
    let condition = json!({"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"});
    let scene = Scene::failing("batch/v1.Job app: BackoffLimitExceeded\n").workload(
        WorkloadKind::Job,
        json!({"status": {"failed": 1, "conditions": [condition]}}),
    );

    assert_eq!(scene.verdict(), (State::Failing, Some(Cause::FailedJob)));
}

#[test]
fn a_fatal_event_names_the_cause_and_has_passed_once_the_pod_is_there() {
    let over = |message| {
        Scene::failing("apps/v1.ReplicaSet app-5d: terminal error event(s)\n")
            .deployment()
            .event("FailedCreate", &format!("Error creating: {message}"))
    };

    let lasting = over(OUTAGE).instance();
    let passed = over(OUTAGE).pod(json!({})).instance();

    assert_eq!(
        over(OVER_QUOTA).verdict(),
        (State::Failing, Some(Cause::Quota))
    );
    assert_eq!(
        (lasting.cause(), lasting.cause_has_passed),
        (Some(Cause::PassingFault), Some(false))
    );
    assert_eq!(passed.cause_has_passed, Some(true));
    assert_eq!(passed.purge_at, "2027-01-01T10:01:20Z".parse().ok());
    assert_eq!(passed.reason.unwrap().fatal_events, Some("FailedCreate"));
}

#[test]
fn words_that_are_not_known_are_shown() {
    let scene = Scene::failing("the moon is in the wrong phase");

    assert_eq!(scene.verdict(), (State::Failing, Some(Cause::Other)));
    assert!(scene.instance().evidence[0].message.contains("the moon"));
}

#[test]
fn a_scale_down_is_an_end_though_the_agent_then_finds_the_instance_gone_and_undoes_no_failure() {
    let by_owner = || json!({"nvcf.nvidia.io/status": "instance-terminated-by-user"});
    let gone = |category| {
        Scene(Seen::default()).reported_gone(json!({"nvcf.nvidia.io/failure-category": category}))
    };

    assert_eq!(
        gone("not_found").reported_gone(by_owner()).verdict(),
        (State::Ended, None)
    );
    assert_eq!(gone("service_maintenance").verdict(), (State::Ended, None));
    assert_eq!(gone("not_found").verdict().0, State::Failed);
    assert_eq!(
        gone("image_pull").reported_gone(by_owner()).verdict(),
        (State::Failed, Some(Cause::Image))
    );
}

#[test]
fn the_record_supplies_the_cause_of_what_is_purged_and_says_nothing_of_what_has_recovered() {
    let recorded = || {
        vec![
            Scene::running()
                .crashing(json!({"exitCode": 137, "reason": "OOMKilled"}))
                .instance(),
        ]
    };
    let mut purged = Scene(Seen::default())
        .reported_gone(json!({"nvcf.nvidia.io/failure-category": "sync_action"}));
    let mut recovered = Scene::running().deployment().pod(json!({}));

    (purged.0.recorded, recovered.0.recorded) = (recorded(), recorded());

    assert_eq!(purged.verdict(), (State::Failed, Some(Cause::OutOfMemory)));
    assert_eq!(recovered.verdict(), WELL);
}

#[test]
fn a_container_function_goes_by_its_one_pod_or_by_why_the_agent_cannot_make_it() {
    let requested = || {
        let mut scene = Scene::running();
        let request: Request = parse(json!({"metadata": {"name": NAME, "namespace": NAME}}));
        (scene.0.services, scene.0.tickets) = (Vec::new(), vec![request.into()]);
        scene
    };
    let refused = |error: &str| {
        let mut scene = requested();
        scene.0.sync_failures.insert(
            NAME.into(),
            SyncFailure {
                error: error.into(),
                time: None,
            },
        );
        scene.verdict()
    };
    let unpulled = json!({"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "ErrImagePull"}}}]});

    assert_eq!(
        requested()
            .pod(json!({"metadata": {"name": "0-sr-1"}}))
            .verdict(),
        WELL
    );
    assert_eq!(
        requested()
            .pod(json!({"metadata": {"name": "0-sr-1"}, "status": unpulled}))
            .verdict(),
        (State::Failing, Some(Cause::Image))
    );
    assert_eq!(refused(OUTAGE), (State::Short, Some(Cause::PassingFault)));
    assert_eq!(refused(OVER_QUOTA), (State::Failing, Some(Cause::Quota)));
}
