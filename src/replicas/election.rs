//! One ready replica is the leader, for the writes that need a single author. No admission depends
//! on it.
//!
//! The leader renews one Lease four times a *term*. The others take it over once they have seen it
//! unchanged for a whole term, each by its own clock. The leader gives up a quarter of a term
//! earlier, so two never lead at once. [`Candidate`] decides, and [`Election`] reads and writes.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use tokio::sync::watch;
use tracing::info;

use super::{INSTALLATION, Member};
use crate::k8s::{Cache, Reconciler, Watch, create, owned_by, replace, spawn_reconciler};
use crate::telemetry::{METRICS, Readiness};

const LONGEST_TERM: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub struct Leadership(watch::Sender<State>);

#[derive(Clone, Copy, Default)]
struct State {
    held_until: Option<Instant>,
    vacant: bool,
}

impl Leadership {
    /// It lapses by itself, so a frozen leader wakes up as a follower.
    pub fn is_held(&self) -> bool {
        self.0.borrow().is_held(Instant::now())
    }

    /// Nobody leads, as when no replica is ready.
    pub fn is_vacant(&self) -> bool {
        self.0.borrow().vacant
    }
}

impl State {
    fn is_held(&self, now: Instant) -> bool {
        self.held_until.is_some_and(|until| now < until)
    }
}

/// Whom the Lease names.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Nobody,
    Me,
    Another,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Write {
    /// Take the Lease, or renew it.
    Claim,
    Resign,
}

/// One replica's part in the election, with time as an argument.
struct Candidate {
    term: Duration,
    /// The Lease's version, and when it was first seen.
    seen: Option<(Option<String>, Instant)>,
    written: Option<Instant>,
    state: State,
}

impl Candidate {
    fn new(term: Duration) -> Self {
        Self {
            term,
            seen: None,
            written: None,
            state: State::default(),
        }
    }

    /// The write is a compare-and-swap on `version`, so of several claims one wins.
    fn step(
        &mut self,
        version: Option<String>,
        holder: Holder,
        is_ready: bool,
        now: Instant,
    ) -> Option<Write> {
        self.seen.take_if(|(seen, _)| *seen != version);
        let (_, unchanged_since) = *self.seen.get_or_insert((version, now));
        self.state.vacant = holder == Holder::Nobody || now - unchanged_since > self.term;

        // A Lease that looks vacant may be our cache lagging behind our own claim.
        let is_taken = holder == Holder::Another && !self.state.vacant;
        if is_taken || !is_ready {
            self.state.held_until = None;
        }
        let is_renewal_due = self.written.is_none_or(|at| now - at > self.term / 4);
        match holder {
            Holder::Me if is_ready => is_renewal_due.then_some(Write::Claim),
            Holder::Me => Some(Write::Resign),
            Holder::Nobody | Holder::Another => (is_ready && !is_taken).then_some(Write::Claim),
        }
    }

    /// The term counts from before the write was sent, as nobody can have seen it any earlier.
    fn wrote(&mut self, write: Write, sent_at: Instant) {
        self.written = Some(sent_at);
        self.state = State {
            held_until: (write == Write::Claim).then(|| sent_at + self.term * 3 / 4),
            vacant: write == Write::Resign,
        };
    }
}

pub(super) fn start(member: &Member, replica_timeout: Duration, readiness: &Readiness) {
    // By name: a watch by label would lose sight of a Lease that someone has relabelled, and
    // nobody could then take it or make it anew.
    let lease = Watch::new("leader-lease", member.cluster.own::<Lease>())
        .named(&member.installation.name)
        .raising(&member.signal)
        .polled()
        .spawn(|lease| lease);
    let election = Election {
        member: member.clone(),
        lease,
        readiness: readiness.clone(),
        candidate: Candidate::new(replica_timeout.min(LONGEST_TERM)),
    };
    spawn_reconciler(&member.signal, election);
}

struct Election {
    member: Member,
    lease: Cache<Lease>,
    readiness: Readiness,
    candidate: Candidate,
}

impl Reconciler for Election {
    const NAME: &'static str = "election";

    async fn step(&mut self) -> anyhow::Result<()> {
        self.publish();
        let Some(stored) = self.lease.current() else {
            return Ok(());
        };
        let spec = stored.as_ref().and_then(|lease| lease.spec.as_ref());
        let holder = match spec.and_then(|spec| spec.holder_identity.as_deref()) {
            None | Some("") => Holder::Nobody,
            Some(name) if name == self.member.name => Holder::Me,
            Some(_) => Holder::Another,
        };
        let version = stored.as_ref().and_then(Lease::resource_version);
        let is_ready = self.readiness.missing().is_none();
        let now = Instant::now();
        let write = self.candidate.step(version, holder, is_ready, now);
        self.publish();

        if let Some(write) = write {
            self.write(stored, write).await?;
            if write == Write::Claim && !self.member.leadership.is_held() {
                info!("this replica is the leader");
            }
            self.candidate.wrote(write, now);
            self.publish();
        }
        Ok(())
    }
}

impl Election {
    fn publish(&self) {
        let leadership = &self.member.leadership;
        leadership.0.send_replace(self.candidate.state);
        METRICS.leader.set(leadership.is_held().into());
    }

    async fn write(&self, stored: Option<Lease>, write: Write) -> anyhow::Result<()> {
        let name = &self.member.installation.name;
        let exists = stored.is_some();
        let mut metadata = match stored {
            Some(stored) => stored.metadata,
            None => owned_by(self.member.owner().await?, name, self.member.common()),
        };
        self.member.common().put_on(&mut metadata);
        let spec = Some(LeaseSpec {
            holder_identity: (write == Write::Claim).then(|| self.member.name.clone()),
            lease_duration_seconds: self.candidate.term.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..Default::default()
        });
        let mut lease = Lease { metadata, spec };
        // `status` and the other replicas find it by this label.
        lease.labels_mut().insert(INSTALLATION.into(), name.clone());
        let api = self.member.cluster.own();
        if exists {
            replace(&api, &lease).await?;
        } else {
            create(&api, lease).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERM: Duration = Duration::from_secs(16);

    fn clock() -> impl Fn(u64) -> Instant {
        let start = Instant::now();
        move |seconds| start + Duration::from_secs(seconds)
    }

    fn version(number: u32) -> Option<String> {
        Some(number.to_string())
    }

    fn leader(since: Instant) -> Candidate {
        let mut candidate = Candidate::new(TERM);
        candidate.wrote(Write::Claim, since);
        candidate
    }

    #[test]
    fn only_a_ready_replica_claims_a_vacant_lease() {
        let at = clock();
        let mut candidate = Candidate::new(TERM);
        assert_eq!(candidate.step(None, Holder::Nobody, false, at(0)), None);
        assert!(candidate.state.vacant);
        let write = candidate.step(None, Holder::Nobody, true, at(1));
        assert_eq!(write, Some(Write::Claim));
        assert!(!candidate.state.is_held(at(1)), "the claim may yet lose");
    }

    #[test]
    fn a_silent_leader_gives_up_before_another_takes_over() {
        let at = clock();
        let silent = leader(at(0));
        assert!(silent.state.is_held(at(11)) && !silent.state.is_held(at(12)));

        let mut follower = Candidate::new(TERM);
        let mut step = |seconds| follower.step(version(1), Holder::Another, true, at(seconds));
        assert_eq!([0, 16, 17].map(&mut step), [None, None, Some(Write::Claim)]);
    }

    #[test]
    fn each_renewal_starts_the_followers_wait_again() {
        let at = clock();
        let mut follower = Candidate::new(TERM);
        for (renewal, seconds) in [(1, 0), (2, 15), (2, 30)] {
            let write = follower.step(version(renewal), Holder::Another, true, at(seconds));
            assert_eq!(write, None);
        }
    }

    #[test]
    fn the_leader_renews_after_a_quarter_of_a_term() {
        let at = clock();
        let mut leader = leader(at(0));
        let step = |seconds| leader.step(version(1), Holder::Me, true, at(seconds));
        assert_eq!([4, 5].map(step), [None, Some(Write::Claim)]);
    }

    #[test]
    fn a_leader_that_turns_unready_stops_leading_and_then_resigns() {
        let at = clock();
        let mut leader = leader(at(0));
        let write = leader.step(version(1), Holder::Me, false, at(1));
        assert_eq!(write, Some(Write::Resign));
        assert!(!leader.state.is_held(at(1)));
    }

    #[test]
    fn a_leader_that_finds_another_holder_follows() {
        let at = clock();
        let mut leader = leader(at(0));
        assert_eq!(leader.step(version(2), Holder::Another, true, at(1)), None);
        assert!(!leader.state.is_held(at(1)));
    }
}
