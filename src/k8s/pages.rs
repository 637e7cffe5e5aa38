//! Lists a kind a page at a time, without decoding the objects that turn out to be of no interest.

use anyhow::Context;
use kube::Resource;
use kube::api::{ApiResource, DynamicObject, ListParams};

use crate::check::Live;
use crate::json::Document;
use crate::object::Object;

/// The client asks for fewer where objects are large.
const PAGE_SIZE: u32 = 500;

pub struct Pages<'a> {
    live: &'a Live,
    kind: &'a ApiResource,
    namespace: Option<&'a str>,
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

    /// Calls `visit` with each object and its namespace.
    pub fn each(
        &self,
        params: ListParams,
        mut visit: impl FnMut(&str, &Object) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut params = params.limit(PAGE_SIZE);
        loop {
            let page = self.page(&params);
            let page = page.with_context(|| format!("cannot list {}", self.kind.plural))?;
            let page = Document::parse(page)?;
            for mut item in page.root().get("items")?.items()? {
                // The items of a list do not say what they are.
                item.set("apiVersion", self.kind.api_version.as_str())?;
                item.set("kind", self.kind.kind.as_str())?;
                let namespace = item.get("metadata")?.text("namespace")?;
                visit(&namespace, &Object(item))?;
            }
            let next = page.root().get("metadata")?.text("continue")?;
            if next.is_empty() {
                return Ok(());
            }
            params = params.continue_token(&next);
        }
    }

    fn page(&self, params: &ListParams) -> anyhow::Result<String> {
        let path = DynamicObject::url_path(self.kind, self.namespace);
        let request = kube::core::Request::new(path).list(params)?;
        self.live
            .read(async |cluster| Ok(cluster.client.request_text(request).await?))
    }
}
