//! When a standby steps back, so that it fails no admission that the agent's server would pass.
//!
//! Pure: time is an argument.

use std::time::Duration;

use jiff::Timestamp;

use crate::pki::bundle::Registration;
use crate::pki::{Cert, distrust, elapsed};

const PATIENCE: Duration = Duration::from_secs(30);

/// Whether the operator's two configurations trust the certificate that we serve.
#[derive(Default)]
pub struct Trust {
    trusted_by_all_at: Option<Timestamp>,
}

impl Trust {
    /// Why the replica must be unready.
    pub fn obstacle(
        &mut self,
        chain: &[Cert],
        registrations: &[Registration],
        now: Timestamp,
    ) -> Option<String> {
        if registrations.is_empty() {
            return Some("the webhook configurations named nvca are absent or unreadable".into());
        }
        let mut refusals: Vec<_> = registrations
            .iter()
            .filter_map(|registration| distrust(chain, registration, now))
            .collect();
        if refusals.is_empty() {
            self.trusted_by_all_at = Some(now);
        }
        // Between the operator's two bundle writes no certificate suits both. Stepping back would
        // close the open connections, which are all that still works for the one not yet written.
        let is_between_writes = refusals.len() < registrations.len()
            && self
                .trusted_by_all_at
                .is_some_and(|then| elapsed(then, now) < PATIENCE);
        refusals.pop().filter(|_| !is_between_writes)
    }
}

/// A replica that is cut off from the API server would miss the next CA.
#[derive(Default)]
pub struct Isolation {
    has_missed_a_ca: bool,
}

/// What the agent's server did when it was last called.
#[derive(Clone, Copy, PartialEq)]
pub enum AgentState {
    Answers,
    Silent,
    ShowsUnknownCertificate,
}

impl Isolation {
    /// Why the replica must be unready, given the watch that has failed for the longest.
    pub fn obstacle(
        &mut self,
        failing: Option<(&str, Duration)>,
        agent: AgentState,
    ) -> Option<String> {
        let Some((watch, length)) = failing else {
            self.has_missed_a_ca = false;
            return None;
        };
        // This is remembered, because the rollout goes on to remove the pod that showed it.
        self.has_missed_a_ca |= agent == AgentState::ShowsUnknownCertificate;
        if self.has_missed_a_ca {
            return Some(format!(
                "the watch {watch} fails, and the agent's server has a certificate from another CA"
            ));
        }
        (length >= PATIENCE && agent == AgentState::Answers).then(|| {
            format!("the watch {watch} has failed for {PATIENCE:?}, and the agent's server answers")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::AgentState::{Answers, ShowsUnknownCertificate, Silent};
    use super::*;
    use crate::pki::bundle::Entry;
    use crate::pki::issue::Authority;

    #[test]
    fn one_configuration_may_distrust_the_certificate_for_a_while_but_not_both() {
        let start = Timestamp::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let day = Duration::from_hours(24);
        let [old, new] = [(); 2].map(|()| Authority::new(start, day).unwrap());
        let chain = new.issue(&["nvca".into()], start, day).unwrap().chain();
        let trusting = |authorities: [&Authority; 2]| {
            authorities.map(|authority| Registration {
                entries: vec![Entry {
                    name: "entry".into(),
                    host: "nvca".into(),
                    bundle: vec![authority.cert.clone()],
                }],
                ..Registration::default()
            })
        };
        let mut trust = Trust::default();
        let mut is_ready = |authorities, seconds| {
            let obstacle = trust.obstacle(&chain, &trusting(authorities), after(seconds));
            obstacle.is_none()
        };
        assert!(
            !is_ready([&new, &old], 0),
            "a replica that has just started"
        );
        assert!(is_ready([&new, &new], 1));
        assert!(!is_ready([&old, &old], 2));
        assert!(is_ready([&new, &old], 30));
        assert!(!is_ready([&new, &old], 31));
    }

    fn failing(seconds: u64) -> Option<(&'static str, Duration)> {
        Some(("nodes", Duration::from_secs(seconds)))
    }

    #[test]
    fn a_replica_that_is_cut_off_steps_back_only_while_the_agent_answers() {
        let mut isolation = Isolation::default();
        assert_eq!(isolation.obstacle(failing(29), Answers), None);
        assert!(isolation.obstacle(failing(30), Answers).is_some());
        assert_eq!(isolation.obstacle(failing(60), Silent), None);
    }

    #[test]
    fn one_that_has_seen_a_new_ca_stays_back_until_its_watches_work() {
        let mut isolation = Isolation::default();
        assert_eq!(isolation.obstacle(None, ShowsUnknownCertificate), None);
        assert!(
            isolation
                .obstacle(failing(1), ShowsUnknownCertificate)
                .is_some()
        );
        assert!(isolation.obstacle(failing(2), Silent).is_some());
        assert_eq!(isolation.obstacle(None, Silent), None);
        assert_eq!(isolation.obstacle(failing(1), Silent), None);
    }
}
