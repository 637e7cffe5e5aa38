//! The server's answers on every route and under each setting, word for word.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::guard_fixtures::tenant;
use crate::support::cluster::scratch;
use crate::support::objects::*;
use crate::support::pki::Ca;
use crate::support::project;
use crate::support::server::Server;

/// The proxy's route needs a cluster. `outputs` has its answer, through `check`.
const ROUTES: [&str; 10] = [
    "/mutate-miniservice",
    "/mutate-pod-nodeaffinity",
    "/mutate-pod-enforcement",
    "/mutate-helm-storage",
    "/mutate-helm-persistent-storage",
    "/nvca-mutating-webhook",
    "/validate",
    "/validate-instance-type-nodeaffinity",
    "/mutate-guard",
    "/validate-guard",
];
const MARK: &str = "may differ from NVIDIA's";
const UNCHANGED: &str = "  admitted unchanged\n";

/// Each answer under its heading.
fn answers(settings: &Value, cases: &[Value]) -> BTreeMap<String, String> {
    let folder = scratch();
    Ca::new("ca").issue(&["localhost"]).write(folder.path());
    let files = json!({"tlsCertFile": folder.path().join("tls.crt"), "tlsKeyFile": folder.path().join("tls.key")});
    let config = merged(
        settings["config"].clone(),
        json!({"server": {"shutdownDelay": "0s"}, "webhook": files}),
    );
    let mut command = Server::command(&config, folder.path());
    command
        .arg("--cluster-state")
        .arg(project("tests/fixtures/answers/cluster.yaml"));
    for (name, value) in settings["env"].as_object().into_iter().flatten() {
        command.env(name, value.as_str().unwrap());
    }
    let server = Server::spawn(&mut command, folder.path()).ready();

    let mut answers = BTreeMap::new();
    for case in cases {
        for route in case["only"]
            .as_str()
            .map_or(ROUTES.to_vec(), |only| vec![only])
        {
            let mut heading = format!("{route} {}", case["name"].as_str().unwrap());
            if let Some(difference) = case["onPurpose"][route].as_str() {
                heading += &format!(" ({MARK}: {difference})");
            }
            answers.insert(heading, describe(&server.ask(route, &review_of(case))));
        }
    }
    answers
}

fn review_of(case: &Value) -> Value {
    let mut review = review(&case["object"]);
    let request = &mut review["request"];
    request["userInfo"] = json!({"username": tenant("sr-1")});
    if case["old"].is_object() {
        request["operation"] = json!("UPDATE");
        request["oldObject"] = case["old"].clone();
    }
    review
}

fn describe(response: &Value) -> String {
    let mut lines = Vec::new();
    if response["allowed"] != true {
        let status = &response["status"];
        lines.push(format!(
            "denied with {}: {}",
            status["code"],
            status["message"].as_str().unwrap()
        ));
    }
    let patch: Value = serde_json::from_str(&decode(&response["patch"])).unwrap_or_default();
    for step in list(&patch) {
        lines.push(format!(
            "{} {} {}",
            step["op"].as_str().unwrap(),
            step["path"].as_str().unwrap(),
            step["value"]
        ));
    }
    lines.extend(
        list(&response["warnings"])
            .iter()
            .map(|warning| format!("warning: {warning}")),
    );
    lines.extend(
        response["auditAnnotations"]["rules"]
            .as_str()
            .map(|rules| format!("by {rules}")),
    );

    if lines.is_empty() {
        return UNCHANGED.into();
    }
    lines.iter().map(|line| format!("  {line}\n")).collect()
}

/// A snapshot has what differs from the one before: the first from "admitted unchanged", the others from the first.
#[test]
fn every_route_answers_as_its_snapshot_says() {
    let text = std::fs::read_to_string(project("tests/fixtures/answers/cases.yaml")).unwrap();
    let fixture = yaml_objects(&text).remove(0);
    let mut by_default = BTreeMap::new();
    for settings in list(&fixture["settings"]) {
        let answers = answers(settings, list(&fixture["objects"]));
        let usual = |heading| by_default.get(heading).map_or(UNCHANGED, String::as_str);
        let news = answers.iter().filter(|(heading, answer)| {
            *answer != usual(*heading) || (by_default.is_empty() && heading.contains(MARK))
        });
        let news = String::from_iter(news.map(|(heading, answer)| format!("{heading}\n{answer}")));
        assert!(!news.is_empty(), "{settings} changes no answer");
        insta::assert_snapshot!(settings["name"].as_str().unwrap(), news);

        if by_default.is_empty() {
            by_default = answers;
        }
    }
}
