//! `explain --watch`: each instance when it falls short, when it begins to fail, and when it has failed.
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc;

use super::{Question, Snapshot, sentence};
use crate::failure::{Explained, Instance, State};
use crate::instances::follow;
use crate::k8s::{Cluster, describe};
use crate::picture::Explanation;

/// No object says that an instance is short, so all are looked at again and again.
const LOOK_EVERY: Duration = Duration::from_secs(15);

/// What has been printed, so that only news are.
#[derive(Default)]
struct Printed {
    instances: BTreeMap<String, Instance>,
    /// What could not be read at the last look.
    gaps: Vec<String>,
}

/// Prints what is known now, and goes on until `print` says to stop.
pub async fn watch(
    cluster: &Cluster,
    question: Question<'_>,
    print: impl Fn(&Explanation) -> anyhow::Result<ControlFlow<()>>,
) -> anyhow::Result<()> {
    let first = Snapshot::read(cluster).await?;
    let mut lacks_shield = first.lacks_shield;
    let mut printed = Printed {
        gaps: first.picture.gaps.clone(),
        ..Printed::default()
    };
    printed.keep_news(first.picture.instances.clone());
    if print(&question.answer(first))?.is_break() {
        return Ok(());
    }

    let (sender, mut failures) = mpsc::unbounded_channel();
    tokio::spawn(follow(cluster.clone(), move |instance: &Instance| {
        _ = sender.send(instance.clone())
    }));
    let mut looks = tokio::time::interval_at(tokio::time::Instant::now() + LOOK_EVERY, LOOK_EVERY);
    looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);

    loop {
        let (instances, notes) = tokio::select! {
            Some(instance) = failures.recv() => (vec![instance], Vec::new()),
            _ = looks.tick() => match Snapshot::read(cluster).await {
                Ok(snapshot) => {
                    lacks_shield = snapshot.lacks_shield;
                    printed.forget_all_but(&snapshot.picture.instances);
                    (snapshot.picture.instances, printed.note_gaps(snapshot.picture.gaps))
                }
                // One failed read must not end the watch.
                Err(error) => (Vec::new(), printed.note_gaps(vec![describe(&error)])),
            },
        };

        let news = question.pick(printed.keep_news(instances), Timestamp::now());
        if news.is_empty() && notes.is_empty() {
            continue;
        }
        let instances = news
            .into_iter()
            .map(|instance| Explained::new(instance, lacks_shield))
            .collect();
        if print(&Explanation {
            instances,
            notes,
            table_at: None,
            is_news: true,
        })?
        .is_break()
        {
            return Ok(());
        }
    }
}

impl Printed {
    fn keep_news(&mut self, instances: Vec<Instance>) -> Vec<Instance> {
        let mut news = Vec::new();
        for mut instance in instances {
            let earlier = self.instances.get(&instance.name);
            if earlier.is_some_and(|earlier| earlier.state == State::Failed) {
                continue;
            }
            if !instance.state.is_unwell() {
                // It has recovered, so its next failure is news. One without a pod may be in its purge.
                if instance.pods.ready >= instance.pods.wanted {
                    self.instances.remove(&instance.name);
                }
                continue;
            }

            if earlier.is_none_or(|earlier| {
                (earlier.state, earlier.purge_at) != (instance.state, instance.purge_at)
            }) {
                if let Some(earlier) = earlier.filter(|_| instance.state == State::Failed) {
                    instance.remember(earlier);
                }
                self.instances
                    .insert(instance.name.clone(), instance.clone());
                news.push(instance);
            }
        }
        news
    }

    /// So that a long watch does not grow.
    fn forget_all_but(&mut self, instances: &[Instance]) {
        let names = BTreeSet::from_iter(instances.iter().map(|instance| &instance.name));
        self.instances.retain(|name, _| names.contains(name));
    }

    /// Says when it cannot see, and when it can again.
    fn note_gaps(&mut self, gaps: Vec<String>) -> Vec<String> {
        let was_blind = !self.gaps.is_empty();
        let new = gaps.iter().filter(|gap| !self.gaps.contains(gap));
        let mut notes =
            Vec::from_iter(new.map(|gap| sentence(&format!("failures may be missed: {gap}"))));
        if was_blind && gaps.is_empty() {
            notes.push("All can be read again.".into());
        }
        self.gaps = gaps;
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_news_once_and_again_after_a_recovery() {
        let mut printed = Printed::default();
        let states = [
            State::Failing,
            State::Failing,
            State::NotFailing,
            State::Failing,
            State::Failed,
            State::Failed,
        ];
        let news = states.map(|state| {
            printed
                .keep_news(vec![Instance {
                    state,
                    ..Instance::default()
                }])
                .len()
        });
        assert_eq!(news, [1, 0, 0, 1, 1, 0]);
    }

    #[test]
    fn blindness_is_told_once_and_so_is_its_end() {
        let mut printed = Printed::default();
        let blind = || vec!["cannot list".to_owned()];
        assert_eq!(
            printed.note_gaps(blind()),
            ["Failures may be missed: cannot list."]
        );
        assert_eq!(printed.note_gaps(blind()), [""; 0]);
        assert_eq!(printed.note_gaps(Vec::new()), ["All can be read again."]);
        assert_eq!(printed.note_gaps(Vec::new()), [""; 0]);
    }
}
