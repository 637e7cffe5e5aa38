//! From a body to its answer: parse, gather the facts, decide, encode.
//!
//! Nearly every review is small, and is decided at once on its I/O thread. One whose body or patch
//! is large waits for its turn on another thread. That bounds the memory that indexes and edits take,
//! and keeps the small ones from waiting behind it.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::timeout_at;
use tracing::{debug, info};

use super::body::{LARGE, Share};
use super::routes::Refusal;
use super::{Deadline, findings};
use crate::admission::{Code, MAX_BODY, Request, Verdict};
use crate::facts::{FactSource, Lookup};
use crate::json::Document;
use crate::policy::settings::Policy;
use crate::policy::{Facts, Need, Route};
use crate::text::clip;

/// In base64 it is still no large answer.
const SMALL_PATCH: usize = LARGE / 2;

pub struct Reviewer {
    settings: Arc<Policy>,
    fact_source: Arc<FactSource>,
    large_turn: Arc<Semaphore>,
}

pub struct Answer {
    pub json: Bytes,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Allowed,
    Patched,
    Denied,
    /// Denied because something that the rule needs is broken, and not for the object's fault.
    Failed,
    /// Denied for a passing trouble, so that the sender tries again.
    Unavailable,
}

/// A review on its way to an answer.
struct Review {
    route: &'static Route,
    body: Vec<u8>,
    share: Share,
    is_large: bool,
    deadline: Deadline,
    /// Facts that the caches did not have.
    fetched: Option<Facts>,
    has_read_afresh: bool,
}

/// The last two cases are rare, so the body is simply parsed again after them.
enum Attempt {
    Done(Answer),
    NeedsFacts(Review, Lookup),
    NeedsLargeTurn(Review),
}

impl Reviewer {
    pub fn new(settings: Arc<Policy>, fact_source: Arc<FactSource>) -> Arc<Self> {
        Arc::new(Self {
            settings,
            fact_source,
            large_turn: Arc::new(Semaphore::new(1)),
        })
    }

    pub async fn answer(
        self: &Arc<Self>,
        route: &'static Route,
        body: Vec<u8>,
        share: Share,
        deadline: Deadline,
    ) -> Result<Answer, Refusal> {
        let mut review = Review {
            route,
            is_large: body.len() > LARGE,
            body,
            share,
            deadline,
            fetched: None,
            has_read_afresh: false,
        };
        loop {
            // The rare steps are boxed, to keep every request's future small.
            let attempt = if review.is_large {
                Box::pin(self.attempt_in_turn(review)).await?
            } else {
                self.attempt(review)?
            };
            review = match attempt {
                Attempt::Done(answer) => return Ok(answer),
                Attempt::NeedsFacts(review, lookup) => Box::pin(self.fetch(review, lookup)).await,
                Attempt::NeedsLargeTurn(review) => Review {
                    is_large: true,
                    ..review
                },
            };
        }
    }

    async fn fetch(&self, mut review: Review, lookup: Lookup) -> Review {
        review.fetched = Some(self.fact_source.fetch(&lookup, review.deadline.0).await);
        // Only the guard has two facts, of which the caches may have given one.
        review.has_read_afresh = lookup.skips_caches || lookup.need != Need::Guard;
        review
    }

    async fn attempt_in_turn(self: &Arc<Self>, mut review: Review) -> Result<Attempt, Refusal> {
        // No cache counts fetched metadata, so the review does while it waits.
        if let Some(metadata) = review.fetched.as_ref().and_then(Facts::usable_metadata) {
            review.share.add(metadata.weight)?;
        }
        let turn = timeout_at(review.deadline.0, self.large_turn.clone().acquire_owned());
        let turn = turn.await.map_err(|_| Refusal::Buffers)?;
        let reviewer = self.clone();
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            reviewer.attempt(review)
        });
        work.await.map_err(|_| Refusal::Buffers)?
    }

    fn attempt(&self, mut review: Review) -> Result<Attempt, Refusal> {
        let route = review.route;
        let document = Document::from_bytes(&review.body).map_err(Refusal::bad_review)?;
        let request = Request::read(&document.root()).map_err(Refusal::bad_review)?;
        let need = route.need(&request, &self.settings);
        let known = || self.fact_source.known(need, &request.namespace);
        let Some(facts) = review.fetched.clone().or_else(known) else {
            let lookup = lookup(&request, need, false);
            return Ok(Attempt::NeedsFacts(review, lookup));
        };
        let max_patch = if review.is_large {
            MAX_BODY
        } else {
            SMALL_PATCH
        };
        let verdict = route.decide_within(max_patch, &request, &self.settings, &facts);
        match verdict.code() {
            Some(Code::TooLarge) if !review.is_large => return Ok(Attempt::NeedsLargeTurn(review)),
            // A denial can cost a running function, so it never rests on a watch alone.
            Some(Code::Forbidden | Code::Broken)
                if !review.has_read_afresh && self.fact_source.may_be_stale(need) =>
            {
                let lookup = lookup(&request, need, true);
                return Ok(Attempt::NeedsFacts(review, lookup));
            }
            _ => {}
        }
        // The answer takes over the body's share. It is built only if its patch fits the budget.
        review.share.grow_to(verdict.encoded_patch_size())?;
        let json = verdict.encode(&request);
        review.share.grow_to(json.len())?;
        findings::record(&request, &verdict);
        log(route, &request, &verdict);
        Ok(Attempt::Done(Answer {
            json: review.share.holding(json.into()),
            outcome: Outcome::of(&verdict),
        }))
    }
}

fn lookup(request: &Request, need: Need, skips_caches: bool) -> Lookup {
    Lookup {
        need,
        namespace: request.namespace.to_string(),
        dry_run: request.dry_run,
        skips_caches,
    }
}

impl Outcome {
    fn of(verdict: &Verdict) -> Self {
        match &verdict.outcome {
            Ok(None) => Self::Allowed,
            Ok(Some(_)) => Self::Patched,
            Err(denial) => match denial.code() {
                Code::Broken => Self::Failed,
                Code::Unavailable => Self::Unavailable,
                Code::Malformed | Code::Forbidden | Code::TooLarge => Self::Denied,
            },
        }
    }
}

fn log(route: &Route, request: &Request, verdict: &Verdict) {
    let short = |text: &str| clip(text, 253);
    match &verdict.outcome {
        Ok(patch) => debug!(
            route = route.path,
            kind = short(&request.kind),
            namespace = short(&request.namespace),
            name = short(&request.name),
            patched = patch.is_some(),
            "allowed"
        ),
        Err(denial) => info!(
            route = route.path,
            kind = short(&request.kind),
            namespace = short(&request.namespace),
            name = short(&request.name),
            user = short(&request.user),
            code = denial.code() as u16,
            reason = clip(&denial.message, 500),
            "denied"
        ),
    }
}
