//! Trust first, then serve: which chain one replica presents, and what it writes into the bundles.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::bundle::{self, Entry, Fate, PublishTimes, Registration};
use super::managed::Revoking;
use super::{Cert, Identity, KeyId, anchors, elapsed, is_valid_for};

/// What the certificate source holds.
#[derive(Clone, Default, PartialEq)]
pub struct Offer {
    /// Best first.
    pub chains: Vec<Identity>,
    /// To be published. Empty if the source has no `ca.crt`.
    pub cas: Vec<Cert>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Someone else replaces the bundles, as the NVCA operator does. Nothing is written.
    Follow,
    /// The server keeps the bundles.
    Publish,
    /// As `Publish`, but cainjector does the adding.
    Prune,
}

pub struct Observed<'a> {
    pub offer: &'a Offer,
    /// The configurations that exist; `None` until they have been read.
    pub registrations: Option<&'a [Registration]>,
    /// One that should exist and does not.
    pub missing: Option<&'a str>,
    /// What live replicas claim; `None` unless their Leases are known to be current.
    pub peers: Option<&'a [Claim]>,
    pub revoking: &'a Revoking,
}

/// The CAs that a replica needs in the bundles.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
#[serde(default)]
pub struct Claim {
    pub serving: BTreeSet<KeyId>,
    pub wanted: BTreeSet<KeyId>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Step {
    pub serving: Option<Identity>,
    /// Why the replica must get no traffic.
    pub unready: Option<String>,
    /// Why it does not serve the best chain on offer.
    pub waiting: Option<String>,
    /// The CAs of the best chain on offer, and whether they have stood for the settle time.
    pub next: Option<(BTreeSet<KeyId>, bool)>,
    pub claim: Claim,
    /// Each configuration that should change, as it should be.
    pub writes: Vec<Registration>,
}

/// A chain, and the known CAs that it verifies against.
#[derive(Clone)]
struct Chain {
    identity: Identity,
    anchors: Vec<Cert>,
}

pub struct Rotation {
    mode: Mode,
    settle: Duration,
    serving: Option<Chain>,
    publish_times: PublishTimes,
    /// When each CA in the bundles was last needed by someone.
    needed_at: BTreeMap<KeyId, Timestamp>,
    /// Only grows, so that a configuration restored from a backup does not bring a CA back.
    revoked: BTreeSet<KeyId>,
}

impl Rotation {
    pub fn new(mode: Mode, settle: Duration) -> Self {
        Self {
            mode,
            settle,
            serving: None,
            publish_times: PublishTimes::default(),
            needed_at: BTreeMap::new(),
            revoked: BTreeSet::new(),
        }
    }

    pub fn serving(&self) -> Option<&Identity> {
        self.serving.as_ref().map(|chain| &chain.identity)
    }

    pub fn revoked(&self) -> &BTreeSet<KeyId> {
        &self.revoked
    }

    pub fn plan(&mut self, observed: &Observed, now: Timestamp) -> Step {
        let registrations = observed.registrations.unwrap_or_default();
        self.revoked.extend(
            registrations
                .iter()
                .flat_map(|r| &r.revoked)
                .chain(&observed.revoking.revoked)
                .cloned(),
        );
        if observed.registrations.is_some() {
            self.publish_times
                .observe(registrations, self.is_blank(observed), now);
        }

        let remembered = self.serving.iter().flat_map(|chain| &chain.anchors);
        let known: Vec<Cert> = bundle::certs(registrations)
            .chain(&observed.offer.cas)
            .chain(remembered)
            .cloned()
            .collect();
        let anchored = |identity: &Identity| Chain {
            anchors: anchors(&identity.chain(), &known, now),
            identity: identity.clone(),
        };
        let offered: Vec<_> = observed.offer.chains.iter().map(anchored).collect();
        self.serving = self.serving().map(|identity| {
            offered
                .iter()
                .find(|chain| chain.identity == *identity)
                .cloned()
                .unwrap_or_else(|| anchored(identity))
        });

        let obstacles: Vec<_> = offered
            .iter()
            .map(|chain| self.obstacle(chain, observed, now))
            .collect();
        let waiting = obstacles.first().cloned().flatten();
        let chosen = offered
            .iter()
            .zip(&obstacles)
            .find(|(_, obstacle)| obstacle.is_none())
            .map(|(chain, _)| chain);
        if let Some(chain) = chosen.or_else(|| {
            offered
                .iter()
                .find(|chain| self.is_worth_switching_early(chain, observed, now))
        }) {
            self.serving = Some(chain.clone());
        }

        let unready = match &self.serving {
            None => Some(
                waiting
                    .clone()
                    .unwrap_or("there is no certificate yet".into()),
            ),
            Some(chain) if chain.rests_on(&self.revoked) => {
                Some("the CA of the certificate is revoked".into())
            }
            Some(Chain {
                identity: Identity { leaf, .. },
                ..
            }) => (now > leaf.not_after)
                .then(|| format!("the certificate expired at {}", leaf.not_after)),
        };
        let in_use = self.serving.iter().flat_map(|chain| &chain.anchors);
        let upcoming = offered.first().into_iter().flat_map(|chain| &chain.anchors);
        let usable = |cert: &&Cert| now <= cert.not_after && !self.revoked.contains(&cert.key_id);
        let wanted: Vec<Cert> = observed
            .offer
            .cas
            .iter()
            .chain(in_use.clone())
            .chain(upcoming)
            .filter(usable)
            .cloned()
            .collect();
        let claim = Claim {
            serving: key_ids(in_use),
            wanted: key_ids(&wanted),
        };
        Step {
            next: offered
                .first()
                .map(|chain| (key_ids(&chain.anchors), self.is_settled(chain, now))),
            writes: self.writes(observed, &wanted, unready.is_none(), now),
            // An unready replica gets no traffic, and presenting a chain lets /readyz say why.
            serving: self.serving().or(observed.offer.chains.first()).cloned(),
            unready,
            waiting,
            claim,
        }
    }

    /// Why `chain` may not be served yet.
    fn obstacle(&self, chain: &Chain, observed: &Observed, now: Timestamp) -> Option<String> {
        let leaf = &chain.identity.leaf;
        if !leaf.is_in_date(now) {
            return Some(format!(
                "the certificate is valid only from {} to {}",
                leaf.not_before, leaf.not_after
            ));
        }
        if chain.rests_on(&self.revoked) {
            return Some("the certificate comes from a revoked CA; issue one from another".into());
        }
        let Some(current) = self
            .serving
            .as_ref()
            .filter(|current| current.identity != chain.identity)
        else {
            return if self.serving.is_some() || self.mode == Mode::Follow {
                None
            } else {
                self.distrust(chain, observed, now)
            };
        };
        if self.mode == Mode::Follow {
            let held = observed
                .registrations
                .is_none_or(|all| is_trusted(current, all) && !is_trusted(chain, all));
            return held
                .then(|| "the webhook configurations trust only the previous certificate".into());
        }
        let is_renewal = !chain.anchors.is_empty()
            && current
                .anchors
                .iter()
                .all(|anchor| chain.anchors.contains(anchor));
        if is_renewal && !current.anchors.is_empty() {
            return missing_name(chain, observed.registrations.unwrap_or_default());
        }
        match observed.missing {
            // It may come back as it was, without the new CA.
            Some(title) if observed.registrations.is_some_and(|all| !all.is_empty()) => {
                Some(format!("{title} does not exist"))
            }
            _ => self.distrust(chain, observed, now),
        }
    }

    /// The rule itself.
    fn distrust(&self, chain: &Chain, observed: &Observed, now: Timestamp) -> Option<String> {
        let Some(registrations) = observed.registrations else {
            return Some("the webhook configurations have not been read yet".into());
        };
        if chain.rests_on(&observed.revoking.retired) {
            return Some(
                "the certificate comes from a CA that is being revoked; issue one from another"
                    .into(),
            );
        }
        let no_ca = observed.offer.cas.is_empty();
        if bundle::entries(registrations).next().is_none()
            || no_ca && bundle::certs(registrations).next().is_none()
        {
            return None;
        }
        missing_name(chain, registrations).or_else(|| {
            Some(match chain.anchors.iter().find_map(|anchor| Some((anchor, self.publish_times.age(anchor, now)?))) {
                _ if self.is_settled(chain, now) => return None,
                Some((anchor, _)) => {
                    format!("{} must stand in every caBundle for {:?} before it is used", anchor.subject, self.settle)
                }
                None if no_ca => {
                    "no CA in the caBundles signed the certificate, and it has no ca.crt to publish".into()
                }
                None if chain.anchors.is_empty() => "the certificate does not verify against its ca.crt".into(),
                None if self.mode == Mode::Prune => "cainjector has not put the CA into every caBundle yet".into(),
                None => "the CA is not in every caBundle yet".into(),
            })
        })
    }

    /// When the present chain is about to fail or already does, one that has not settled is the better bet.
    fn is_worth_switching_early(&self, chain: &Chain, observed: &Observed, now: Timestamp) -> bool {
        let Some(current) = &self.serving else {
            return false;
        };
        let registrations = observed.registrations.unwrap_or_default();
        let margin = self.settle / 4;
        let is_ending = |chain: &Chain| {
            let ca_end = chain
                .anchors
                .iter()
                .map(|anchor| anchor.not_after)
                .max()
                .unwrap_or(Timestamp::MAX);
            elapsed(now, chain.identity.leaf.not_after.min(ca_end)) <= margin
        };
        let is_failing = !is_trusted(current, registrations) || current.rests_on(&self.revoked);
        chain.identity.leaf.is_in_date(now)
            && !chain.rests_on(&self.revoked)
            && (is_ending(current) && !is_ending(chain)
                || is_failing && is_trusted(chain, registrations))
    }

    fn is_settled(&self, chain: &Chain, now: Timestamp) -> bool {
        chain.anchors.iter().any(|anchor| {
            self.publish_times
                .age(anchor, now)
                .is_some_and(|age| age >= self.settle)
        })
    }

    fn is_blank(&self, observed: &Observed) -> bool {
        let registrations = observed.registrations.unwrap_or_default();
        let offered = key_ids(&observed.offer.cas);
        let serves_another = |peer: &Claim| !peer.serving.is_empty() && peer.serving != offered;
        self.serving
            .as_ref()
            .is_none_or(|chain| key_ids(&chain.anchors) == offered)
            && !observed
                .peers
                .unwrap_or_default()
                .iter()
                .any(serves_another)
            && bundle::certs(registrations).next().is_none()
    }

    fn writes(
        &mut self,
        observed: &Observed,
        wanted: &[Cert],
        ready: bool,
        now: Timestamp,
    ) -> Vec<Registration> {
        let registrations = observed
            .registrations
            .filter(|_| self.mode != Mode::Follow)
            .unwrap_or_default();
        // Without a ca.crt the bundles are someone else's, who may be publishing the next CA.
        let has_ca = !observed.offer.cas.is_empty();
        let peers = observed.peers.filter(|_| ready && has_ca);
        let is_needed = |key: &KeyId| {
            wanted.iter().any(|cert| cert.key_id == *key)
                || peers.is_none_or(|peers| peers.iter().any(|peer| peer.wanted.contains(key)))
        };
        let last_needed = |key: &KeyId| {
            self.needed_at
                .get(key)
                .copied()
                .filter(|_| !is_needed(key))
                .unwrap_or(now)
        };
        self.needed_at = bundle::certs(registrations)
            .map(|cert| (cert.key_id.clone(), last_needed(&cert.key_id)))
            .collect();

        let fate = |cert: &Cert| {
            let expired = if has_ca { cert.not_after } else { now };
            match elapsed(
                self.needed_at
                    .get(&cert.key_id)
                    .copied()
                    .unwrap_or(now)
                    .min(expired),
                now,
            ) {
                _ if wanted.contains(cert) => Fate::Wanted,
                idle if idle > self.settle => Fate::Leaves,
                idle if idle > self.settle / 2 => Fate::Leaving,
                _ => Fate::Stays,
            }
        };
        let add = if self.mode == Mode::Publish && has_ca {
            wanted
        } else {
            &[]
        };
        let revise = |old: &Registration| {
            Some(old.revised(add, &self.revoked, fate, |cert| {
                self.publish_times.stamp(cert, now)
            }))
            .filter(|new| new != old)
        };
        registrations.iter().filter_map(revise).collect()
    }
}

impl Chain {
    /// Whether it has no way to a CA but through one of `keys`.
    fn rests_on(&self, keys: &BTreeSet<KeyId>) -> bool {
        let is_listed = |cert: &Cert| keys.contains(&cert.key_id);
        self.identity.chain().iter().any(is_listed)
            || !self.anchors.is_empty() && self.anchors.iter().all(is_listed)
    }
}

fn is_trusted(chain: &Chain, registrations: &[Registration]) -> bool {
    let trusts = |entry: &Entry| entry.bundle.iter().any(|cert| chain.anchors.contains(cert));
    bundle::entries(registrations).all(trusts) && missing_name(chain, registrations).is_none()
}

fn missing_name(chain: &Chain, registrations: &[Registration]) -> Option<String> {
    let hosts: BTreeSet<_> = bundle::entries(registrations)
        .map(|entry| &entry.host)
        .collect();
    let lacking = hosts
        .into_iter()
        .find(|host| !is_valid_for(&chain.identity.leaf, host));
    lacking.map(|host| format!("the certificate lacks the name {host}"))
}

fn key_ids<'a>(certs: impl IntoIterator<Item = &'a Cert>) -> BTreeSet<KeyId> {
    certs.into_iter().map(|cert| cert.key_id.clone()).collect()
}
