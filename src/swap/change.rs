//! Changes the field and sees that the change has worked, or else goes back.
//!
//! The invariant: the field and the journal change in one write, and the journal says "under way" until the result
//! has been seen. So whenever the command is killed, the next one knows where things stand.
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};

use super::field::{Backend, Direction, Goal, Image, Journal};
use super::rollout::{Progress, Rollout};
use super::{Refused, Swap, read_backend};
use crate::diagnosis::trial::Outcome;
use crate::installation::{Maker, ServerPod, backend_kind};
use crate::k8s::{FIELD_MANAGER, describe};
use crate::trial_pod::greet;
use crate::{interrupt, status};

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// The operator may roll the agent out twice, so a result must hold this long.
const SETTLING: Duration = Duration::from_secs(5);
/// The server has no probe, so its pod is ready even if it never answers. Admissions then fail.
const TIME_TO_ANSWER: Duration = Duration::from_secs(15);
const WRITES: usize = 5;

/// What one look showed.
enum Look {
    /// With whether an admission could be tried.
    Works(bool),
    Waiting(String),
    /// The rollout is over, and its server does not do its work.
    Silent(String),
    Stuck(String),
}

impl Swap<'_> {
    pub(super) fn change_to(&self, image: &Image, journal: Journal) -> anyhow::Result<()> {
        let _deferral = interrupt::defer();
        interrupt::check()?;
        self.write(image, Some(&journal))
            .map_err(|error| self.lost(&error, "the change may or may not have been made"))?;
        self.say(format!("Changed the NVCFBackend to {image}."));
        self.finish(image, journal)
    }

    /// For a change that has been written, by this run or by one that was killed.
    pub(super) fn finish(&self, image: &Image, journal: Journal) -> anyhow::Result<()> {
        let _deferral = interrupt::defer();
        let direction = journal.under_way.unwrap_or(Direction::Forward);
        let goal = self.backend.goal(image, &journal.previous);

        match (self.verify(&goal, direction), direction) {
            (Ok(()), _) => {
                // Once the field is as it first was, there is nothing left to remember.
                let kept = (*image != journal.original).then(|| journal.verified());
                let noted = self.write(image, kept.as_ref());
                noted.map_err(|error| {
                    self.lost(
                        &error,
                        "the change has worked, but is still noted as under way",
                    )
                })
            }
            (Err(error), Direction::Back) => Err(self.lost(
                &error,
                "the NVCFBackend has been put back, but the agent has not followed",
            )),
            (Err(error), Direction::Forward) => {
                let why = describe(&error);
                self.say(format!("Going back to {}: {why}.", journal.previous));
                let back = Journal::new(journal.original, image.clone(), Direction::Back);
                self.write(&journal.previous, Some(&back))
                    .map_err(|error| {
                        self.lost(&error, "the swap has failed, and has not been undone")
                    })?;
                self.finish(&journal.previous, back)?;
                Err(Refused(format!(
                    "The swap was undone, and the agent is as it was: {why}."
                ))
                .into())
            }
        }
    }

    fn lost(&self, error: &anyhow::Error, state: &str) -> anyhow::Error {
        anyhow::Error::new(super::Unsettled(format!(
            "{}; {state}. Look with nvca-webhook status, and mend it with: nvca-webhook swap --undo",
            describe(error)
        )))
    }

    fn write(&self, image: &Image, journal: Option<&Journal>) -> anyhow::Result<()> {
        let params = PatchParams {
            field_manager: Some(FIELD_MANAGER.into()),
            ..PatchParams::default()
        };
        let mut last = anyhow!("cannot change the NVCFBackend");

        // The operator writes the same object's status, and an API server can be away for a moment.
        for _ in 0..WRITES {
            let written = self.live.read(async |cluster| {
                let Backend(stored) = &read_backend(cluster).await?;
                let api = Api::<DynamicObject>::namespaced_with(
                    cluster.client.clone(),
                    &stored.namespace().unwrap_or_default(),
                    &backend_kind(),
                );
                let patch = Patch::Merge(Backend(stored.clone()).patch(image, journal));
                api.patch(&stored.name_any(), &params, &patch)
                    .await
                    .context("cannot change the NVCFBackend")
            });
            match written {
                Ok(_) => return Ok(()),
                Err(error) => last = error,
            }
            self.live.pause(BETWEEN_LOOKS);
        }
        Err(last)
    }

    /// Going back is seen through, whatever signal comes.
    fn verify(&self, goal: &Goal, direction: Direction) -> anyhow::Result<()> {
        let began = Instant::now();
        let (mut working_since, mut silent_since, mut said) = (None, None, String::new());
        let is_forward = direction == Direction::Forward;

        loop {
            if is_forward {
                interrupt::check()?;
            }
            let look = self.look(goal, direction);
            if !matches!(look, Look::Works(_)) {
                working_since = None;
            }
            let awaited = match look {
                Look::Works(was_tried)
                    if working_since.get_or_insert_with(Instant::now).elapsed() >= SETTLING =>
                {
                    let admission = if was_tried {
                        "a pod was admitted as a dry run"
                    } else {
                        "no admission could be tried"
                    };
                    self.say(format!(
                        "One agent is at work, the server in its pod answers, and {admission}."
                    ));
                    return Ok(());
                }
                Look::Works(_) => None,
                Look::Stuck(why) if is_forward => bail!(why),
                Look::Silent(why)
                    if is_forward
                        && silent_since.get_or_insert_with(Instant::now).elapsed()
                            > TIME_TO_ANSWER =>
                {
                    bail!(why)
                }
                Look::Waiting(why) | Look::Silent(why) | Look::Stuck(why) => Some(why),
            };

            if let Some(why) = awaited {
                if began.elapsed() > self.timeout(direction) {
                    bail!("after {} s, {why}", began.elapsed().as_secs());
                }
                if why != said {
                    self.say(format!("  Waiting: {why}."));
                    said = why;
                }
            }
            self.live.pause(BETWEEN_LOOKS);
        }
    }

    /// A short `--timeout` must not cut short the way back.
    fn timeout(&self, direction: Direction) -> Duration {
        match direction {
            Direction::Forward => self.options.timeout,
            Direction::Back => self.options.timeout.max(Duration::from_secs(180)),
        }
    }

    fn look(&self, goal: &Goal, direction: Direction) -> Look {
        let rollout = match self
            .live
            .read(async |cluster| Rollout::read(cluster, &self.installation.namespace).await)
        {
            Ok(rollout) => rollout,
            Err(error) => return Look::Waiting(describe(&error)),
        };
        match rollout.towards(goal) {
            Progress::UnderWay(why) => Look::Waiting(why),
            Progress::Stuck(why) => Look::Stuck(why),
            Progress::Done(server) => self.live.run(self.try_server(server, direction)),
        }
    }

    async fn try_server(&self, server: &ServerPod, direction: Direction) -> Look {
        let cluster = &self.live.cluster;
        match greet(cluster, server).await {
            Err(error) => {
                return Look::Silent(format!(
                    "the server in the pod {} gives no answer: {}",
                    server.name,
                    describe(&error)
                ));
            }
            Ok(maker) if direction == Direction::Forward && maker != Some(Maker::Ours) => {
                return Look::Silent(format!(
                    "the server in the pod {} is not nvca-webhook",
                    server.name
                ));
            }
            Ok(_) => {}
        }

        let mut was_tried = false;
        for attempt in status::try_admission(self.installation, cluster)
            .await
            .iter()
            .flatten()
        {
            match attempt.outcome(self.installation) {
                Outcome::Failed => {
                    return Look::Silent(format!(
                        "no pod is admitted: {}",
                        attempt.refusal.as_deref().unwrap_or_default()
                    ));
                }
                Outcome::Answered(_) => was_tried |= attempt.doubt.is_none(),
                Outcome::OtherFailed(_) | Outcome::Unknown => {}
            }
        }
        Look::Works(was_tried)
    }
}
