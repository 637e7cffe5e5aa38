//! Trust first, then serve: which chain one replica presents, and what it writes into the bundles.
//!
//! # The invariant
//!
//! **The chain of every ready replica verifies against every bundle that an API server may still
//! be using.** A bundle is the `caBundle` of one webhook entry. API servers read them through
//! caches, so they may use one for a while after it was replaced. We assume that this lag, plus
//! the skew between two replicas' clocks, is less than the *settle time*.
//!
//! Three rules keep it, and no replica needs a leader for any of them:
//!
//! 1. **A chain is taken up only once its CA has settled**: it has been in every bundle for the
//!    settle time, so every API server has it. [`PublishTimes`] keeps the time, and
//!    `Rotation::obstacle` applies the rule.
//! 2. **A replica claims the CAs that it serves or waits for**, in its Lease. [`Claim`] is that.
//! 3. **A CA leaves only when nobody has claimed it for the settle time.** A replica that cannot be
//!    sure of the others' claims removes nothing. [`retention`] decides.
//!
//! Rules 1 and 3 could race: one replica starts with a CA that has long settled, just as another
//! removes it. So halfway through rule 3 the CA loses its stamp, and a replica that starts after
//! that waits a whole settle time, by when its claim has been seen.
//!
//! A replica that falls silent loses its claim. The leader evicts its pod before that happens.
//! A revoked CA leaves whatever the claims say, but only after every live replica has moved on:
//! see [`super::revocation`]. `pki::simulation` checks the invariant under faults.
//!
//! Under the NVCA operator the bundles are not ours, and [`Mode::Follow`] can only keep the gap
//! between the operator's writes short.

mod chain;
mod obstacle;
mod publish_times;
mod retention;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

pub use self::chain::Lifetime;
use self::chain::{Chain, key_ids};
pub use self::obstacle::Obstacle;
use self::publish_times::PublishTimes;
use self::retention::Retention;
use super::bundle::{self, Registration};
use super::revocation::Revoking;
use super::{Cert, Identity, KeyId, distrust};
use crate::api::RevocationStatus;

/// What the certificate source holds.
#[derive(Clone, Default, PartialEq)]
pub struct Offer {
    /// Best first.
    pub chains: Vec<Identity>,
    /// To be published. Empty if the source has no `ca.crt`.
    pub cas: Vec<Cert>,
}

/// A configuration holds each CA once for each of nine entries, an old and a new set at once, and etcd
/// stores 1.5 MiB. So one chain's CAs may take this many bytes.
const MAX_PUBLISHED: usize = 48 << 10;
/// A larger `ca.crt` is a trust store, of which only what the chain needs is published.
const MAX_WHOLE_CA_FILE: usize = MAX_PUBLISHED / 2;

/// Who writes the bundles.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Someone else replaces them, as the NVCA operator does. Nothing is written.
    Follow,
    /// The server adds and removes.
    Publish,
    /// cainjector adds, and the server removes.
    Prune,
}

/// What one replica knows of the cluster.
pub struct Observed<'a> {
    /// The webhook configurations that exist; `None` until they have been read.
    pub registrations: Option<&'a [Registration]>,
    /// One that should exist and does not.
    pub missing: Option<&'a str>,
    /// Every replica, this one too; `None` unless their Leases are known to be current.
    pub peers: Option<&'a [Peer]>,
    /// The installation's revocation requests; `None` until they have been read.
    pub requests: Option<&'a [RevocationStatus]>,
}

#[derive(Clone, Debug, Default)]
pub struct Peer {
    pub name: String,
    pub claim: Claim,
    /// It has renewed its Lease lately.
    pub live: bool,
}

/// The CAs that a replica needs in the bundles.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
#[serde(default)]
pub struct Claim {
    pub serving: BTreeSet<KeyId>,
    pub wanted: BTreeSet<KeyId>,
}

/// What a replica is to do now.
#[derive(Clone, Default, PartialEq)]
pub struct Step {
    pub serving: Option<Identity>,
    /// Of the chain that it has taken up.
    pub lifetime: Option<Lifetime>,
    /// Why the replica must get no traffic.
    pub unready: Option<String>,
    /// Why API servers refuse the chain that it has taken up, as far as it can see.
    pub untrusted: Option<String>,
    /// Why it does not serve the best chain on offer.
    pub waiting: Option<String>,
    /// The best chain on offer.
    pub next: Option<Next>,
    pub claim: Claim,
    pub revoking: Revoking,
    /// Each configuration that should change, as it should be.
    pub writes: Vec<Registration>,
}

impl Step {
    /// What [`Self::waiting`] puts into words.
    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.next.as_ref()?.obstacle.as_ref()
    }
}

#[derive(Clone, PartialEq)]
pub struct Next {
    /// The CAs that it verifies against.
    pub cas: BTreeSet<KeyId>,
    pub is_settled: bool,
    pub lifetime: Lifetime,
    pub obstacle: Option<Obstacle>,
}

/// One replica's decisions, and what it must remember between them.
pub struct Rotation {
    mode: Mode,
    settle: Duration,
    serving: Option<Chain>,
    publish_times: PublishTimes,
    retention: Retention,
    /// Only grows, so that a configuration restored from a backup does not bring a CA back.
    revoked: BTreeSet<KeyId>,
}

/// All that one decision rests on.
struct Inputs<'a> {
    offer: &'a Offer,
    /// Empty until `is_informed`.
    registrations: &'a [Registration],
    /// Both the configurations and the revocation requests have been read.
    is_informed: bool,
    missing: Option<&'a str>,
    /// Those of the live replicas, if known.
    claims: Option<Vec<&'a Claim>>,
    revoking: &'a Revoking,
    now: Timestamp,
}

impl Rotation {
    pub fn new(mode: Mode, settle: Duration) -> Self {
        Self {
            mode,
            settle,
            serving: None,
            publish_times: PublishTimes::default(),
            retention: Retention::new(settle),
            revoked: BTreeSet::new(),
        }
    }

    /// `source` gives the offer. The managed CA's depends on what is being revoked and served.
    pub fn plan(
        &mut self,
        observed: &Observed,
        source: impl FnOnce(&Revoking, Option<&Identity>) -> Offer,
        now: Timestamp,
    ) -> Step {
        // No chain is taken up, and no CA published, before it is known what is being revoked.
        let registrations = observed.requests.and(observed.registrations);
        let revoking = self.revoking(observed);
        let offer = source(&revoking, self.serving.as_ref().map(Chain::identity));
        let inputs = Inputs {
            offer: &offer,
            registrations: registrations.unwrap_or_default(),
            is_informed: registrations.is_some(),
            missing: observed.missing,
            claims: observed.peers.map(live_claims),
            revoking: &revoking,
            now,
        };
        if inputs.is_informed {
            let is_first_install = self.is_first_install(&inputs);
            self.publish_times
                .observe(inputs.registrations, is_first_install, now);
        }

        let offered = self.verify(&inputs);
        let best = offered.first();
        let next = best.map(|chain| Next {
            cas: key_ids(&chain.anchors),
            is_settled: self.is_settled(chain, now),
            lifetime: chain.lifetime.clone(),
            obstacle: self.obstacle(chain, &inputs),
        });
        if let Some(chain) = self.choose(&offered, &inputs) {
            self.serving = Some(chain.clone());
        }

        let obstacle = next.as_ref().and_then(|next| next.obstacle.as_ref());
        let unready = self.unready(obstacle, &inputs);
        let wanted = self.wanted(best, &inputs);
        let writes = self.writes(&wanted, unready.is_none(), &inputs);
        let serving = self.serving.as_ref();
        Step {
            // An unready replica gets no traffic, and presenting a chain lets /readyz say why.
            serving: serving.or(best).map(Chain::identity).cloned(),
            lifetime: serving.map(|chain| chain.lifetime.clone()),
            unready,
            untrusted: serving.and_then(|chain| untrusted(chain, &inputs)),
            waiting: obstacle.map(Obstacle::to_string),
            next,
            claim: Claim {
                serving: key_ids(serving.iter().flat_map(|chain| &chain.anchors)),
                wanted: key_ids(&wanted),
            },
            writes,
            revoking,
        }
    }

    /// A revoked key is remembered in three places, any of which may be lost: the request, the
    /// configurations' annotations, and this replica's memory.
    fn revoking(&mut self, observed: &Observed) -> Revoking {
        let mut revoking = Revoking::of(observed.requests.unwrap_or_default());
        for registration in observed.registrations.unwrap_or_default() {
            revoking.revoke(&registration.revoked);
        }
        revoking.revoke(&self.revoked);
        self.revoked.clone_from(&revoking.revoked);
        revoking
    }

    /// Nothing is trusted yet, and nobody serves a chain from another CA than those on offer.
    fn is_first_install(&self, inputs: &Inputs) -> bool {
        if inputs.has_bundles() {
            return false;
        }
        let offered = key_ids(&inputs.offer.cas);
        let own = self.serving.as_ref().map(|chain| key_ids(&chain.anchors));
        let mut claims = inputs.claims.iter().flatten();
        own.is_none_or(|own| own == offered)
            && claims.all(|claim| claim.serving.is_empty() || claim.serving == offered)
    }

    /// Verifies the chains on offer, and the served one again, against every CA that is known.
    fn verify(&mut self, inputs: &Inputs) -> Vec<Chain> {
        let mut known: Vec<Cert> = bundle::certs(inputs.registrations).cloned().collect();
        known.extend_from_slice(&inputs.offer.cas);
        // The served chain's CA may be gone from both. It is still needed, or still explains why
        // the chain has ended.
        known.extend(self.serving.iter().flat_map(Chain::cas).cloned());

        let verify = |identity: &Identity| Chain::verify(identity, &known, inputs.now);
        let offered: Vec<Chain> = inputs.offer.chains.iter().map(verify).collect();
        if let Some(serving) = &mut self.serving {
            *serving = match offered.iter().find(|chain| chain.is(serving)) {
                Some(same) => same.clone(),
                None => verify(serving.identity()),
            };
        }
        offered
    }

    /// The best chain that may be served, or failing that, one that beats the present one.
    fn choose<'a>(&self, offered: &'a [Chain], inputs: &Inputs) -> Option<&'a Chain> {
        let is_clear = |chain: &&Chain| self.obstacle(chain, inputs).is_none();
        let is_better = |chain: &&Chain| self.is_worth_switching_early(chain, inputs);
        let clear = offered.iter().find(is_clear);
        clear.or_else(|| offered.iter().find(is_better))
    }

    /// When the present chain fails, or is about to, an unsettled one is the better bet.
    fn is_worth_switching_early(&self, chain: &Chain, inputs: &Inputs) -> bool {
        let Some(current) = &self.serving else {
            return false;
        };
        if self.defect(chain, inputs).is_some() {
            return false;
        }
        let margin = self.settle / 4;
        let is_ending = |chain: &Chain| chain.lifetime.left(inputs.now) <= margin;
        if is_ending(current) && !is_ending(chain) {
            return true;
        }
        let is_failing =
            !current.is_trusted_by(inputs.registrations) || current.rests_on(&self.revoked);
        is_failing && chain.is_trusted_by(inputs.registrations)
    }

    fn is_settled(&self, chain: &Chain, now: Timestamp) -> bool {
        let mut ages = chain
            .anchors
            .iter()
            .filter_map(|anchor| self.publish_times.age(anchor, now));
        ages.any(|age| age >= self.settle)
    }

    fn unready(&self, obstacle: Option<&Obstacle>, inputs: &Inputs) -> Option<String> {
        let Some(chain) = &self.serving else {
            return Some(
                obstacle.map_or("there is no certificate yet".into(), Obstacle::to_string),
            );
        };
        if chain.rests_on(&self.revoked) {
            return Some("the CA of the certificate is revoked".into());
        }
        let Lifetime { leaf, ends_with } = &chain.lifetime;
        if inputs.now > leaf.not_after {
            return Some(format!("the certificate expired at {}", leaf.not_after));
        }
        if inputs.now > ends_with.not_after && self.knows_the_roots(inputs) {
            return Some(format!(
                "the certificate's CA {} expired at {}",
                ends_with.subject, ends_with.not_after
            ));
        }
        None
    }

    /// False if someone else keeps bundles that we cannot see. They may differ from `ca.crt`.
    fn knows_the_roots(&self, inputs: &Inputs) -> bool {
        self.mode != Mode::Follow || inputs.has_bundles()
    }

    /// The CAs that this replica needs: its source's, and those of the served and the next chain.
    fn wanted(&self, best: Option<&Chain>, inputs: &Inputs) -> Vec<Cert> {
        let mut wanted = Vec::new();
        // cainjector adds all of a `ca.crt`, and would put back whatever we removed.
        if self.mode != Mode::Publish || bundle::size(&inputs.offer.cas) <= MAX_WHOLE_CA_FILE {
            wanted.clone_from(&inputs.offer.cas);
        }
        for chain in self.serving.iter().chain(best) {
            if !self.is_too_large(chain) {
                wanted.extend_from_slice(&chain.anchors);
            }
        }
        wanted.retain(|ca| inputs.now <= ca.not_after && !self.revoked.contains(&ca.key_id));
        wanted
    }

    fn is_too_large(&self, chain: &Chain) -> bool {
        self.mode == Mode::Publish && bundle::size(&chain.anchors) > MAX_PUBLISHED
    }

    fn writes(&mut self, wanted: &[Cert], is_ready: bool, inputs: &Inputs) -> Vec<Registration> {
        let add = match self.mode {
            Mode::Follow => return Vec::new(),
            Mode::Publish if inputs.has_ca() => wanted,
            Mode::Publish | Mode::Prune => &[],
        };
        self.retention.observe(wanted, is_ready, inputs);
        let fate = |ca: &Cert| self.retention.fate(ca, wanted, inputs);
        let stamp = |ca: &Cert| self.publish_times.stamp(ca, inputs.now);
        let mut writes = Vec::new();
        for stored in inputs.registrations {
            let revised = stored.revised(add, &self.revoked, fate, stamp);
            if revised != *stored {
                writes.push(revised);
            }
        }
        writes
    }
}

impl Inputs<'_> {
    /// Whether the source has a `ca.crt`.
    fn has_ca(&self) -> bool {
        !self.offer.cas.is_empty()
    }

    /// Whether any bundle holds a certificate.
    fn has_bundles(&self) -> bool {
        bundle::certs(self.registrations).next().is_some()
    }
}

fn live_claims(peers: &[Peer]) -> Vec<&Claim> {
    let live = peers.iter().filter(|peer| peer.live);
    live.map(|peer| &peer.claim).collect()
}

fn untrusted(chain: &Chain, inputs: &Inputs) -> Option<String> {
    if chain.is_trusted_by(inputs.registrations) {
        return None;
    }
    let presented = chain.identity().chain();
    let mut registrations = inputs.registrations.iter();
    registrations.find_map(|registration| distrust(&presented, registration, inputs.now))
}
