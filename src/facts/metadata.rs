//! Every namespace's metadata ConfigMap, in a bounded amount of memory.
//!
//! A tenant can write this ConfigMap, and a cluster can have thousands. So only their texts are
//! kept, within a budget, and only the ones in use are kept parsed. A text that finds no room is
//! read from the API server for each admission: slower, but no namespace is refused for another's.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{Semaphore, SemaphorePermit};
use tracing::warn;

use crate::admission::Trouble;
use crate::k8s::{Cache, Cluster, Coalescer, Lean, Watch, trouble};
use crate::policy::{METADATA_CONFIG_MAP, Metadata, ParsedMetadata};
use crate::telemetry::logs::Throttle;
use crate::telemetry::{METRICS, Readiness};
use crate::text::{clip, is_dns_label};

/// The agent writes a few kilobytes.
const ORDINARY: usize = 16 << 10;
/// Budgets, at a permit a byte. Ordinary texts have their own, so that large ones cannot crowd
/// them out.
static ORDINARY_TEXTS: Semaphore = Semaphore::const_new(16 << 20);
static LARGE_TEXTS: Semaphore = Semaphore::const_new(4 << 20);
/// For [`Metadata::weight`] over all that is kept parsed.
const PARSED_BUDGET: usize = 8 << 20;

type MetadataMap = Lean<ConfigMap, Data>;

#[derive(Clone, Debug, Deserialize)]
struct Data {
    metadata: Option<String>,
}

pub struct MetadataCache {
    cluster: Cluster,
    /// By namespace. `None` for a text that found no room.
    texts: Cache<Option<Arc<Text>>>,
    /// What keeps the parsed forms alive, oldest first.
    in_use: Mutex<InUse>,
    /// Apart, so that a new function does not wait behind the reads of large texts.
    reads_of_new: Coalescer<Read>,
    reads_of_unkept: Coalescer<Read>,
}

/// `None` if there is no such ConfigMap.
type Read = Option<Arc<Text>>;

struct Text {
    json: Box<str>,
    parsed: Mutex<Weak<Result<Metadata, String>>>,
    /// Its bytes of a budget. A text that is read for one admission has none.
    _room: Option<SemaphorePermit<'static>>,
}

#[derive(Default)]
struct InUse {
    parsed: VecDeque<ParsedMetadata>,
    weight: usize,
}

impl MetadataCache {
    pub fn watch(cluster: &Cluster, readiness: &Readiness) -> Self {
        let texts = Watch::new("metadata", cluster.all::<MetadataMap>())
            .named(METADATA_CONFIG_MAP)
            .by_namespace()
            .required(readiness)
            .spawn_reusing(keep);
        Self {
            cluster: cluster.clone(),
            texts,
            in_use: Mutex::default(),
            reads_of_new: Coalescer::new(),
            reads_of_unkept: Coalescer::new(),
        }
    }

    /// The namespace's metadata, if it is at hand.
    pub fn known(&self, namespace: &str) -> Option<ParsedMetadata> {
        let text = self.texts.view().items.get(namespace)?.clone()?;
        Some(self.parsed(&text))
    }

    /// Asks the API server, since the ConfigMap may have been made or mended a moment ago. `None` only if it
    /// says that there is none.
    pub async fn read(&self, namespace: &str) -> Result<Option<ParsedMetadata>, Trouble> {
        // The name comes from the request and goes into a URL.
        if !is_dns_label(namespace) {
            return Ok(None);
        }
        let reads = if self.texts.view().items.contains_key(namespace) {
            &self.reads_of_unkept
        } else {
            &self.reads_of_new
        };
        let get = async {
            let api = self.cluster.within::<MetadataMap>(namespace);
            let found = api.get_opt(METADATA_CONFIG_MAP).await.map_err(trouble)?;
            Ok(found.map(|map| Text::new(text_of(map), None)))
        };
        match reads.run(namespace, get).await {
            Ok(text) => Ok(text.map(|text| self.parsed(&text))),
            Err(trouble) => {
                static LOG: Throttle = Throttle::new();
                if LOG.allows() {
                    warn!(namespace, cause = %trouble, "cannot read a namespace's metadata");
                }
                // The watch may yet deliver what we were not allowed to read.
                match self.texts.view().unread() {
                    Some(_) => Err(Trouble::Passing(trouble.to_string())),
                    None => Err(trouble),
                }
            }
        }
    }

    fn parsed(&self, text: &Text) -> ParsedMetadata {
        let mut slot = text.parsed.lock();
        if let Some(parsed) = slot.upgrade() {
            return parsed;
        }
        // Parsing under this lock bounds the memory that parsing takes, too.
        let mut in_use = self.in_use.lock();
        let parsed = Arc::new(Metadata::parse_text(&text.json));
        *slot = Arc::downgrade(&parsed);
        in_use.add(parsed.clone());
        parsed
    }
}

/// What the watch keeps of a ConfigMap.
fn keep(mut map: MetadataMap, earlier: Option<&Option<Arc<Text>>>) -> Option<Arc<Text>> {
    let namespace = map.metadata.namespace.take().unwrap_or_default();
    let json = text_of(map);
    if let Some(Some(earlier)) = earlier
        && *earlier.json == json
    {
        return Some(earlier.clone());
    }
    count_unknown_keys(&namespace, &json);
    let budget = if json.len() <= ORDINARY {
        &ORDINARY_TEXTS
    } else {
        &LARGE_TEXTS
    };
    let bytes = u32::try_from(json.len()).unwrap_or(u32::MAX);
    let Ok(room) = budget.try_acquire_many(bytes) else {
        static LOG: Throttle = Throttle::new();
        if LOG.allows() {
            warn!(
                namespace,
                bytes, "no room to keep this metadata; each admission there will read it"
            );
        }
        return None;
    };
    Some(Text::new(json, Some(room)))
}

fn text_of(map: MetadataMap) -> String {
    map.data.and_then(|data| data.metadata).unwrap_or_default()
}

fn count_unknown_keys(namespace: &str, json: &str) {
    static LOG: Throttle = Throttle::new();
    let keys = Metadata::parse_text(json).unwrap_or_default().unknown_keys;
    if keys.is_empty() {
        return;
    }
    let unknown = METRICS
        .unknown
        .get_or_create_owned(&[("kind", "metadata_key")]);
    unknown.inc_by(keys.len() as u64);
    if LOG.allows() {
        let keys = clip(&keys.join(","), 200);
        warn!(
            namespace,
            keys, "unknown metadata keys; the agent may be newer than this webhook"
        );
    }
}

impl Text {
    fn new(json: String, room: Option<SemaphorePermit<'static>>) -> Arc<Self> {
        Arc::new(Self {
            json: json.into(),
            parsed: Mutex::default(),
            _room: room,
        })
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

impl InUse {
    fn add(&mut self, parsed: ParsedMetadata) {
        self.weight += weight(&parsed);
        self.parsed.push_back(parsed);
        while self.weight > PARSED_BUDGET
            && let Some(oldest) = self.parsed.pop_front()
        {
            self.weight -= weight(&oldest);
        }
    }
}

fn weight(parsed: &ParsedMetadata) -> usize {
    match &**parsed {
        Ok(metadata) => metadata.weight,
        Err(problem) => size_of::<Metadata>() + problem.len(),
    }
}
