//! The HTTP routes: admissions, probes and metrics, and the refusals that come before any rule.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use tracing::warn;

use super::Deadline;
use super::body::{Budget, discard};
use super::review::{Answer, Outcome, Reviewer};
use crate::admission::BadReview;
use crate::config::Server;
use crate::facts::FactSource;
use crate::policy::settings::Policy;
use crate::policy::{ROUTES, Route};
use crate::telemetry::logs::Throttle;
use crate::telemetry::{METRICS, Readiness, RouteMetrics, Traces};
use crate::text::clip;

/// Why a request got no review in return. The webhook's `failurePolicy` then decides.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    BadReview(String),
    #[error("the body was cut short")]
    BrokenBody,
    #[error("the body is larger than 7 MiB")]
    TooLarge,
    #[error("the body did not arrive within server.bodyTimeout")]
    SlowBody,
    #[error("the body arrived too slowly, and its memory was needed for others")]
    Stalled,
    #[error(
        "the server holds too many requests and answers (server.maxBufferedMebibytes); try again"
    )]
    Buffers,
    #[error("the server has too many connections (server.maxConnections); try again")]
    Connections,
    #[error(
        "this route needs a client certificate that tls.clientCaFile and tls.clientNames accept"
    )]
    UnknownClient,
    /// The rest of the body is still on its way, so the connection cannot be used again.
    #[error(transparent)]
    Closing(Box<Self>),
}

pub struct App {
    reviewer: Arc<Reviewer>,
    budget: Arc<Budget>,
    body_timeout: Duration,
    traces: Option<Traces>,
}

/// Each connection gets one of these. Probes and metrics answer on all of them.
pub struct Routers {
    pub open: Router,
    pub(super) unknown_client: Router,
    pub(super) overloaded: Router,
}

struct Endpoint {
    app: Arc<App>,
    route: &'static Route,
    metrics: RouteMetrics,
}

impl App {
    pub fn new(
        settings: Arc<Policy>,
        fact_source: Arc<FactSource>,
        limits: &Server,
        traces: Option<Traces>,
    ) -> Self {
        let budget = Budget::new(limits.max_buffered_bytes);
        Self {
            reviewer: Reviewer::new(settings, fact_source),
            budget,
            body_timeout: limits.body_timeout,
            traces,
        }
    }

    /// Counts bodies and answers in `budget`, in place of a budget of its own.
    pub fn sharing(self, budget: Arc<Budget>) -> Self {
        Self { budget, ..self }
    }

    /// `with_floor` adds `/floor`, which reads a body and does nothing: what the benchmark compares routes with.
    pub fn routers(self, readiness: &Readiness, with_floor: bool) -> Routers {
        let app = Arc::new(self);
        let mut open = Router::new().fallback(unknown_route);
        for route in ROUTES {
            let endpoint = Arc::new(Endpoint {
                app: app.clone(),
                route,
                metrics: RouteMetrics::new(route.path),
            });
            open = open.route(route.path, post(move |request| endpoint.admit(request)));
        }
        if with_floor {
            open = open.route(
                "/floor",
                post(async move |body| app.budget.read(body, app.body_timeout).await.map(|_| "{}")),
            );
        }
        Routers::new(readiness, open)
    }

    /// For the probe port.
    pub fn probe_routers(readiness: &Readiness) -> Routers {
        Routers {
            open: probes(readiness),
            unknown_client: probes(readiness),
            overloaded: probes(readiness),
        }
    }
}

impl Routers {
    pub fn new(readiness: &Readiness, admissions: Router) -> Self {
        let refusing = |refusal: Refusal| {
            probes(readiness).fallback(async move |body| refusal.after_discarding(body).await)
        };
        // `with_state` builds each handler's service now instead of on each request.
        Routers {
            open: probes(readiness).merge(admissions).with_state(()),
            unknown_client: refusing(Refusal::UnknownClient),
            overloaded: refusing(Refusal::Connections),
        }
    }

    /// Adds routes that, like the metrics, need no client certificate.
    pub fn with_public(self, public: &Router) -> Self {
        Self {
            open: self.open.merge(public.clone()),
            unknown_client: self.unknown_client.merge(public.clone()),
            ..self
        }
    }
}

impl Endpoint {
    async fn admit(self: Arc<Self>, request: Request) -> Response {
        let Self {
            app,
            route,
            metrics,
        } = &*self;
        let began = Instant::now();
        let _in_flight = metrics.enter();
        let (head, body) = request.into_parts();
        let deadline = Deadline::of(&head);
        let answer = async {
            let (body, share) = app.budget.read(body, app.body_timeout).await?;
            app.reviewer.answer(route, body, share, deadline).await
        };
        let (verdict, response) = match answer.await {
            Err(refusal) => ("refused", refusal.into_response()),
            Ok(Answer { json, outcome }) => {
                let (verdict, counter) = match outcome {
                    Outcome::Allowed => ("allowed", &metrics.allowed),
                    Outcome::Patched => ("patched", &metrics.patched),
                    Outcome::Denied | Outcome::Failed | Outcome::Unavailable => {
                        ("denied", &metrics.denied)
                    }
                };
                counter.inc();
                if matches!(outcome, Outcome::Failed | Outcome::Unavailable) {
                    metrics.internal_denials.inc();
                }
                if outcome == Outcome::Unavailable {
                    metrics.retryable_answers.inc();
                }
                (verdict, json_response(json))
            }
        };
        let took = began.elapsed();
        let status = response.status().as_u16();
        metrics.latency.observe(took.as_secs_f64());
        metrics.count(status);
        if let Some(traces) = &app.traces {
            traces.record(route.path, &head.headers, took, status, verdict);
        }
        response
    }
}

pub fn json_response(json: impl Into<Body>) -> Response {
    let mut response = Response::new(json.into());
    let content_type = HeaderValue::from_static("application/json");
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, content_type);
    response
}

fn probes(readiness: &Readiness) -> Router {
    let readiness = readiness.clone();
    let ready = async move || match readiness.missing() {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(missing) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("not ready: {missing}\n"),
        ),
    };
    let metrics = async || {
        (
            [(
                header::CONTENT_TYPE,
                "application/openmetrics-text; version=1.0.0; charset=utf-8",
            )],
            METRICS.render(),
        )
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
}

async fn unknown_route(request: Request) -> impl IntoResponse {
    static LOG: Throttle = Throttle::new();
    METRICS.unknown.get_or_create(&[("kind", "route")]).inc();
    if LOG.allows() {
        warn!(
            path = clip(request.uri().path(), 200),
            "unknown route; the agent may be newer than this webhook"
        );
    }
    let is_read = discard(request.into_body()).await;
    (
        StatusCode::NOT_FOUND,
        (!is_read).then_some([(header::CONNECTION, "close")]),
        "nvca-webhook has no such route; if the NVCA operator registered it, upgrade nvca-webhook\n",
    )
}

impl Refusal {
    pub fn bad_review(error: impl Into<BadReview>) -> Self {
        Self::BadReview(error.into().to_string())
    }

    pub(super) fn closing(self) -> Self {
        Self::Closing(Box::new(self))
    }

    pub(super) async fn after_discarding(self, body: Body) -> Self {
        if discard(body).await {
            self
        } else {
            self.closing()
        }
    }

    fn status_and_reason(&self) -> (StatusCode, &'static str) {
        match self {
            Self::BadReview(_) | Self::BrokenBody => (StatusCode::BAD_REQUEST, "malformed"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::SlowBody => (StatusCode::REQUEST_TIMEOUT, "slow_body"),
            // It is we who lack the memory, and the API server repeats a 429 but not a 408.
            Self::Stalled => (StatusCode::TOO_MANY_REQUESTS, "slow_body"),
            Self::Buffers => (StatusCode::TOO_MANY_REQUESTS, "buffers"),
            Self::Connections => (StatusCode::TOO_MANY_REQUESTS, "connections"),
            Self::UnknownClient => (StatusCode::FORBIDDEN, "client_certificate"),
            Self::Closing(refusal) => refusal.status_and_reason(),
        }
    }

    pub(super) fn count(&self) {
        static LOG: Throttle = Throttle::new();
        METRICS
            .refusals
            .get_or_create(&[("reason", self.status_and_reason().1)])
            .inc();
        if LOG.allows() {
            warn!(reason = clip(&self.to_string(), 300), "refused a request");
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.count();
        let status = self.status_and_reason().0;
        let mut response = (status, format!("{self}\n")).into_response();
        let headers = response.headers_mut();
        if status == StatusCode::TOO_MANY_REQUESTS {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        // Otherwise the API server would send its next review into it.
        if let Self::Closing(_) = self {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}
