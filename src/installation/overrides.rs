//! The options by which a command tries other settings.

use super::Changes;

/// Settings of the agent to try, on top of a config file's or a cluster's.
#[derive(Clone, clap::Args)]
pub struct Overrides {
    /// Feature flags on top of the agent's; -Name turns one off
    #[arg(
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        value_parser = trimmed,
        allow_hyphen_values = true
    )]
    pub feature_flags: Vec<String>,
    /// Cluster attributes on top of the agent's; Name=false turns one off
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub attributes: Vec<String>,
}

impl Overrides {
    pub fn changes(&self, enforce_guard: bool) -> Changes {
        Changes {
            flags: self.feature_flags.clone(),
            attributes: self.attributes.clone(),
            enforce_guard,
            validate_instance_type: false,
        }
    }
}

fn trimmed(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().into())
}
