//! The limits on every call to the API server, laid over kube's client, which has none.
//!
//! Tenants decide how large their objects are, so a page of 200 can be hundreds of megabytes. Here
//! such a page is dropped and asked for again with fewer objects, unseen by the caller, and only
//! one large answer is read at a time. Calls get a deadline, since a connection can go mute.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::header::RETRY_AFTER;
use hyper::http::request::Parts;
use hyper::{Request, Response, Uri};
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tower::BoxError;

use super::mend::{Lines, ManagedFields, mend};

/// A page is asked for again if it passes this, unless it is a single object.
const MAX_PAGE: usize = 2 << 20;
/// Answers above this are read one at a time.
const LARGE: usize = 256 << 10;
/// For a watch to open, and between two parts of an answer that has begun.
const SILENCE: Duration = Duration::from_secs(10);

tokio::task_local! {
    /// Notified when the API server accepts a watch of this task. kube resumes a broken watch
    /// without an event, so nothing else shows that it works again.
    pub(super) static WATCH_OPENED: Arc<Notify>;
}

#[derive(Debug, thiserror::Error)]
#[error("no answer in {} s", .0.as_secs())]
struct NoAnswer(Duration);

type Answer = Response<UnsyncBoxBody<Bytes, BoxError>>;

/// What differs from one caller to another.
#[derive(Clone, Copy)]
pub struct Manner {
    pub managed_fields: ManagedFields,
    /// For a whole answer.
    pub deadline: Duration,
    /// How often a call is repeated when a busy API server says to wait.
    pub retries: usize,
}

impl Manner {
    /// Each of a server's loops has its own retries. A list over all namespaces can take a busy
    /// API server this long.
    pub const SERVER: Self = Self {
        managed_fields: ManagedFields::Emptied,
        deadline: Duration::from_secs(45),
        retries: 0,
    };
}

struct Transport {
    client: Client,
    manner: Manner,
    large_answer: Arc<Semaphore>,
    /// For each list whose pages were too large, by path: how many objects to ask for now.
    page_sizes: Mutex<HashMap<String, usize>>,
}

/// An answer's body, and the turn that a large one keeps until its caller has read it.
struct Buffered {
    bytes: Vec<u8>,
    turn: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Buffered {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub fn with_limits(client: Client, manner: Manner) -> Client {
    let namespace = client.default_namespace().to_owned();
    let transport = Arc::new(Transport {
        client,
        manner,
        large_answer: Arc::new(Semaphore::new(1)),
        page_sizes: Mutex::default(),
    });
    let service = tower::service_fn(move |request| transport.clone().send(request));
    Client::new(service, namespace)
}

impl Transport {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Answer, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let mut retries = self.manner.retries;
        loop {
            let request = Request::from_parts(head.clone(), body.clone().into());
            let response = self.send_once(request).await?;
            match retry_after(&response) {
                Some(seconds) if retries > 0 => {
                    retries -= 1;
                    drop(response);
                    tokio::time::sleep(Duration::from_secs(seconds.into()).min(SILENCE)).await;
                }
                _ => return Ok(response),
            }
        }
    }

    async fn send_once(&self, request: Request<Body>) -> Result<Answer, BoxError> {
        let mut response = if parameter(request.uri(), "watch") == Some("true") {
            self.watch(request).await?
        } else if let Some(limit) = parameter(request.uri(), "limit").and_then(|n| n.parse().ok()) {
            self.page(request.into_parts().0, limit).await?
        } else {
            let response = self.call(request, usize::MAX).await?;
            self.whole(response.ok_or("the answer is too large")?)
        };
        if let Some(status) = status_with_retry_after(&response) {
            *response.body_mut() = into_body(status.into());
        }
        Ok(response)
    }

    async fn watch(&self, request: Request<Body>) -> Result<Answer, BoxError> {
        let response = within(SILENCE, self.client.send(request)).await??;
        if !response.status().is_success() {
            return Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()));
        }
        _ = WATCH_OPENED.try_with(|opened| opened.notify_one());
        let managed_fields = self.manner.managed_fields;
        let mut lines = Lines::default();
        Ok(response.map(|body| {
            let events = body.map_frame(move |frame| {
                frame.map_data(|chunk| Bytes::from(mend(&lines.complete(&chunk), managed_fields)))
            });
            events.map_err(BoxError::from).boxed_unsync()
        }))
    }

    fn whole(&self, response: Response<Buffered>) -> Answer {
        response.map(|mut buffered| {
            buffered.bytes = mend(&buffered.bytes, self.manner.managed_fields);
            into_body(Bytes::from_owner(buffered))
        })
    }

    /// One page of a list, with as many of `limit` objects as fit [`MAX_PAGE`].
    async fn page(&self, head: Parts, limit: usize) -> Result<Answer, BoxError> {
        let path = head.uri.path();
        let mut size = limit.min(self.page_sizes.lock().get(path).copied().unwrap_or(limit));
        loop {
            let mut request = Request::from_parts(head.clone(), Body::empty());
            *request.uri_mut() = with_limit(&head.uri, size).parse()?;
            let max_bytes = if size > 1 { MAX_PAGE } else { usize::MAX };
            let Some(response) = self.call(request, max_bytes).await? else {
                size = size.div_ceil(4);
                continue;
            };
            let has_room = response.body().bytes.len() < MAX_PAGE / 2;
            let next_size = if has_room {
                size.saturating_mul(2)
            } else {
                size
            };
            if next_size < limit {
                self.page_sizes.lock().insert(path.to_owned(), next_size);
            } else {
                self.page_sizes.lock().remove(path);
            }
            return Ok(self.whole(response));
        }
    }

    /// The whole answer, or `None` if it passes `max_bytes`.
    async fn call(
        &self,
        request: Request<Body>,
        max_bytes: usize,
    ) -> Result<Option<Response<Buffered>>, BoxError> {
        let read = async {
            let (head, mut body) = self.client.send(request).await?.into_parts();
            let mut buffered = Buffered {
                bytes: Vec::new(),
                turn: None,
            };
            while let Some(frame) = within(SILENCE, body.frame()).await? {
                let data = frame?.into_data().unwrap_or_default();
                let size = buffered.bytes.len() + data.len();
                if size > max_bytes {
                    return Ok(None);
                }
                if size > LARGE && buffered.turn.is_none() {
                    buffered.turn = Some(self.large_answer.clone().acquire_owned().await?);
                }
                buffered.bytes.extend_from_slice(&data);
            }
            Ok(Some(Response::from_parts(head, buffered)))
        };
        within(self.manner.deadline, read).await?
    }
}

async fn within<T>(deadline: Duration, work: impl Future<Output = T>) -> Result<T, NoAnswer> {
    timeout(deadline, work)
        .await
        .map_err(|_| NoAnswer(deadline))
}

fn into_body(bytes: Bytes) -> UnsyncBoxBody<Bytes, BoxError> {
    Full::new(bytes).map_err(BoxError::from).boxed_unsync()
}

fn parameter<'a>(uri: &'a Uri, name: &str) -> Option<&'a str> {
    let mut pairs = uri
        .query()?
        .split('&')
        .filter_map(|pair| pair.split_once('='));
    pairs.find(|(key, _)| *key == name).map(|(_, value)| value)
}

fn with_limit(uri: &Uri, limit: usize) -> String {
    let pairs = uri.query().unwrap_or_default().split('&');
    let others: Vec<_> = pairs.filter(|pair| !pair.starts_with("limit=")).collect();
    format!("{}?{}&limit={limit}", uri.path(), others.join("&"))
}

/// The seconds that a busy API server asks its caller to wait.
fn retry_after<B>(response: &Response<B>) -> Option<u32> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse();
    seconds
        .ok()
        .filter(|_| matches!(response.status().as_u16(), 429 | 503))
}

/// The wait is in a header, and kube passes on only the body.
fn status_with_retry_after<B>(response: &Response<B>) -> Option<Vec<u8>> {
    let code = response.status().as_u16();
    let seconds = retry_after(response)?;
    let status = json!({
        "status": "Failure",
        "code": code,
        "message": format!("the API server is busy (HTTP {code})"),
        "details": {"retryAfterSeconds": seconds},
    });
    Some(status.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::retry::Retry;

    #[test]
    fn a_smaller_page_keeps_the_rest_of_the_query() {
        let uri = "/api/v1/pods?fieldSelector=a%3Dlimit&limit=200&continue=x"
            .parse()
            .unwrap();
        assert_eq!(parameter(&uri, "limit"), Some("200"));
        assert_eq!(
            with_limit(&uri, 50),
            "/api/v1/pods?fieldSelector=a%3Dlimit&continue=x&limit=50"
        );
    }

    #[test]
    fn a_retry_waits_as_long_as_a_busy_api_server_asks() {
        let response = Response::builder().status(429).header(RETRY_AFTER, "7");
        let status = status_with_retry_after(&response.body(Body::empty()).unwrap()).unwrap();
        let error = kube::Error::Api(serde_json::from_slice(&status).unwrap());
        let mut retry = Retry::between(Duration::from_millis(10), Duration::from_secs(1));
        assert!(retry.pause_after(Some(&error)) >= Duration::from_secs(7));
        assert!(retry.pause_after(None) < Duration::from_secs(1));
    }
}
