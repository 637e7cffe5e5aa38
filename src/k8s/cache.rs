//! The local copy of what a [`super::Watch`] has seen. It keeps its last view while the API server is away.

use std::collections::BTreeMap;

use tokio::sync::watch;

pub(super) const NO_ANSWER_YET: &str = "the API server has not answered yet";

/// Why a watch is failing, and the HTTP status if there is one.
pub type Failure = (String, Option<u16>);

pub struct View<T> {
    pub items: BTreeMap<String, T>,
    /// Until a list has come in whole, an absent item means nothing.
    pub synced: bool,
    /// Some objects were left out; see [`super::Watch::at_most`].
    pub truncated: bool,
    pub failure: Option<Failure>,
}

/// The watch ends when the last clone of its cache is dropped.
pub struct Cache<T>(pub(super) watch::Receiver<View<T>>);

impl<T> View<T> {
    /// The item of a watch by name.
    pub fn one(&self) -> Option<&T> {
        self.items.values().next()
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self.failure, Some((_, Some(403))))
    }

    /// The API server has answered: with a list, or that we may not ask, or that it has no such kind.
    pub fn is_answered(&self) -> bool {
        self.synced || matches!(self.failure, Some((_, Some(403 | 404))))
    }

    /// Why there is no list yet.
    pub fn unread(&self) -> Option<String> {
        (!self.synced).then(|| {
            self.failure
                .as_ref()
                .map_or(NO_ANSWER_YET, |(cause, _)| cause)
                .to_owned()
        })
    }
}

impl<T> Cache<T> {
    /// Holds a read lock: never keep it across an `await`.
    pub fn view(&self) -> watch::Ref<'_, View<T>> {
        self.0.borrow()
    }

    /// The object of a watch by name, or that there is none. `None` while that is not known.
    pub fn current(&self) -> Option<Option<T>>
    where
        T: Clone,
    {
        let view = self.view();
        view.synced.then(|| view.one().cloned())
    }

    pub async fn until(&self, test: impl FnMut(&View<T>) -> bool) {
        _ = self.0.clone().wait_for(test).await;
    }
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
