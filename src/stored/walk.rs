//! Visits the stored objects of all functions, one kind and one page at a time, with a progress bar.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kube::api::{ApiResource, ListParams};

use super::{FunctionNamespace, Inventory};
use crate::finding::Unreadable;
use crate::k8s::{Live, Pages};
use crate::object::Object;

pub struct Walk<'a> {
    live: &'a Live,
    inventory: &'a Inventory,
    only_namespace: Option<&'a str>,
}

impl<'a> Walk<'a> {
    pub fn new(live: &'a Live, inventory: &'a Inventory, only_namespace: Option<&'a str>) -> Self {
        Self {
            live,
            inventory,
            only_namespace,
        }
    }

    /// `enter` prepares a namespace for the visits to its objects. Returns what could not be read or visited.
    pub fn each<T>(
        &self,
        kinds: &[ApiResource],
        enter: impl Fn(&'a str, &'a FunctionNamespace) -> anyhow::Result<T>,
        mut visit: impl FnMut(&T, &ApiResource, &Object) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<Unreadable>> {
        let namespaces = self.inventory.namespace_count();
        let progress = ProgressBar::new((kinds.len() * namespaces) as u64)
            .with_finish(ProgressFinish::AndClear);
        progress.set_style(ProgressStyle::with_template(
            "{msg:24} {wide_bar} {percent:>3}%",
        )?);
        let mut unreadable = Vec::new();
        for (done, kind) in kinds.iter().enumerate() {
            progress.set_message(kind.plural.clone());
            progress.set_position((done * namespaces) as u64);
            // Lists come sorted by namespace, so each is prepared once for a kind.
            let mut current: Option<(&str, T)> = None;
            let pages = Pages::new(self.live, kind, self.only_namespace);
            unreadable.extend(pages.each(ListParams::default(), |name, stored| {
                let Some((name, namespace)) = self.inventory.namespace(name) else {
                    return Ok(());
                };
                let entered = match current.take() {
                    Some((last, entered)) if last == name => entered,
                    _ => {
                        progress.inc(1);
                        enter(name, namespace)?
                    }
                };
                visit(&current.insert((name, entered)).1, kind, stored)
            })?);
        }
        unreadable.retain(|one| self.inventory.namespace(one.place.origin.name()).is_some());
        Ok(unreadable)
    }
}
