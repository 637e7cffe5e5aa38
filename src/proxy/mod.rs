//! The cluster's proxy: its settings, their source, and the objects that carry them into each namespace.

mod copies;
mod injector;
mod no_proxy;
mod rollout;
mod settings;
mod source;
mod url;

use std::sync::Arc;

pub use injector::Injector;
use kube::core::SelectorExt;
pub use no_proxy::NoProxy;
pub use settings::Part;

pub use self::url::{ProxyUrl, Traffic};
use crate::config::{Proxy, ProxySource};
use crate::policy::registration::Labels;

/// The annotation by which a pod or a namespace opts out, with the value `false`.
pub const OPT_OUT: &str = "nvca-webhook.io/inject-proxy";
/// The label on injected pods.
pub const INJECTED: &str = "nvca-webhook.io/proxy-injected";
/// The annotation that names the settings that a pod started under.
pub const SETTINGS: &str = "nvca-webhook.io/proxy-settings";
/// A field selector for the pods whose settings still matter.
pub const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
pub const CA_FOLDER: &str = "/etc/nvca-proxy";

/// What a pod in some namespace is to get.
#[derive(Clone, Default)]
pub enum Injection {
    #[default]
    None,
    Ready {
        no_proxy: Arc<NoProxy>,
        fingerprint: String,
        /// Objects with our names that someone else made.
        foreign: Vec<Part>,
    },
    Failed(String),
}

/// What static settings would give a pod, as far as can be told without their Secret and ConfigMap.
pub fn preview(config: &Proxy, namespace: &Labels) -> Injection {
    let ProxySource::Static(fixed) = &config.source else {
        return Injection::None;
    };
    let no_proxy = config.always_direct.clone().with(&fixed.no_proxy);
    match settings::Settings::new(fixed.http.clone(), fixed.https.clone(), no_proxy, &[], None) {
        Ok(settings) if settings.is_active() && config.namespaces.matches(namespace) => {
            Injection::Ready {
                no_proxy: settings.no_proxy,
                fingerprint: settings.fingerprint,
                foreign: Vec::new(),
            }
        }
        _ => Injection::None,
    }
}

#[cfg(test)]
mod tests;
