//! Decides who answers a review: the server in the agent's pod, or our own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tower::ServiceExt;
use tracing::warn;

use super::OwnServer;
use super::agent::{Agent, AgentServer};
use super::client::{Client, FROM_STANDBY};
use super::comparer::Comparer;
use super::ledger::{Fallback, Ledger};
use crate::admission::{self, Denial, Trouble, Verdict};
use crate::comparison::tally::REPORT_PATH;
use crate::comparison::{self, Skipped};
use crate::config::{Answer, Standby};
use crate::controllers::certs::{Configurations, FailurePolicy};
use crate::installation::AgentSettings;
use crate::json::Document;
use crate::policy::{ROUTES, Route, RouteKind, has_utils_role};
use crate::server::{Budget, Deadline, LONGEST_TIMEOUT, Refusal, caller_timeout, json_response};
use crate::telemetry::logs::Throttle;
use crate::telemetry::{METRICS, Readiness, RouteMetrics};
use crate::text::clip;

/// Calls to the agent's server at one time. More wait for their turn, within their time limit.
pub const MAX_CALLS: usize = 64;

/// An operator that registers this route has an agent that runs several `utils` pods.
const PROVENANCE_ROUTE: &str = "/validate-utils-provenance";

pub struct Front {
    pub settings: Standby,
    pub readiness: Readiness,
    /// `None` until there have been usable settings.
    pub own: ArcSwapOption<OwnServer>,
    /// The settings that the agent's server must have read for its answers to be compared.
    pub comparable: ArcSwapOption<AgentSettings>,
    /// The operator's.
    pub configurations: Option<Configurations>,
    pub agent: Agent,
    pub client: Client,
    pub calls: Semaphore,
    /// For all reviews and answers, those of our own server too.
    pub budget: Arc<Budget>,
    pub body_timeout: Duration,
    pub comparer: Comparer,
    pub ledger: Arc<Ledger>,
}

/// What the agent's server sent back.
struct Reply {
    status: StatusCode,
    content_type: Option<HeaderValue>,
    body: Bytes,
}

impl Front {
    pub fn router(self: &Arc<Self>) -> Router {
        let mut router = Router::new();
        for route in ROUTES {
            let front = self.clone();
            let metrics = Arc::new(RouteMetrics::new(route.path));
            let handler = async move |request| front.serve(Some((route, &metrics)), request).await;
            router = router.route(route.path, post(handler));
        }
        let front = self.clone();
        router.fallback(async move |request| front.serve(None, request).await)
    }

    /// `status` reads this through the API server's proxy, which shows no client certificate.
    pub fn report_router(self: &Arc<Self>) -> Router {
        let front = self.clone();
        Router::new().route(REPORT_PATH, get(async move || front.report()))
    }

    async fn serve(
        &self,
        route: Option<(&'static Route, &RouteMetrics)>,
        request: Request,
    ) -> Response {
        if request.headers().contains_key(FROM_STANDBY) {
            return (StatusCode::LOOP_DETECTED, "this is a standby\n").into_response();
        }
        let ready = self.readiness.missing().is_none();
        let outcome = match (route, self.own.load_full()) {
            (Some((route, _)), Some(own))
                if ready && self.settings.answer == Answer::Own && !self.may_lack_rules(route) =>
            {
                Ok(self
                    .answer_ourselves(&own, Fallback::Configured, request)
                    .await)
            }
            (Some((route, metrics)), own) => self.review(route, metrics, own, request).await,
            (None, _) => self.pass_on_unknown(request).await,
        };
        let mut response = outcome.into_response();
        if self.readiness.missing().is_some() {
            // The API server goes on using an open connection to an unready pod.
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(header::CONNECTION, close);
        }
        response
    }

    async fn review(
        &self,
        route: &'static Route,
        metrics: &RouteMetrics,
        own: Option<Arc<OwnServer>>,
        request: Request,
    ) -> Result<Response, Refusal> {
        let began = Instant::now();
        let in_flight = metrics.enter();
        let (mut head, body) = request.into_parts();
        let deadline = Deadline::of(&head);
        let review = self.read(body, self.body_timeout).await?;
        // A tenant's metadata on a pod of the agent's own could not be taken off again.
        let own = own.filter(|_| !(self.may_lack_rules(route) && is_about_a_utils_role(&review)));
        let Some(own) = own else {
            let patience = deadline.0 - tokio::time::Instant::now();
            return match self.pass_on(&head.uri, review.clone(), patience).await {
                Ok(reply) => Ok(reply.into_response()),
                Err(trouble) => {
                    metrics.retryable_answers.inc();
                    retryable_answer(&review, trouble)
                }
            };
        };
        match self.ask_agent(&head, &review).await {
            Ok((server, reply, response)) => {
                if self.is_comparable(&server) {
                    self.comparer.submit(own, route, review, response);
                } else if self.settings.answer == Answer::Agent {
                    self.ledger.count_comparison(route, Err(Skipped));
                }
                metrics.count(reply.status.as_u16());
                metrics.latency.observe(began.elapsed().as_secs_f64());
                Ok(reply.into_response())
            }
            Err(fallback) => {
                // Our own server counts the request again.
                drop(in_flight);
                head.extensions.insert(deadline);
                let request = Request::from_parts(head, review.into());
                Ok(self.answer_ourselves(&own, fallback, request).await)
            }
        }
    }

    fn failure_policy(&self, path: &str) -> Option<FailurePolicy> {
        self.configurations.as_ref()?.failure_policy(path)
    }

    /// Whether the agent's server has rules on this route, for some pods, that ours could only guess at.
    fn may_lack_rules(&self, route: &Route) -> bool {
        route.kind == RouteKind::Metadata && self.failure_policy(PROVENANCE_ROUTE).is_some()
    }

    async fn ask_agent(
        &self,
        head: &Parts,
        review: &Bytes,
    ) -> Result<(AgentServer, Reply, comparison::Response), Fallback> {
        let server = self.agent.best().ok_or(Fallback::NoAgent)?;
        if self.agent.is_down(&server) {
            return Err(Fallback::Down);
        }
        // Our own answer must still be in time.
        let patience = self.settings.fallback_after.min(time_limit(&head.uri) / 2);
        let reply = match timeout(patience, self.call(&server, &head.uri, review.clone())).await {
            Ok(Ok(reply)) => reply,
            // The server is there, and the next answer may be one that fits.
            Ok(Err(error)) if error.is::<Refusal>() => return Err(Fallback::NoReview),
            Ok(Err(error)) => {
                self.agent.mark_down(server.address, &format!("{error:#}"));
                return Err(Fallback::CallFailed);
            }
            Err(_) => {
                self.agent.mark_down(server.address, "no answer in time");
                return Err(Fallback::Timeout);
            }
        };
        match comparison::Response::read(&reply.body) {
            Some(response) if reply.status == StatusCode::OK && has_uid(review, &response.uid) => {
                Ok((server, reply, response))
            }
            _ => Err(Fallback::NoReview),
        }
    }

    /// The operator writes the settings before it rolls the agent, which reads them only at its start.
    fn is_comparable(&self, server: &AgentServer) -> bool {
        let has_read = |settings: &AgentSettings| {
            let times = settings.changed_at.zip(server.pod.started_at);
            *server.pod.env == settings.env
                && times.is_some_and(|(changed_at, started_at)| started_at >= changed_at)
        };
        self.settings.answer == Answer::Agent
            && self.comparable.load().as_deref().is_some_and(has_read)
    }

    async fn answer_ourselves(
        &self,
        own: &OwnServer,
        reason: Fallback,
        request: Request,
    ) -> Response {
        self.ledger.count_fallback(reason);
        own.router.clone().oneshot(request).await.into_response()
    }

    async fn pass_on_unknown(&self, request: Request) -> Result<Response, Refusal> {
        static LOG: Throttle = Throttle::new();
        if request.method() != Method::POST {
            return Ok(StatusCode::NOT_FOUND.into_response());
        }
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        METRICS.unknown.get_or_create(&[("kind", "route")]).inc();
        if LOG.allows() {
            warn!(
                path = clip(path, 200),
                "passing an unknown route on to the agent's server"
            );
        }
        let review = self.read(body, self.body_timeout).await?;
        let fails_open = self.failure_policy(path) == Some(FailurePolicy::Ignore);
        let outcome = if fails_open && !self.agent.answers() {
            Err(needs_the_agent("it does not answer"))
        } else {
            self.pass_on(&head.uri, review, time_limit(&head.uri)).await
        };
        match outcome {
            Ok(reply) => {
                if reply.status == StatusCode::OK {
                    self.ledger.note_unknown_route(path);
                }
                Ok(reply.into_response())
            }
            // The API server lets the object through, and a retry would only hold it up.
            Err(trouble) if fails_open => {
                Ok((StatusCode::BAD_GATEWAY, format!("{trouble}\n")).into_response())
            }
            // The API server repeats this call.
            Err(trouble) => {
                let retry = [(header::RETRY_AFTER, "1")];
                Ok((
                    StatusCode::SERVICE_UNAVAILABLE,
                    retry,
                    format!("{trouble}\n"),
                )
                    .into_response())
            }
        }
    }

    /// For when we have no answer of our own.
    async fn pass_on(
        &self,
        uri: &Uri,
        review: Bytes,
        patience: Duration,
    ) -> Result<Reply, Trouble> {
        let server = self.agent.best();
        let server = server.ok_or_else(|| needs_the_agent("no pod of the agent is running"))?;
        match timeout(patience, self.call(&server, uri, review)).await {
            Ok(reply) => reply.map_err(|error| needs_the_agent(&format!("{error:#}"))),
            Err(_) => Err(needs_the_agent("it gave no answer in time")),
        }
    }

    async fn call(&self, server: &AgentServer, uri: &Uri, review: Bytes) -> anyhow::Result<Reply> {
        let _turn = self.calls.acquire().await?;
        let target = uri.path_and_query().map_or("/", |target| target.as_str());
        let response = self.client.post(server.address, target, review).await?;
        let (mut head, body) = response.into_parts();
        Ok(Reply {
            status: head.status,
            content_type: head.headers.remove(header::CONTENT_TYPE),
            body: self.read(Body::new(body), LONGEST_TIMEOUT).await?,
        })
    }

    /// The bytes count in the budget until their last copy is dropped.
    async fn read(&self, body: Body, longest: Duration) -> Result<Bytes, Refusal> {
        let (bytes, share) = self.budget.read(body, longest).await?;
        Ok(share.holding(bytes))
    }

    fn report(&self) -> impl IntoResponse + use<> {
        let mut report = self.ledger.report();
        report.unready = self.readiness.missing();
        report.finds_agent_down = !self.agent.answers();
        report.answers_itself = self.settings.answer == Answer::Own;
        if let Some(own) = self.own.load().as_ref() {
            let unfollowed = own.settings.nvca.unfollowed.iter();
            report
                .unfollowed
                .extend(unfollowed.map(ToString::to_string));
        }
        json_response(serde_json::json!(report).to_string())
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let mut response = Response::new(self.body.into());
        *response.status_mut() = self.status;
        if let Some(content_type) = self.content_type {
            response
                .headers_mut()
                .insert(header::CONTENT_TYPE, content_type);
        }
        response
    }
}

/// All the time that the agent's server may take.
fn time_limit(uri: &Uri) -> Duration {
    caller_timeout(uri).unwrap_or(LONGEST_TIMEOUT)
}

/// Only the agent's server could have answered, and it did not.
fn needs_the_agent(cause: &str) -> Trouble {
    Trouble::Passing(format!(
        "the standby needs the agent's server for this request: {cause}"
    ))
}

fn retryable_answer(review: &[u8], trouble: Trouble) -> Result<Response, Refusal> {
    let document = Document::from_bytes(review).map_err(Refusal::bad_review)?;
    let request = admission::Request::read(&document.root()).map_err(Refusal::bad_review)?;
    Ok(json_response(
        Verdict::from(Denial::from(trouble)).encode(&request),
    ))
}

fn is_about_a_utils_role(review: &[u8]) -> bool {
    let Ok(document) = Document::from_bytes(review) else {
        return false;
    };
    admission::Request::read(&document.root()).is_ok_and(|request| has_utils_role(&request))
}

/// An API server refuses an answer that is about another request.
fn has_uid(review: &[u8], uid: &str) -> bool {
    #[derive(Deserialize)]
    struct Review {
        request: Identified,
    }
    #[derive(Deserialize)]
    struct Identified {
        uid: String,
    }
    serde_json::from_slice::<Review>(review).is_ok_and(|review| review.request.uid == uid)
}
