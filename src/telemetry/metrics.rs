//! Every metric. Label values come from fixed sets, never from a request.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type By<M, const N: usize = 1> = Family<[(&'static str, &'static str); N], M>;

pub struct Metrics {
    registry: Registry,
    latency: By<Histogram>,
    requests: Family<[(&'static str, String); 2], Counter>,
    in_flight: By<Gauge>,
    verdicts: By<Counter, 2>,
    internal_denials: By<Counter>,
    retryable_answers: By<Counter>,
    pub buffered_bytes: Gauge,
    pub refusals: By<Counter>,
    pub unknown: By<Counter>,
    pub guard_findings: By<Counter, 2>,
    pub comparisons: By<Counter, 2>,
    pub fallbacks: By<Counter>,
    pub instance_failures: By<Counter>,
    /// By part: the whole `pod`, and the `server` in it.
    pub agent_up: By<Gauge>,
    pub connections: Gauge,
    pub ready: Gauge,
    pub condition: By<Gauge>,
    pub certificate_expiry: Gauge,
    pub certificate_start: Gauge,
    pub certificate_reloads: By<Counter>,
    pub certificate_reads: Counter,
    pub certificate_read_errors: Counter,
    pub operator_certificate_untrusted: Gauge,
    pub trust_published: Gauge,
    pub bundle_writes: Counter,
    pub watch_healthy: By<Gauge>,
    pub reconcile_errors: By<Counter>,
    pub live_reads: Counter,
    pub leader: Gauge,
    pub registered_twice: Gauge,
    pub proxy_outdated_pods: Gauge,
    pub proxy_failing_namespaces: Gauge,
}

/// Go's default buckets, which upstream's dashboards use, with finer ones below.
const BUCKETS: [f64; 16] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0,
];

impl Metrics {
    fn new() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }

        let mut registry = Registry::with_prefix("nvca_webhook");
        let latency = By::<Histogram>::new_with_constructor(|| Histogram::new(BUCKETS));
        registry.register(
            "latency_seconds",
            "Time from a request's head to its answer",
            latency.clone(),
        );
        let r = &mut registry;
        Self {
            latency,
            requests: add(r, "requests", "Requests by route and HTTP status"),
            in_flight: add(r, "requests_in_flight", "Requests being answered"),
            verdicts: add(
                r,
                "verdicts",
                "Reviews that were allowed, patched or denied",
            ),
            internal_denials: add(
                r,
                "internal_denials",
                "Denials for trouble of ours, and no fault of the object: codes 500 and 503",
            ),
            retryable_answers: add(
                r,
                "retryable_answers",
                "Denials with code 503, after which the sender tries again",
            ),
            buffered_bytes: add(r, "buffered_bytes", "Memory that requests and answers hold"),
            refusals: add(
                r,
                "refusals",
                "Requests and connections refused before any rule ran",
            ),
            unknown: add(
                r,
                "unknown",
                "Routes, metadata keys and features that this version does not know",
            ),
            guard_findings: add(r, "guard_findings", "What the guard refused or warned of"),
            comparisons: add(
                r,
                "comparisons",
                "A standby's answers, compared with the agent's",
            ),
            fallbacks: add(r, "fallbacks", "Reviews that a standby answered itself"),
            instance_failures: add(
                r,
                "instance_failures",
                "Instances of Helm functions that the agent failed, as a standby saw",
            ),
            agent_up: add(
                r,
                "agent_up",
                "1 if a standby sees a ready pod of the agent, or finds its server answering",
            ),
            connections: add(r, "connections", "Open connections"),
            ready: add(r, "ready", "1 if this replica is ready"),
            condition: add(r, "condition", "1 if the condition is true"),
            certificate_expiry: add(
                r,
                "certificate_expiry_timestamp_seconds",
                "When the served certificate ends",
            ),
            certificate_start: add(
                r,
                "certificate_start_timestamp_seconds",
                "When the served certificate began",
            ),
            certificate_reloads: add(
                r,
                "certificate_reloads",
                "Certificates taken up or rejected",
            ),
            certificate_reads: add(
                r,
                "read_certificate",
                "Changes read from the certificate's files or Secret",
            ),
            certificate_read_errors: add(
                r,
                "read_certificate_errors",
                "Those that gave no usable pair",
            ),
            operator_certificate_untrusted: add(
                r,
                "operator_certificate_untrusted",
                "1 if the NVCA operator's configurations do not trust the certificate in its Secret",
            ),
            trust_published: add(
                r,
                "trust_published",
                "1 if no certificate waits for its CA to be trusted",
            ),
            bundle_writes: add(r, "bundle_writes", "Writes to the webhook configurations"),
            watch_healthy: add(
                r,
                "watch_healthy",
                "1 if the watch is following the API server",
            ),
            reconcile_errors: add(
                r,
                "reconcile_errors",
                "Failed attempts to write to the cluster",
            ),
            live_reads: add(
                r,
                "live_reads",
                "Reads from the API server that an admission waited for",
            ),
            leader: add(r, "leader", "1 if this replica is the leader"),
            registered_twice: add(
                r,
                "registered_twice",
                "1 if both the chart and an NVCA operator register the NVCA routes",
            ),
            proxy_outdated_pods: add(
                r,
                "proxy_outdated_pods",
                "Pods that started under older proxy settings",
            ),
            proxy_failing_namespaces: add(
                r,
                "proxy_failing_namespaces",
                "Namespaces whose proxy objects cannot be written",
            ),
            registry,
        }
    }

    /// OpenMetrics text.
    pub fn render(&self) -> String {
        let mut text = String::new();
        _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

/// One route's series, looked up once.
pub struct RouteMetrics {
    path: &'static str,
    pub latency: Histogram,
    in_flight: Gauge,
    answered: Counter,
    pub allowed: Counter,
    pub patched: Counter,
    pub denied: Counter,
    pub internal_denials: Counter,
    pub retryable_answers: Counter,
}

impl RouteMetrics {
    pub fn new(path: &'static str) -> Self {
        let verdict = |verdict| {
            METRICS
                .verdicts
                .get_or_create_owned(&[("webhook", path), ("verdict", verdict)])
        };
        Self {
            path,
            latency: METRICS.latency.get_or_create_owned(&[("webhook", path)]),
            in_flight: METRICS.in_flight.get_or_create_owned(&[("webhook", path)]),
            answered: requests(path, 200),
            allowed: verdict("allowed"),
            patched: verdict("patched"),
            denied: verdict("denied"),
            internal_denials: METRICS
                .internal_denials
                .get_or_create_owned(&[("webhook", path)]),
            retryable_answers: METRICS
                .retryable_answers
                .get_or_create_owned(&[("webhook", path)]),
        }
    }

    pub fn count(&self, status: u16) {
        if status == 200 {
            self.answered.inc()
        } else {
            requests(self.path, status).inc()
        };
    }

    /// Counts a request as in flight until the result is dropped, also if its client hangs up.
    pub fn enter(&self) -> impl Drop {
        struct InFlight<'a>(&'a Gauge);
        impl Drop for InFlight<'_> {
            fn drop(&mut self) {
                self.0.dec();
            }
        }
        self.in_flight.inc();
        InFlight(&self.in_flight)
    }
}

fn requests(path: &str, status: u16) -> Counter {
    METRICS
        .requests
        .get_or_create_owned(&[("webhook", path.into()), ("code", status.to_string())])
}
