//! `explain`: why an instance of a function is not well, and what admission did to a pod.
mod pod;
mod watch;

use anyhow::{anyhow, bail};
use jiff::{SignedDuration, Timestamp};

pub use self::pod::explain as pod;
pub use self::watch::watch;
use crate::failure::{Explained, Instance, State};
use crate::installation::{Survey, installed_shield};
use crate::instances;
use crate::k8s::{Cluster, Unread};
use crate::picture::{Explanation, Picture};
use crate::policy::AGENT_NAMESPACE;
use crate::text::clip;

const LATELY: SignedDuration = SignedDuration::from_hours(24);
const NO_RECORD: &str = "There is no standby to keep causes, and the agent deletes them within a minute; explain --watch prints them as they come.";

/// Which instances are asked for.
#[derive(Clone, Copy)]
pub enum Question<'a> {
    /// Those that are short or failing, or have lately failed.
    Unwell,
    All,
    Named(&'a str),
}

/// What was read, for [`Question::answer`].
struct Snapshot {
    now: Timestamp,
    picture: Picture,
    lacks_shield: bool,
}

pub async fn instances(cluster: &Cluster, question: Question<'_>) -> anyhow::Result<Explanation> {
    let explanation = question.answer(Snapshot::read(cluster).await?);
    if let Question::Named(id) = question
        && explanation.instances.is_empty()
    {
        let notes = String::from_iter(explanation.notes.iter().map(|note| format!(" {note}")));
        bail!(
            "no function, version, task, request or namespace here has the id {:?}; explain --all lists every instance.{notes}",
            clip(id, 100)
        );
    }
    Ok(explanation)
}

impl Snapshot {
    async fn read(cluster: &Cluster) -> anyhow::Result<Self> {
        let (survey, shield) = tokio::join!(Survey::read(cluster, None), installed_shield(cluster));
        let agent_namespace = survey
            .operators()
            .map_or(AGENT_NAMESPACE, |operators| &operators.namespace);

        let picture = instances::read(cluster, agent_namespace).await.map_err(|cause| match cause {
            Unread::Absent(_) => anyhow!("found no NVCA agent here: the cluster has no kind MiniService; check the context"),
            cause => anyhow!("cannot list the agent's MiniServices and ICMSRequests: {cause}"),
        })?;
        Ok(Self {
            now: Timestamp::now(),
            picture,
            lacks_shield: shield == Ok(None),
        })
    }
}

impl Question<'_> {
    fn answer(self, snapshot: Snapshot) -> Explanation {
        let Snapshot {
            now,
            picture,
            lacks_shield,
        } = snapshot;
        let mut notes = Vec::from_iter(picture.gaps.iter().map(|gap| sentence(gap)));
        notes.extend((!picture.has_record).then(|| NO_RECORD.into()));

        let picked = self.pick(picture.instances, now);
        Explanation {
            instances: picked
                .into_iter()
                .map(|instance| Explained::new(instance, lacks_shield))
                .collect(),
            notes,
            table_at: matches!(self, Self::All).then_some(now),
            is_news: false,
        }
    }

    fn pick(self, mut instances: Vec<Instance>, now: Timestamp) -> Vec<Instance> {
        match self {
            Self::Unwell => {
                instances.retain(|one| one.state.is_unwell() && one.is_within(LATELY, now))
            }
            Self::All => instances.retain(|one| one.state != State::Ended),
            Self::Named(id) => instances = Instance::pick(instances, id),
        }
        instances
    }
}

fn sentence(words: &str) -> String {
    let mut letters = words.chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain(['.']).collect()
}
