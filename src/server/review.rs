//! From a body to its answer: parse, gather the facts, decide, encode.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tracing::{debug, info};

use super::body::LARGE;
use super::routes::Refusal;
use crate::admission::{BadReview, Request};
use crate::facts::FactSource;
use crate::json::Document;
use crate::policy::settings::Policy;
use crate::policy::{Facts, Need, Route};
use crate::text::clip;

pub struct Reviewer {
    settings: Policy,
    fact_source: FactSource,
    /// One large review at a time bounds the memory that their indexes and edits take.
    large: Arc<Semaphore>,
}

pub struct Answer {
    pub json: String,
    pub verdict: Outcome,
}

#[derive(Clone, Copy)]
pub enum Outcome {
    Allowed,
    Patched,
    Denied,
}

enum Attempt {
    Done(Answer),
    /// The facts must be fetched first. That is rare, so the body is simply parsed again afterwards.
    Lacks {
        need: Need,
        namespace: String,
        dry_run: bool,
    },
}

impl Reviewer {
    pub fn new(settings: Policy, fact_source: FactSource) -> Arc<Self> {
        Arc::new(Self {
            settings,
            fact_source,
            large: Arc::new(Semaphore::new(1)),
        })
    }

    pub async fn answer(
        self: &Arc<Self>,
        route: &'static Route,
        mut body: Vec<u8>,
    ) -> Result<Answer, Refusal> {
        let mut fetched = None;
        loop {
            let attempt = if body.len() <= LARGE {
                self.attempt(route, &body, fetched)
            } else {
                let (turn, reviewer) = (self.large.clone().acquire_owned().await, self.clone());
                let work = tokio::task::spawn_blocking(move || {
                    let _turn = turn;
                    (reviewer.attempt(route, &body, fetched), body)
                });
                let attempt;
                (attempt, body) = work.await.map_err(|_| Refusal::Buffers)?;
                attempt
            };
            match attempt.map_err(|error| Refusal::BadReview(error.to_string()))? {
                Attempt::Done(answer) => return Ok(answer),
                Attempt::Lacks {
                    need,
                    namespace,
                    dry_run,
                } => {
                    fetched = Some(
                        Box::pin(self.fact_source.fetch(need, &namespace, dry_run))
                            .await
                            .ok_or(Refusal::NotSynced)?,
                    );
                }
            }
        }
    }

    fn attempt(
        &self,
        route: &Route,
        body: &[u8],
        fetched: Option<Facts>,
    ) -> Result<Attempt, BadReview> {
        let document = Document::from_bytes(body)?;
        let request = Request::read(&document.root())?;
        let need = route.need(&request, &self.settings);
        let Some(facts) = fetched.or_else(|| self.fact_source.known(need, &request.namespace))
        else {
            return Ok(Attempt::Lacks {
                need,
                namespace: request.namespace.into(),
                dry_run: request.dry_run,
            });
        };
        let verdict = route.decide(&request, &self.settings, &facts);
        super::findings::record(&request, &verdict.notes);
        let (route, [kind, namespace, name]) = (
            route.path,
            [&request.kind, &request.namespace, &request.name].map(|text| move || clip(text, 253)),
        );
        let outcome = match &verdict.outcome {
            Ok(patch) => {
                debug!(
                    route,
                    kind = kind(),
                    namespace = namespace(),
                    name = name(),
                    patched = patch.is_some(),
                    "allowed"
                );
                if patch.is_some() {
                    Outcome::Patched
                } else {
                    Outcome::Allowed
                }
            }
            Err(denial) => {
                let (user, reason) = (clip(&request.user, 253), clip(&denial.message, 500));
                info!(
                    route,
                    kind = kind(),
                    namespace = namespace(),
                    name = name(),
                    user,
                    code = denial.code,
                    reason,
                    "denied"
                );
                Outcome::Denied
            }
        };
        Ok(Attempt::Done(Answer {
            json: verdict.encode(&request),
            verdict: outcome,
        }))
    }
}
