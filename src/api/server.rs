//! `AdmissionServer`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Condition;

#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "nvca-webhook.io",
    version = "v1alpha1",
    kind = "AdmissionServer",
    doc = "The health of one installation of nvca-webhook. The server keeps it; it has no settings.",
    namespaced,
    status = "ServerStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Source","type":"string","jsonPath":".status.source"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.certificateNotAfter"}"#,
    printcolumn = r#"{"name":"Waiting for","type":"string","jsonPath":".status.conditions[?(@.status==\"False\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct AdmissionServerSpec {}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerStatus {
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// Where the certificate comes from: files, secret, managed or cert-manager.
    #[serde(default)]
    pub source: String,
    /// When the first of the served certificates ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_not_after: Option<Time>,
    /// When the first of their CAs ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_not_after: Option<Time>,
    #[serde(default)]
    pub replicas: Vec<ReplicaStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<ProxyStatus>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaStatus {
    pub name: String,
    pub ready: bool,
    pub source: String,
    /// What the replica waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The issuer of the certificate that it serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    /// The SHA-256 of the public key of each CA that the certificate verifies against.
    #[serde(default)]
    pub ca_keys: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxyStatus {
    /// Without its credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_proxy: Option<String>,
    /// Without its credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub https_proxy: Option<String>,
    /// Names the present settings. Pods carry it in the annotation nvca-webhook.io/proxy-settings.
    pub settings: String,
    /// How many namespaces are picked.
    pub namespaces: i64,
    /// How many running pods started under other settings.
    pub outdated_pods: i64,
    #[serde(default)]
    pub warnings: Vec<String>,
}
