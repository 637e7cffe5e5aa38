//! `explain`: why an instance of a function failed, and what admission did to a pod.

mod logs;
mod pod;
mod report;
mod sources;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use tokio::sync::mpsc;

pub use self::pod::explain as pod;
pub use self::report::Explanation;
use self::sources::Sources;
use crate::failure::{Instance, State};
use crate::instances::follow;
use crate::k8s::Cluster;
use crate::text::clip;

/// Container functions have no object that says that they fail, so they are looked at again and again.
const LOOK_EVERY: Duration = Duration::from_secs(15);

impl Explanation {
    /// Of the instances that `id` names, or else of all that are failing or have failed.
    pub async fn of(cluster: &Cluster, id: Option<&str>) -> anyhow::Result<Self> {
        let (explained, notes) = Sources::read(cluster, id).await?;
        if let Some(id) = id {
            ensure!(
                !explained.is_empty(),
                "no function, version, task, request or namespace here has the id {:?}; without an id, explain lists what fails.{}",
                clip(id, 100),
                String::from_iter(notes.iter().map(|note| format!(" {note}")))
            );
        }
        Ok(Self::new(explained, notes))
    }
}

/// Prints what is known now, and then each instance when it begins to fail and when it has failed.
pub async fn watch(
    cluster: &Cluster,
    id: Option<&str>,
    print: impl Fn(&Explanation) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (explained, notes) = Sources::read(cluster, id).await?;
    let mut printed = BTreeMap::from_iter(
        explained
            .iter()
            .map(|one| (one.instance.name.clone(), one.instance.state)),
    );
    print(&Explanation::new(explained, notes))?;

    let (sender, mut failures) = mpsc::unbounded_channel();
    tokio::spawn(follow(cluster.clone(), move |instance: &Instance| {
        _ = sender.send(instance.clone())
    }));
    let mut looks = tokio::time::interval_at(tokio::time::Instant::now() + LOOK_EVERY, LOOK_EVERY);
    loop {
        let mut news = tokio::select! {
            Some(instance) = failures.recv() => vec![instance.into()],
            // One failed read must not end the watch.
            _ = looks.tick() => Sources::read(cluster, id).await.map(|(explained, _)| explained).unwrap_or_default(),
        };
        news.retain(|one| {
            let Instance { name, state, .. } = &one.instance;
            let is_news = *state > printed.get(name).copied().unwrap_or(State::NotFailing);
            is_news && id.is_none_or(|id| one.instance.is_named(id))
        });
        printed.extend(
            news.iter()
                .map(|one| (one.instance.name.clone(), one.instance.state)),
        );
        if !news.is_empty() {
            print(&Explanation::new(news, Vec::new()))?;
        }
    }
}
