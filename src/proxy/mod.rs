//! The cluster's proxy as values: URLs, `NO_PROXY`, and what a pod is to get. No I/O.

mod no_proxy;
mod seal;
mod settings;
mod url;

use std::sync::Arc;

pub use no_proxy::{NoProxy, OTHER_SEPARATORS};
pub use seal::{Key, SEAL};
pub use settings::{CA_KEY, CA_VARIABLES, Content, FINGERPRINT_LENGTH, Part, Settings};

pub use self::url::{ProxyUrl, Traffic};

/// The annotation by which a pod or a namespace opts out, with the value `false`.
pub const OPT_OUT: &str = "nvca-webhook.io/inject-proxy";
/// The label on injected pods.
pub const INJECTED: &str = "nvca-webhook.io/proxy-injected";
/// The annotation that names the settings that a pod started under.
pub const SETTINGS: &str = "nvca-webhook.io/proxy-settings";
/// A field selector for the pods whose settings still matter.
pub const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
pub const CA_FOLDER: &str = "/etc/nvca-proxy";

/// Whether this value of the annotation [`OPT_OUT`] opts out.
pub fn is_opt_out(value: Option<&str>) -> bool {
    value.is_some_and(|value| value.eq_ignore_ascii_case("false"))
}

/// What a pod in some namespace is to get.
#[derive(Clone, Default)]
pub enum Injection {
    #[default]
    None,
    Ready {
        no_proxy: Arc<NoProxy>,
        fingerprint: String,
        has_ca: bool,
        /// Objects with our names that someone else made.
        foreign: Vec<Part>,
    },
}

#[cfg(test)]
mod tests;
