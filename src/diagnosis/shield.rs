//! Whether the shield is there, and acts.
use super::Findings;
use crate::finding::Id;
use crate::k8s::Read;

/// Each but the first has its mode.
pub enum Shield {
    Absent,
    /// It hid an event that was created as a dry run.
    Acts(&'static str),
    Inert(&'static str),
    /// There is no Helm function, which alone it acts for.
    Unused(&'static str),
    /// With why not.
    NotTried(&'static str, String),
}

pub(super) fn judge(shield: &Read<Shield>, findings: &mut Findings) {
    let warning = match shield {
        Ok(Shield::Acts(mode)) => return findings.ok(Id::Shield, format!("the shield acts, in the mode {mode}")),
        Ok(Shield::NotTried(mode, why)) => return findings.ok(Id::Shield, format!("the shield is installed, not tried ({why}); its mode is {mode}")),
        Ok(Shield::Unused(mode)) => return findings.ok(Id::Shield, format!("the shield is installed, not tried (there is no Helm function); its mode is {mode}")),
Ok(Shield::Inert(mode)) => format!(
            "the shield is installed in the mode {mode}, but does not act, as when that mode's feature gate is off; \
             helm upgrade nvca-shield charts/nvca-shield --set mode=refuse"
        ),
        Ok(Shield::Absent) => "the shield is not installed, so five seconds without a webhook can get a running function \
                               purged; helm install nvca-shield charts/nvca-shield".into(),
        Err(cause) => format!("cannot tell whether the shield is installed: {cause}"),
    };
    findings.warning(Id::Shield, warning);
}
