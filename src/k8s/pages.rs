//! Lists that may be too long to hold at once.

use std::fmt::Debug;

use anyhow::Context;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{Live, describe};
use crate::finding::{Place, Unreadable};
use crate::json::Document;
use crate::object::Object;
use crate::text::clip;

/// The client asks for fewer where objects are large.
const PAGE_SIZE: u32 = 500;

/// Visits each object of a kind whose type skips what a tenant could spoil.
pub async fn for_each<K: Clone + Debug + DeserializeOwned>(
    api: Api<K>,
    params: ListParams,
    mut visit: impl FnMut(K),
) -> kube::Result<()> {
    let mut params = params.limit(PAGE_SIZE);
    loop {
        let page = api.list(&params).await?;
        page.items.into_iter().for_each(&mut visit);
        match page.metadata.continue_ {
            Some(token) if !token.is_empty() => params = params.continue_token(&token),
            _ => return Ok(()),
        }
    }
}

/// Whole objects of any kind, each parsed by itself.
pub struct Pages<'a> {
    live: &'a Live,
    kind: &'a ApiResource,
    namespace: Option<&'a str>,
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
    metadata: Names,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    name: String,
    namespace: String,
    r#continue: String,
}

impl<'a> Pages<'a> {
    /// Without a namespace, the whole cluster's.
    pub fn new(live: &'a Live, kind: &'a ApiResource, namespace: Option<&'a str>) -> Self {
        Self {
            live,
            kind,
            namespace,
        }
    }

    /// Calls `visit` with each object and its namespace. One that cannot be parsed, or that `visit`
    /// fails on, ends nothing: it is returned, with its namespace as its place.
    pub fn each(
        &self,
        params: ListParams,
        mut visit: impl FnMut(&str, &Object) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<Unreadable>> {
        let mut params = params.limit(PAGE_SIZE);
        let mut unreadable = Vec::new();
        loop {
            let failure = || format!("cannot list {}", self.kind.plural);
            let text = self.page(&params).with_context(failure)?;
            let page: Page = serde_json::from_str(&text).ok().with_context(failure)?;
            for item in page.items.unwrap_or_default() {
                if let Err(error) = visit_item(self.kind, item, &mut visit) {
                    unreadable.push(name_unreadable(self.kind, item, &error));
                }
            }
            if page.metadata.r#continue.is_empty() {
                return Ok(unreadable);
            }
            params = params.continue_token(&page.metadata.r#continue);
        }
    }

    fn page(&self, params: &ListParams) -> anyhow::Result<String> {
        let path = DynamicObject::url_path(self.kind, self.namespace);
        let request = kube::core::Request::new(path).list(params)?;
        self.live
            .read(async |cluster| Ok(cluster.client.request_text(request).await?))
    }
}

fn visit_item(
    kind: &ApiResource,
    item: &RawValue,
    visit: impl FnOnce(&str, &Object) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let document = Document::parse(item.get())?;
    let mut object = document.root();
    // The items of a list do not say what they are.
    object.set("apiVersion", kind.api_version.as_str())?;
    object.set("kind", kind.kind.as_str())?;
    let namespace = object.get("metadata")?.text("namespace")?;
    visit(&namespace, &Object(object))
}

fn name_unreadable(kind: &ApiResource, item: &RawValue, error: &anyhow::Error) -> Unreadable {
    #[derive(Default, Deserialize)]
    struct Item {
        metadata: Names,
    }
    let Item { metadata } = serde_json::from_str(item.get()).unwrap_or_default();
    let cause = clip(&describe(error), 300);
    Unreadable {
        place: Place::namespace(&metadata.namespace),
        message: format!(
            "the {} {} cannot be read: {cause}",
            kind.kind, metadata.name
        ),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn an_object_that_cannot_be_parsed_is_named_and_spoils_no_other() {
        let deep = format!("{}{}", "[".repeat(20_000), "]".repeat(20_000));
        let item = |name, spec: &str| {
            format!(r#"{{"metadata":{{"name":"{name}","namespace":"sr-1"}},"spec":{spec}}}"#)
        };
        let text = format!(
            r#"{{"metadata":{{}},"items":[{},{}]}}"#,
            item("deep", &deep),
            item("plain", "{}")
        );
        let page: Page = serde_json::from_str(&text).unwrap();
        let items = page.items.unwrap();
        let kind = ApiResource::erase::<Pod>(&());
        let error = visit_item(&kind, items[0], |_, _| Ok(())).unwrap_err();
        let named = name_unreadable(&kind, items[0], &error);
        assert_eq!(named.place.origin.name(), "sr-1");
        assert!(named.message.starts_with("the Pod deep cannot be read"));
        visit_item(&kind, items[1], |_, _| Ok(())).unwrap();
    }
}
