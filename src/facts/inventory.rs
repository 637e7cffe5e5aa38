//! The function namespaces, and all else in the cluster that bears on a pod's admission.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, ServiceAccount};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::{ApiResource, ListParams};

use super::{Pages, Settings};
use crate::check::Live;
use crate::facts::ClusterState;
use crate::object::{LABELS, Object};
use crate::policy::guard::IDENTITY_LABELS;
use crate::policy::registration::{Labels, NEEDS_ENFORCE};
use crate::policy::{METADATA_CONFIG_MAP, WORKLOAD_TYPE};

/// Tenants can write their metadata. What does not fit in this is read again when it is needed.
const METADATA_BUDGET: usize = 48 << 20;

#[derive(Default)]
pub struct Inventory {
    namespaces: BTreeMap<String, FunctionNamespace>,
    /// The value of each priority class. The cluster's default one is also under the empty name.
    pub priorities: BTreeMap<String, i64>,
    /// What the routes know of nodes and RuntimeClasses, under each of the two settings.
    pub state_in_force: ClusterState,
    pub state_proposed: ClusterState,
}

#[derive(Default)]
pub struct FunctionNamespace {
    /// Those that a selector or a rule reads.
    pub labels: Labels,
    pub tokenless_accounts: BTreeSet<String>,
    pub metadata: MetadataText,
}

#[derive(Default)]
pub enum MetadataText {
    #[default]
    Absent,
    Kept(Box<str>),
    NotKept,
}

impl Inventory {
    pub fn read(live: &Live, settings: &Settings, only: Option<&str>) -> anyhow::Result<Self> {
        let mut inventory = Self::default();
        inventory.read_namespaces(live, only)?;
        let Some(any_namespace) = inventory.namespaces.keys().next() else {
            ensure!(
                only.is_none() && settings.were_found,
                "found no namespace of NVCA's functions, which have the label {WORKLOAD_TYPE}; \
                 check the context and --namespace"
            );
            return Ok(inventory);
        };
        inventory.state_in_force = live.state(any_namespace, &settings.in_force.nvca)?;
        inventory.state_proposed = live.state(any_namespace, &settings.proposed.nvca)?;
        inventory.read_metadata(live, only)?;
        if settings.proposed.guard.is_on() {
            inventory.read_accounts(live, only)?;
            inventory.read_priorities(live)?;
        }
        Ok(inventory)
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
        })
    }

    fn read_metadata(&mut self, live: &Live, only: Option<&str>) -> anyhow::Result<()> {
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

    fn read_accounts(&mut self, live: &Live, only: Option<&str>) -> anyhow::Result<()> {
        let kind = ApiResource::erase::<ServiceAccount>(&());
        Pages::new(live, &kind, only).each(ListParams::default(), |name, account: &Object| {
            let is_tokenless = account.0.get("automountServiceAccountToken")? == false.into();
            if is_tokenless && let Some(namespace) = self.namespaces.get_mut(name) {
                namespace.tokenless_accounts.insert(account.name()?.into());
            }
            Ok(())
        })
    }

    fn read_priorities(&mut self, live: &Live) -> anyhow::Result<()> {
        let kind = ApiResource::erase::<PriorityClass>(&());
        Pages::new(live, &kind, None).each(ListParams::default(), |_, class| {
            let value = class.0.get("value")?.integer()?.unwrap_or(0);
            self.priorities.insert(class.name()?.into(), value);
            if class.0.get("globalDefault")?.is_true()? {
                self.priorities.insert(String::new(), value);
            }
            Ok(())
        })
    }
}
