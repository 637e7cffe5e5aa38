//! `CertificateRevocationRequest`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, INSTALLATION};

#[derive(Clone, CustomResource, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "nvca-webhook.io",
    version = "v1alpha1",
    kind = "CertificateRevocationRequest",
    doc = "Asks nvca-webhook to replace every CA that is published now, and never to trust one of them again.",
    shortname = "crr",
    namespaced,
    status = "RevocationStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Signer","type":"string","jsonPath":".spec.signerClass"}"#,
    printcolumn = r#"{"name":"Revoked","type":"string","jsonPath":".status.conditions[?(@.type==\"PreviousCertificatesRevoked\")].status"}"#,
    printcolumn = r#"{"name":"Waiting for","type":"string","jsonPath":".status.conditions[?(@.status==\"False\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RevocationSpec {
    /// Whose certificates to revoke.
    #[x_kube(validation = Rule::new("self == oldSelf").message("signerClass is immutable"))]
    pub signer_class: SignerClass,
}

impl CertificateRevocationRequest {
    /// The installation that it is meant for. That is a label, since Helm does not upgrade CRDs.
    /// Earlier releases of `revoke` set no label, but made the installation's Role the owner.
    pub fn installation(&self) -> Option<&str> {
        let mut owners = self.owner_references().iter();
        let role = owners.find(|owner| owner.kind == "Role");
        let labelled = self.labels().get(INSTALLATION);
        labelled.or(role.map(|role| &role.name)).map(String::as_str)
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SignerClass {
    ServingCa,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RevocationStatus {
    /// When the request was taken up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revocation_timestamp: Option<Time>,
    /// The SHA-256 of the public key of each CA that it revokes.
    #[serde(default)]
    pub revoked_keys: Vec<String>,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}
