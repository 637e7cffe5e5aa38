//! `swap` and `compare --image` on real pods, with a stand-in for the operator. `tests/kind` builds the images.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::standby::NAMESPACE;
use crate::standby_scenarios::Operator;
use crate::status::install_shield;
use crate::support::load::Load;
use crate::support::node::{IMAGE, SHELL_IMAGE, shell_pod};
use crate::support::objects::*;
use crate::support::process::Process;
use crate::support::snapshot::assert_output;
use crate::support::{Background, assert_has, binary, eventually};

const BACKEND: &str = "nvca-system/backend";
const FIRST: &str = "nvca-webhook:e2e-1";
const SECOND: &str = "nvca-webhook:e2e-2";
/// It also listens on the agent's port, which is free in a trial pod.
const CLASHING: &str = "nvca-webhook:e2e-clashing";
/// It has an attribute on, which changes the answers on one route.
const DIFFERING: &str = "nvca-webhook:e2e-differing";

struct Site {
    _reconciler: Background,
    operator: Operator,
}

impl Site {
    fn new() -> Self {
        let operator = Operator::install();
        let cluster = &operator.cluster;
        for kind in ["nvcfbackends", "miniservices", "icmsrequests"] {
            cluster.install_crds(kind);
        }
        cluster.put(&object(
            "NVCFBackend",
            BACKEND,
            json!({"spec": {"version": "3.2.7"}}),
        ));
        install_shield(cluster);
        operator.install_standby_with(json!({}));

        let labels = json!({"app.kubernetes.io/name": "nvca-operator"});
        let idler = merged(
            shell_pod("p", crate::support::node::IDLE)["spec"].take(),
            json!({"restartPolicy": null}),
        );
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": idler}});
        cluster.put(&object(
            "Deployment",
            "nvca-system/operator",
            json!({"metadata": {"labels": labels}, "spec": spec}),
        ));
        operator.kubectl(&["rollout", "status", "deployment/operator", "--timeout=2m"]);

        let api = (**cluster).clone();
        let reconciler = Background::every(Duration::from_millis(300), move || {
            let (Ok(backend), Ok(agent)) = (
                api.get("NVCFBackend", BACKEND),
                api.get("Deployment", "nvca-system/nvca"),
            ) else {
                return;
            };
            let config = &backend["spec"]["overrides"]["webhookConfig"]["imageConfig"];
            let image = match (config["repository"].as_str(), config["tag"].as_str()) {
                (Some(repository), Some(tag)) => format!("{repository}:{tag}"),
                _ => IMAGE.into(),
            };
            let mut containers = agent["spec"]["template"]["spec"]["containers"].clone();
            if containers[1]["image"] != image {
                containers[1]["image"] = image.into();
                _ = api.patch(
                    "Deployment",
                    "nvca-system/nvca",
                    json!({"spec": {"template": {"spec": {"containers": containers}}}}),
                );
            }
        });
        Self {
            _reconciler: reconciler,
            operator,
        }
    }

    #[track_caller]
    fn run(&self, line: &str, code: i32) -> String {
        let line = Vec::from_iter(["nvca-webhook"].into_iter().chain(line.split(' ')));
        let output = self.operator.cluster.run(&line, "");
        assert_eq!(output.code, code, "{output:?}");
        assert_eq!(self.trial_pods(), Vec::<Value>::new());
        output.out + &output.err
    }

    /// Starts a swap, and returns once it has printed `words`.
    fn swap_until(&self, image: &str, words: &str) -> Process {
        let cluster = &self.operator.cluster;
        let mut command = Command::new(binary());
        command
            .args(["swap", image, "--yes", "--kubeconfig"])
            .arg(&cluster.kubeconfig);
        let log = cluster.path(&format!(
            "swap-{}.log",
            jiff::Timestamp::now().as_millisecond()
        ));
        let swap = Process::spawn(command.env("NO_PROXY", "*"), &log);
        eventually(words, || swap.log().contains(words));
        swap
    }

    fn trial_pods(&self) -> Vec<Value> {
        let mut pods = self.operator.cluster.list("Pod", NAMESPACE);
        pods.retain(|pod| pod["metadata"]["labels"]["nvca-webhook.io/trial"].is_string());
        pods
    }

    fn spec(&self) -> Value {
        self.operator.cluster.get("NVCFBackend", BACKEND).unwrap()["spec"].take()
    }

    #[track_caller]
    fn assert_serving(&self, image: &str) {
        assert_has(
            self.run("status", 0),
            &[&format!("serving in the agent's pod ({image})")],
        );
    }
}

#[test]
#[ignore = "needs a kubelet"]
fn a_swap_checks_first_backs_out_by_itself_and_fails_no_admission() {
    let site = Site::new();
    let original = site.spec();
    let load = Load::start(&site.operator.cluster, Default::default());

    what_is_unfit_is_refused_with_the_agent_untouched(&site);

    site.run(&format!("swap {FIRST} --yes"), 0);
    site.assert_serving(FIRST);
    assert_has(
        site.run(&format!("swap {FIRST} --yes"), 0),
        &["Nothing to do"],
    );

    assert_has(
        site.run(&format!("swap {CLASHING} --yes"), 1),
        &["Changed the NVCFBackend", "The swap was undone"],
    );
    site.assert_serving(FIRST);

    let mut interrupted = site.swap_until(SECOND, "Changed the NVCFBackend");
    interrupted.signal("INT");
    assert_eq!(interrupted.wait().code(), Some(1), "{}", interrupted.log());
    site.assert_serving(FIRST);

    site.swap_until(SECOND, "Changed the NVCFBackend")
        .signal("KILL");
    assert_has(
        site.run(&format!("swap {SECOND} --yes"), 0),
        &["An earlier run was interrupted", "Finished the swap"],
    );
    site.assert_serving(SECOND);

    site.run("swap --undo", 0);
    site.assert_serving(IMAGE);
    assert_eq!(site.spec(), original);
    load.assert_no_failure();

    any_image_can_be_compared(&site);
}

fn what_is_unfit_is_refused_with_the_agent_untouched(site: &Site) {
    let cluster = &site.operator.cluster;
    let (agent, spec) = (site.operator.agent(), site.spec());

    for (line, why) in [
        ("local.test/missing:1 --yes".into(), "it does not start"),
        (format!("{SHELL_IMAGE} --yes"), "nothing was changed"),
        ("nvca-webhook --yes".into(), "it has no tag"),
        (FIRST.into(), "--yes"),
    ] {
        assert_has(site.run(&format!("swap {line}"), 1), &[why]);
    }
    let line = format!("swap {FIRST} --dry-run");
    assert_output(
        "swap-text",
        &line,
        &cluster.run(&["nvca-webhook", "swap", FIRST, "--dry-run"], ""),
    );

    cluster.put(&object("ServiceAccount", "nvca-system/nobody", json!({})));
    let token = site.operator.kubectl(&["create", "token", "nobody"]);
    let mut kubeconfig: Value = serde_json::from_str(
        &site
            .operator
            .kubectl(&["config", "view", "--raw", "--minify", "-o", "json"]),
    )
    .unwrap();
    kubeconfig["users"][0]["user"] = json!({"token": token.trim()});
    let kubeconfig =
        crate::support::cluster::write(&cluster.path(""), "nobody.json", kubeconfig.to_string());
    assert_has(
        site.run(&format!("swap {FIRST} --yes --kubeconfig {kubeconfig}"), 1),
        &[
            "You lack these rights",
            "patch",
            "nvcfbackends",
            "pods/proxy",
        ],
    );

    let killed = site.swap_until(FIRST, "Looking at");
    eventually("a trial pod", || !site.trial_pods().is_empty());
    killed.signal("KILL");
    let left = site.trial_pods().remove(0);
    let selector = &cluster.get("Service", "nvca-system/nvca").unwrap()["spec"]["selector"];
    assert!(
        selector
            .as_object()
            .unwrap()
            .keys()
            .all(|key| left["metadata"]["labels"][key].is_null())
    );
    assert_has(
        site.run("swap --undo", 0),
        &["Removed the trial pod", "Nothing to undo"],
    );

    assert_eq!((site.operator.agent(), site.spec()), (agent, spec));
}

fn any_image_can_be_compared(site: &Site) {
    let idle = json!({"metadata": {"labels": {"function-id": "a"}}, "spec": {"replicas": 0}});
    site.operator
        .cluster
        .put(&merged(gpu_workload("Deployment", "functions/a"), idle));

    assert_has(site.run("compare", 2), &["--image"]);
    site.run(&format!("compare --image {FIRST} --yes"), 0);
    assert_has(
        site.run(&format!("compare --image {DIFFERING} --yes"), 1),
        &["compare/different", "on /mutate-pod-enforcement"],
    );
}
