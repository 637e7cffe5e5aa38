//! The function namespaces, and all else in the cluster that bears on a pod's admission.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, ServiceAccount};
use k8s_openapi::api::rbac::v1::RoleBinding;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::{ApiResource, ListParams};

use crate::admission::Fact;
use crate::facts::ClusterState;
use crate::finding::Unreadable;
use crate::k8s::{Live, Pages};
use crate::object::{LABELS, Object};
use crate::policy::guard::{self, IDENTITY_LABELS};
use crate::policy::registration::{Labels, NEEDS_ENFORCE};
use crate::policy::settings::Nvca;
use crate::policy::{FUNCTION_ACCOUNT, Facts, METADATA_CONFIG_MAP, Metadata, WORKLOAD_TYPE};

/// Tenants can write their metadata. What does not fit in this is read again when it is needed.
const METADATA_BUDGET: usize = 48 << 20;

#[derive(Default)]
pub struct Inventory {
    namespaces: BTreeMap<String, FunctionNamespace>,
    /// The value of each priority class. The cluster's default one is also under the empty name.
    pub priorities: BTreeMap<String, i64>,
    /// What could not be read in a function's namespace.
    pub unreadable: Vec<Unreadable>,
}

#[derive(Default)]
pub struct FunctionNamespace {
    /// Those that a selector or a rule reads.
    pub labels: Labels,
    pub tokenless_accounts: BTreeSet<String>,
    /// Its chart gives a role to a service account, and so seems to need the API.
    pub binds_a_role: bool,
    metadata: MetadataText,
}

#[derive(Default)]
enum MetadataText {
    #[default]
    Absent,
    Kept(Box<str>),
    NotKept,
}

impl FunctionNamespace {
    /// Empty if it has no metadata, and `None` if the text was too large to keep.
    pub fn metadata_text(&self) -> Option<&str> {
        match &self.metadata {
            MetadataText::Absent => Some(""),
            MetadataText::Kept(text) => Some(text),
            MetadataText::NotKept => None,
        }
    }
}

impl Inventory {
    /// The kinds that make pods, each before the kinds that it makes.
    pub fn controller_kinds() -> Vec<ApiResource> {
        vec![
            ApiResource::erase::<Deployment>(&()),
            ApiResource::erase::<StatefulSet>(&()),
            ApiResource::erase::<ReplicaSet>(&()),
            ApiResource::erase::<CronJob>(&()),
            ApiResource::erase::<Job>(&()),
        ]
    }

    pub fn workload_kinds() -> Vec<ApiResource> {
        [
            Self::controller_kinds(),
            vec![ApiResource::erase::<Pod>(&())],
        ]
        .concat()
    }

    /// `only` narrows it to one namespace.
    pub fn read(live: &Live, only: Option<&str>) -> anyhow::Result<Self> {
        let mut inventory = Self::default();
        inventory.read_namespaces(live, only)?;
        if !inventory.namespaces.is_empty() {
            let unreadable = inventory.read_metadata(live, only)?;
            inventory.note(unreadable);
        }
        Ok(inventory)
    }

    /// Adds what only the guard's rules read.
    pub fn read_for_guard(&mut self, live: &Live, only: Option<&str>) -> anyhow::Result<()> {
        let unreadable = self.read_accounts(live, only)?;
        self.note(unreadable);
        let unreadable = self.read_bindings(live, only)?;
        self.note(unreadable);
        self.read_priorities(live)
    }

    /// Keeps those of a list's unreadable objects that are a function's.
    fn note(&mut self, mut unreadable: Vec<Unreadable>) {
        unreadable.retain(|one| self.namespaces.contains_key(one.place.origin.name()));
        self.unreadable.extend(unreadable);
    }

    /// What the routes know in one of the namespaces.
    pub fn facts(
        &self,
        live: &Live,
        name: &str,
        cluster: &ClusterState,
        nvca: &Nvca,
    ) -> anyhow::Result<Facts> {
        let mut facts = cluster.facts(name);
        let Some(namespace) = self.namespaces.get(name) else {
            return Ok(facts);
        };
        facts.metadata = Fact::Known(match &namespace.metadata {
            MetadataText::Absent => None,
            MetadataText::Kept(text) => Some(Arc::new(Metadata::parse_text(text))),
            MetadataText::NotKept => {
                let mut state = ClusterState::default();
                state.read_namespace(live, name)?;
                state.metadata.remove(name)
            }
        });
        facts.guard = guard::Facts::new(&namespace.labels, facts.usable_metadata(), nvca);
        Ok(facts)
    }

    pub fn namespace_count(&self) -> usize {
        self.namespaces.len()
    }

    pub fn namespace(&self, name: &str) -> Option<(&str, &FunctionNamespace)> {
        let (name, namespace) = self.namespaces.get_key_value(name)?;
        Some((name, namespace))
    }

    fn read_namespaces(&mut self, live: &Live, only: Option<&str>) -> anyhow::Result<()> {
        let kind = ApiResource::erase::<Namespace>(&());
        let selector = format!("{WORKLOAD_TYPE} in (miniservice,pod_spec)");
        let mut params = ListParams::default().labels(&selector);
        params.field_selector = only.map(|name| format!("metadata.name={name}"));
        Pages::new(live, &kind, None).each(params, |_, object| {
            let mut namespace = FunctionNamespace::default();
            for (key, value) in object.0.at(LABELS)?.members()? {
                if IDENTITY_LABELS.contains(&&*key) || key == WORKLOAD_TYPE || key == NEEDS_ENFORCE
                {
                    let value = value.string()?.unwrap_or_default();
                    namespace.labels.insert(key.into(), value.into());
                }
            }
            self.namespaces.insert(object.name()?.into(), namespace);
            Ok(())
        })?;
        Ok(())
    }

    fn read_metadata(
        &mut self,
        live: &Live,
        only: Option<&str>,
    ) -> anyhow::Result<Vec<Unreadable>> {
        let kind = ApiResource::erase::<ConfigMap>(&());
        let params = ListParams::default().fields(&format!("metadata.name={METADATA_CONFIG_MAP}"));
        let mut room = METADATA_BUDGET;
        Pages::new(live, &kind, only).each(params, |name, config_map| {
            let Some(namespace) = self.namespaces.get_mut(name) else {
                return Ok(());
            };
            let text = config_map.0.get("data")?.text("metadata")?;
            namespace.metadata = MetadataText::NotKept;
            if let Some(left) = room.checked_sub(text.len()) {
                room = left;
                namespace.metadata = MetadataText::Kept(text.into());
            }
            Ok(())
        })
    }

    fn read_accounts(
        &mut self,
        live: &Live,
        only: Option<&str>,
    ) -> anyhow::Result<Vec<Unreadable>> {
        let kind = ApiResource::erase::<ServiceAccount>(&());
        Pages::new(live, &kind, only).each(ListParams::default(), |name, account: &Object| {
            let is_tokenless = account.0.get("automountServiceAccountToken")? == false.into();
            if is_tokenless && let Some(namespace) = self.namespaces.get_mut(name) {
                namespace.tokenless_accounts.insert(account.name()?.into());
            }
            Ok(())
        })
    }

    fn read_bindings(
        &mut self,
        live: &Live,
        only: Option<&str>,
    ) -> anyhow::Result<Vec<Unreadable>> {
        let kind = ApiResource::erase::<RoleBinding>(&());
        Pages::new(live, &kind, only).each(ListParams::default(), |name, binding| {
            let subjects = binding.0.get("subjects")?;
            let is_for_an_account =
                subjects.any(|subject| Ok(subject.text("kind")? == "ServiceAccount"))?;
            // OpenShift gives each namespace bindings of its own.
            let is_the_charts =
                binding.name()? != FUNCTION_ACCOUNT && !binding.name()?.starts_with("system:");
            if let Some(namespace) = self.namespaces.get_mut(name) {
                namespace.binds_a_role |= is_for_an_account && is_the_charts;
            }
            Ok(())
        })
    }

    pub fn read_priorities(&mut self, live: &Live) -> anyhow::Result<()> {
        let kind = ApiResource::erase::<PriorityClass>(&());
        Pages::new(live, &kind, None).each(ListParams::default(), |_, class| {
            let value = class.0.get("value")?.integer()?.unwrap_or(0);
            self.priorities.insert(class.name()?.into(), value);
            if class.0.get("globalDefault")?.is_true()? {
                self.priorities.insert(String::new(), value);
            }
            Ok(())
        })?;
        Ok(())
    }
}
