//! The arguments with which newer operators start NVIDIA's server, for a route that we do not serve.

use anyhow::bail;

use crate::policy::settings::Unfollowed;

#[derive(clap::Args)]
#[group(id = "provenance")]
pub struct Args {
    #[arg(long, hide = true)]
    utils_provenance_mode: Option<String>,
    #[arg(long, hide = true)]
    utils_provenance_replicaset_controller_user: Option<String>,
    #[arg(long, hide = true)]
    utils_provenance_deployment_controller_user: Option<String>,
}

impl Args {
    /// The route fails open in every mode but `enforce`, so only that one must stop the server.
    pub fn check(&self) -> anyhow::Result<Option<Unfollowed>> {
        let mode = self.utils_provenance_mode.as_deref();
        if mode.is_some_and(|mode| mode.trim().eq_ignore_ascii_case("enforce")) {
            bail!(
                "--utils-provenance-mode enforce needs NVIDIA's server, because this one does not \
                 serve /validate-utils-provenance; choose another mode, or remove \
                 spec.overrides.webhookConfig.imageConfig from the NVCFBackend"
            );
        }
        let is_given = mode.is_some()
            || self.utils_provenance_replicaset_controller_user.is_some()
            || self.utils_provenance_deployment_controller_user.is_some();
        Ok(is_given.then_some(Unfollowed::UtilsProvenance))
    }
}
