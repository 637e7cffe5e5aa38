//! Each of the charts' alerts, run by Prometheus's own `promtool`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::chart::Chart;
use crate::support::cluster::{scratch, write};
use crate::support::objects::{NAME, list};
use crate::support::process::run;
use crate::support::project;

/// A metric's name without its prefix, its labels, and its value at each minute.
type Series = (&'static str, &'static str, &'static str);

/// Prometheus's own series for the server in the agent's pod.
const AGENTS_SCRAPE: &str = "up";

/// A well installation. Each case replaces some of these series.
const WELL: &[Series] = &[
    ("ready", r#"pod="a""#, "1x40"),
    ("ready", r#"pod="b""#, "1x40"),
    ("condition", r#"condition="Ready""#, "1x40"),
    ("condition", r#"condition="RuntimeClassFound""#, "1x40"),
    ("condition", r#"condition="ProxyApplied""#, "1x40"),
    ("certificate_start_timestamp_seconds", "", "-7000000x40"),
    ("certificate_expiry_timestamp_seconds", "", "700000x40"),
    ("trust_published", "", "1x40"),
    ("operator_certificate_untrusted", "", "0x40"),
    ("requests_total", r#"code="200""#, "0+100x40"),
    ("requests_total", r#"code="429""#, "5x40"),
    // A single denial is no alert.
    ("internal_denials_total", r#"webhook="/a""#, "0x10 1x29"),
    ("latency_seconds_bucket", r#"le="0.1""#, "0+100x40"),
    ("latency_seconds_bucket", r#"le="1.0""#, "0+100x40"),
    ("latency_seconds_bucket", r#"le="+Inf""#, "0+100x40"),
    ("watch_healthy", r#"watch="nodes""#, "1x40"),
    ("registered_twice", "", "0x40"),
    // Nor are two rollouts of the agent, or a standby that is told to answer.
    (
        "fallbacks_total",
        r#"reason="no_agent""#,
        "0x5 20 50x7 70 100x24",
    ),
    ("agent_up", r#"part="pod""#, "1x5 0x2 1x5 0x2 1x22"),
    ("agent_up", r#"part="server""#, "1x5 0x1 1x6 0x1 1x23"),
    (AGENTS_SCRAPE, "", "1x5 0x1 1x6 0x1 1x23"),
    ("comparisons_total", r#"result="different""#, "0x40"),
    ("comparisons_total", r#"result="expected""#, "0+1x40"),
    (
        "instance_failures_total",
        r#"cause="passing-fault""#,
        "0x40",
    ),
    ("instance_failures_total", r#"cause="quota""#, "0+1x40"),
    ("fallbacks_total", r#"reason="self""#, "0+100x40"),
];

/// An alert, and what makes it fire alone.
type Case = (&'static str, &'static [Series]);

const CHARTS: [(&str, &[Case]); 2] = [
    ("nvca-webhook", MAIN_CASES),
    ("nvca-standby", STANDBY_CASES),
];

const MAIN_CASES: &[Case] = &[
    (
        "NvcaWebhookDown",
        &[
            ("ready", r#"pod="a""#, "0x40"),
            ("ready", r#"pod="b""#, "_x40"),
        ],
    ),
    (
        "NvcaWebhookNotReady",
        &[("condition", r#"condition="Ready""#, "0x40")],
    ),
    (
        "NvcaWebhookNotReady",
        &[("condition", r#"condition="RuntimeClassFound""#, "0x40")],
    ),
    (
        "NvcaWebhookReplicasMissing",
        &[("ready", r#"pod="b""#, "_x40")],
    ),
    (
        "NvcaWebhookCertificateNearExpiry",
        &[("certificate_expiry_timestamp_seconds", "", "86400x40")],
    ),
    (
        "NvcaWebhookTrustNotPublished",
        &[("trust_published", "", "0x40")],
    ),
    (
        "NvcaWebhookOperatorCertificateUntrusted",
        &[("operator_certificate_untrusted", "", "1x40")],
    ),
    (
        "NvcaWebhookErrors",
        &[("requests_total", r#"code="429""#, "0+1x40")],
    ),
    (
        "NvcaWebhookInternalDenials",
        &[("internal_denials_total", r#"webhook="/a""#, "0+1x40")],
    ),
    (
        "NvcaWebhookSlow",
        &[("latency_seconds_bucket", r#"le="0.1""#, "0+90x40")],
    ),
    (
        "NvcaWebhookWatchFailing",
        &[("watch_healthy", r#"watch="nodes""#, "0x40")],
    ),
    (
        "NvcaWebhookRegisteredTwice",
        &[("registered_twice", "", "1x40")],
    ),
    (
        "NvcaWebhookConditionFalse",
        &[("condition", r#"condition="ProxyApplied""#, "0x40")],
    ),
];

const STANDBY_CASES: &[Case] = &[
    (
        "NvcaAgentUnready",
        &[("agent_up", r#"part="pod""#, "1x5 0x10 1x23")],
    ),
    (
        "NvcaAgentServerDown",
        &[("agent_up", r#"part="server""#, "1x5 0x10 1x23")],
    ),
    (
        "NvcaAgentServerDown",
        &[(AGENTS_SCRAPE, "", "1x5 0x10 1x23")],
    ),
    (
        "NvcaInstanceLost",
        &[(
            "instance_failures_total",
            r#"cause="passing-fault""#,
            "0x10 1x29",
        )],
    ),
    (
        "NvcaStandbyDiffers",
        &[("comparisons_total", r#"result="different""#, "0x10 1x29")],
    ),
    (
        "NvcaWebhookCertificateNearExpiry",
        &[("certificate_expiry_timestamp_seconds", "", "86400x40")],
    ),
    (
        "NvcaWebhookWatchFailing",
        &[("watch_healthy", r#"watch="nodes""#, "0x40")],
    ),
    (
        "NvcaWebhookInternalDenials",
        &[("internal_denials_total", r#"webhook="/a""#, "0+1x40")],
    ),
    (
        "NvcaStandbyReplicasMissing",
        &[("ready", r#"pod="b""#, "0x40")],
    ),
    (
        "NvcaStandbyReplicasMissing",
        &[
            ("ready", r#"pod="a""#, "_x40"),
            ("ready", r#"pod="b""#, "_x40"),
        ],
    ),
    (
        "NvcaStandbyAnswering",
        &[("fallbacks_total", r#"reason="no_agent""#, "0+1x40")],
    ),
    (
        "NvcaWebhookOperatorCertificateUntrusted",
        &[("operator_certificate_untrusted", "", "1x40")],
    ),
    (
        "NvcaWebhookErrors",
        &[("requests_total", r#"code="429""#, "0+1x40")],
    ),
];

/// The `spec` of a chart's PrometheusRule, which is a rule file.
pub fn rule_file(chart: &str) -> Value {
    let values = json!({"prometheusRule": {"enabled": true, "alertLabels": {"team": "gpu"}, "runbookUrl": "https://wiki.example/nvca"}});
    let objects = Chart::at(project(&format!("charts/{chart}"))).objects(&values);
    let rule = objects.iter().find(|one| one["kind"] == "PrometheusRule");
    rule.unwrap()["spec"].clone()
}

/// A test that half an hour of these changes leaves exactly the `firing` alert, with our label.
fn promtool_test(firing: Option<&str>, changes: &[Series]) -> Value {
    let input = WELL.iter().map(|well| {
        let change = changes
            .iter()
            .find(|one| (one.0, one.1) == (well.0, well.1));
        let (name, labels, values) = change.unwrap_or(well);
        let series = match *name {
            AGENTS_SCRAPE => {
                format!(r#"up{{namespace="{NAME}",service="nvca",endpoint="webhook-https"}}"#)
            }
            _ => format!(r#"nvca_webhook_{name}{{namespace="{NAME}",service="{NAME}",{labels}}}"#),
        };
        json!({"series": series, "values": values})
    });
    let expected = firing
        .map(|name| json!({"labels": format!(r#"{{alertname="{name}",team="gpu"}}"#), "value": 1}));
    json!({
        "name": firing.unwrap_or("a well installation"),
        "interval": "1m",
        "input_series": input.collect::<Vec<_>>(),
        "promql_expr_test": [{
            "expr": r#"count by (alertname, team) (max_over_time(ALERTS{alertstate="firing"}[30m]))"#,
            "eval_time": "30m",
            "exp_samples": Vec::from_iter(expected),
        }, {
            // In each case the agent is back by now.
            "expr": r#"ALERTS{alertname=~"NvcaAgent.*"}"#,
            "eval_time": "18m",
            "exp_samples": [],
        }],
    })
}

#[test]
fn each_alert_fires_for_its_own_fault_and_for_no_other() {
    let folder = scratch();
    for (chart, cases) in CHARTS {
        let rules = write(
            folder.path(),
            &format!("{chart}.yaml"),
            rule_file(chart).to_string(),
        );
        let mut tests = vec![promtool_test(None, &[])];
        for (alert, changes) in cases {
            tests.push(promtool_test(Some(alert), changes));
        }
        let tests = json!({"rule_files": [rules], "tests": tests});
        let tests = write(folder.path(), "tests.yaml", tests.to_string());
        run("promtool", ["test", "rules", &tests], "").ok();
    }
}

/// The API server's counts of one webhook's calls, every 30 s.
#[test]
fn the_shields_alert_fires_within_three_minutes_of_an_outage_and_not_for_two_rollouts() {
    let folder = scratch();
    let rules = write(
        folder.path(),
        "rules.yaml",
        rule_file("nvca-shield").to_string(),
    );
    let test = |failed: &str, answered: &str, expr: &str, time: &str, fires: bool| {
        json!({
            "interval": "30s",
            "input_series": [
                {"series": r#"apiserver_admission_webhook_rejection_count{name="a",error_type="calling_webhook_error"}"#, "values": failed},
                {"series": r#"apiserver_admission_webhook_request_total{name="a",code="200"}"#, "values": answered},
            ],
            "promql_expr_test": [{
                "expr": format!("count({expr})"), "eval_time": time,
                "exp_samples": Vec::from_iter(fires.then(|| json!({"labels": "{}", "value": 1}))),
            }],
        })
    };
    let firing = r#"ALERTS{alertstate="firing"}"#;
    // It begins after 5 m, on a busy webhook. A controller's tries come ever more seldom.
    let (outage, busy) = ("_x10 13 14 14 15x4 16x10 17x20", "0+9x9 90x50");
    let tests = [
        test(outage, busy, firing, "8m", true),
        test(outage, busy, firing, "20m", true),
        test(outage, "0+9x9 90x9 91x30", firing, "12m", false),
        test(
            "_x10 9x8 18x40",
            "1x10 2x8 3x40",
            &format!("max_over_time({firing}[25m])"),
            "25m",
            false,
        ),
    ];

    let tests = json!({"rule_files": [rules], "evaluation_interval": "30s", "tests": tests});
    run(
        "promtool",
        [
            "test",
            "rules",
            &write(folder.path(), "tests.yaml", tests.to_string()),
        ],
        "",
    )
    .ok();
}

#[test]
fn each_alert_has_a_case_and_a_section_in_the_runbook() {
    let shields = &rule_file("nvca-shield")["groups"][0]["rules"][0];
    assert_eq!(
        shields["annotations"]["runbook_url"],
        "https://wiki.example/nvca#nvcawebhookoutage"
    );

    let mut all_alerts = BTreeSet::from([shields["alert"].as_str().unwrap()]);
    for (chart, cases) in CHARTS {
        let file = rule_file(chart);
        let rules = list(&file["groups"][0]["rules"]).iter();
        for rule in rules.clone() {
            let section = rule["alert"].as_str().unwrap().to_lowercase();
            assert_eq!(
                rule["annotations"]["runbook_url"],
                format!("https://wiki.example/nvca#{section}")
            );
        }
        let alerts: BTreeSet<_> = rules.map(|rule| rule["alert"].as_str().unwrap()).collect();
        let tested: BTreeSet<_> = cases.iter().map(|(alert, _)| *alert).collect();
        assert_eq!(alerts, tested);
        all_alerts.extend(tested);
    }

    let runbook = std::fs::read_to_string(project("docs/runbook.md")).unwrap();
    let headings = runbook.lines().filter_map(|line| line.strip_prefix("### "));
    let sections = headings.filter(|heading| heading.starts_with("Nvca"));
    assert_eq!(all_alerts, sections.collect());
}
