//! `swap`: puts our image into the agent's pod, or takes it out again. It checks first, and backs out by itself.
//!
//! With a wrong image the new pod's `agent` runs beside the old one for good, and both reconcile the same
//! functions. So the image is tried in a pod of its own before the agent's is touched.
mod change;
mod checks;
mod field;
mod names;
mod rights;
mod rollout;

use std::time::Duration;

use anyhow::{Context, bail};
use kube::ResourceExt;

pub use self::checks::Check;
pub use self::field::Image;
use self::field::{Backend, Direction, Journal};
use crate::installation::{Installation, Maker, Survey, backends};
use crate::instances;
use crate::interrupt::Interrupted;
use crate::k8s::{Cluster, Live, describe};
use crate::policy::AGENT_NAMESPACE;
use crate::report::Terminal;
use crate::text::clip;
use crate::trial_pod::{Purpose, TrialPod, Unfit, remove_leftovers};

const OPERATOR_NAMESPACE: &str = "nvca-operator";
/// Of the function versions that are at risk.
const MAX_LISTED: usize = 20;

pub struct Options {
    pub is_dry_run: bool,
    pub timeout: Duration,
    pub forced: Vec<Check>,
}

/// How a run ended, with its last line.
pub enum Outcome {
    /// Or there was nothing to do.
    Done(String),
    /// Or undone.
    Refused(String),
    CannotTell(String),
}

/// The cluster is as it was.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refused(String);

/// A change has been begun, and not seen to its end. The words say what mends that.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unsettled(String);

struct Swap<'a> {
    live: &'a Live,
    options: &'a Options,
    terminal: &'a Terminal,
    survey: &'a Survey,
    installation: &'a Installation,
    /// As it was at the start.
    backend: Backend,
}

/// Without an image, it undoes.
pub fn run(live: &Live, image: Option<&Image>, options: &Options, terminal: &Terminal) -> Outcome {
    let error = match prepare_and_run(live, image, options, terminal) {
        Ok(words) => return Outcome::Done(words),
        Err(error) => error,
    };
    if let Some(Refused(words)) = error.downcast_ref() {
        Outcome::Refused(words.clone())
    } else if let Some(Unsettled(words)) = error.downcast_ref() {
        Outcome::CannotTell(format!("Cannot tell: {words}"))
    } else if error.is::<Unfit>() || error.is::<Interrupted>() {
        Outcome::Refused(format!(
            "Refused, and nothing was changed: {}.",
            describe(&error)
        ))
    } else {
        Outcome::CannotTell(format!(
            "Cannot tell: {}. This run changed nothing; mend that, and run it again.",
            describe(&error)
        ))
    }
}

fn prepare_and_run(
    live: &Live,
    image: Option<&Image>,
    options: &Options,
    terminal: &Terminal,
) -> anyhow::Result<String> {
    let (survey, backend) = live.run(async {
        tokio::join!(
            Survey::read(&live.cluster, None),
            read_backend(&live.cluster)
        )
    });

    // Who may not read these two still learns of all that they lack.
    let of_operator = backend
        .as_ref()
        .ok()
        .and_then(|backend| backend.0.namespace());
    let namespaces = rights::Namespaces {
        of_agent: survey
            .operators()
            .map_or(AGENT_NAMESPACE, |operators| &operators.namespace),
        of_operator: of_operator.as_deref().unwrap_or(OPERATOR_NAMESPACE),
    };
    let missing = live
        .read(async |cluster| Ok(rights::missing(cluster, &namespaces, image.is_none()).await?))?;
    if !missing.is_empty() {
        terminal.say("You lack these rights:");
        missing
            .iter()
            .for_each(|right| terminal.say(&format!("  {right}")));
        bail!(Refused(
            "Refused, and nothing was changed: ask for those rights.".into()
        ));
    }

    let swap = Swap {
        live,
        options,
        terminal,
        installation: survey.operators()?,
        survey: &survey,
        backend: backend?,
    };
    // An undo must not fail over this, and takes no right to it.
    let removed =
        live.read(async |cluster| remove_leftovers(cluster, &swap.installation.namespace).await);
    for name in removed.unwrap_or_default() {
        swap.say(format!(
            "Removed the trial pod {name}, which an earlier run left."
        ));
    }
    match image {
        Some(image) => swap.to(image),
        None => swap.undo(),
    }
}

async fn read_backend(cluster: &Cluster) -> anyhow::Result<Backend> {
    let mut all = backends(cluster)
        .await
        .context("cannot list the NVCFBackends")?;
    if all.len() > 1 {
        bail!(Refused("Refused: there is more than one NVCFBackend, so the operator does not run; see nvca-webhook status.".into()));
    }
    all.pop()
        .map(Backend)
        .context("found no NVCFBackend here; check the context")
}

impl Swap<'_> {
    fn say(&self, line: String) {
        self.terminal.say(&line);
    }

    fn to(&self, image: &Image) -> anyhow::Result<String> {
        let present = self.backend.image();
        let journal = self.backend.journal()?;
        if let Some(interrupted) = journal
            .clone()
            .filter(|journal| journal.under_way.is_some())
        {
            self.say(format!(
                "An earlier run was interrupted while it changed the image from {} to {present}.",
                interrupted.previous
            ));
            if self.options.is_dry_run {
                bail!(Refused(format!(
                    "Finish it with nvca-webhook swap {image}, or undo it with nvca-webhook swap --undo."
                )));
            }
            self.finish(&present, interrupted)?;
            if present == *image {
                return Ok(format!("Finished the swap to {image}."));
            }
        } else if present == *image && self.already_serves()? {
            return Ok(format!(
                "Nothing to do: the agent's pod already has {image}."
            ));
        }
        if !self.options.is_dry_run {
            self.terminal
                .can_ask()
                .map_err(|error| Refused(format!("Refused, and nothing was changed: {error}.")))?;
        }

        self.say("Checking the cluster.".into());
        let serving = self.check()?;
        self.identify(image)?;
        if self.options.is_dry_run {
            return Ok(
                "The checks pass, and the image is ours. Nothing was changed (--dry-run).".into(),
            );
        }

        self.explain_change(&present, image);
        if !self.terminal.confirm("Swap?")? {
            bail!(Refused("Nothing was changed.".into()));
        }
        self.try_out(image)?;
        self.leave_to_gitops(image)?;

        // After a swap by hand, the way back still leads to NVIDIA's.
        let before_first = if serving == Some(Maker::Ours) {
            Image::default()
        } else {
            present.clone()
        };
        let original = journal.map_or(before_first, |journal| journal.original);
        self.change_to(image, Journal::new(original, present, Direction::Forward))?;
        Ok(format!(
            "Swapped to {image}. nvca-webhook swap --undo goes back."
        ))
    }

    fn undo(&self) -> anyhow::Result<String> {
        let present = self.backend.image();
        let journal = self.backend.journal()?;
        let original = journal
            .as_ref()
            .map_or(Image::default(), |journal| journal.original.clone());
        let interrupted = journal.filter(|journal| journal.under_way.is_some());
        if let Some(journal) = &interrupted {
            self.say(format!(
                "An earlier run was interrupted while it changed the image from {} to {present}.",
                journal.previous
            ));
        }
        if present == original && interrupted.is_none() {
            return Ok(format!("Nothing to undo: the image is {original}."));
        }
        if self.options.is_dry_run {
            return Ok(format!(
                "An undo would change the image from {present} to {original}. Nothing was changed (--dry-run)."
            ));
        }

        match interrupted.filter(|_| present == original) {
            Some(journal) => self.finish(
                &original,
                Journal::new(original.clone(), journal.previous, Direction::Back),
            )?,
            None => {
                self.leave_to_gitops(&original)?;
                self.change_to(
                    &original,
                    Journal::new(original.clone(), present, Direction::Back),
                )?;
            }
        }
        Ok(format!("Undone: the image is {original} again."))
    }

    /// A swap by hand may have been left stuck.
    fn already_serves(&self) -> anyhow::Result<bool> {
        let rollout = self.live.read(async |cluster| {
            rollout::Rollout::read(cluster, &self.installation.namespace).await
        })?;
        let goal = self.backend.goal(&self.backend.image(), &Image::default());
        Ok(matches!(rollout.towards(&goal), rollout::Progress::Done(_)))
    }

    fn identify(&self, image: &Image) -> anyhow::Result<()> {
        self.say(format!("Looking at {image} in a trial pod."));
        let pod = TrialPod::create(
            self.live,
            &self.installation.namespace,
            &image.to_string(),
            Purpose::Identify,
        )?;
        let output = pod.output().with_context(|| image.to_string())?;

        let said = clip(output.lines().next().unwrap_or_default().trim(), 100);
        if !said.starts_with(concat!(env!("CARGO_PKG_NAME"), " ")) {
            bail!(Unfit(format!(
                "{image} is not an image of nvca-webhook: asked for its version, it says {said:?}"
            )));
        }
        self.say(format!("  It is {said}."));
        Ok(())
    }

    fn try_out(&self, image: &Image) -> anyhow::Result<()> {
        self.say("Trying its server in a trial pod, with the agent's account and settings.".into());
        let pod = TrialPod::create(
            self.live,
            &self.installation.namespace,
            &image.to_string(),
            Purpose::Serve,
        )?;
        let (_, maker) = pod.server().with_context(|| image.to_string())?;
        if maker != Some(Maker::Ours) {
            bail!(Unfit(format!(
                "the server of {image} is not nvca-webhook, by its metrics"
            )));
        }
        Ok(())
    }

    fn explain_change(&self, present: &Image, image: &Image) {
        let backend = &self.backend.0;
        self.say(format!(
            "In the NVCFBackend {}/{}, spec.overrides.webhookConfig.imageConfig changes",
            backend.namespace().unwrap_or_default(),
            backend.name_any()
        ));
        self.say(format!("  from {present}"));
        self.say(format!("  to   {image}"));
        self.say("That replaces the agent's pod. The agent then renders each chart again, and purges a function whose objects' names have changed.".into());

        let cluster = &self.live.cluster;
        let Ok(picture) = self
            .live
            .run(instances::read(cluster, &self.installation.namespace))
        else {
            return self.say("  The functions could not be read, so none was judged.".into());
        };
        let risks = self.live.run(names::read(cluster, &picture.instances));
        self.say(format!(
            "  Function versions whose instances differ in those names: {}",
            risks.differing.len()
        ));
        risks
            .differing
            .iter()
            .take(MAX_LISTED)
            .for_each(|line| self.say(format!("    {line}")));
        if risks.lone > 0 {
            self.say(format!(
                "  Versions with one instance, which cannot be judged: {}",
                risks.lone
            ));
        }
        if !risks.unread.is_empty() {
            self.say(format!("  Not looked at: {}", risks.unread.join(", ")));
        }
    }

    fn leave_to_gitops(&self, image: &Image) -> anyhow::Result<()> {
        let Some(manager) = self.backend.gitops_manager() else {
            return Ok(());
        };
        let Image { repository, tag } = image;
        for line in [
            "spec:",
            "  overrides:",
            "    webhookConfig:",
            &format!("      imageConfig: {{repository: {repository:?}, tag: {tag:?}}}"),
        ] {
            self.terminal.say(line);
        }
        bail!(Refused(format!(
            "Nothing was changed: {manager} manages this field, and would put it back. Commit the lines above."
        )))
    }
}
