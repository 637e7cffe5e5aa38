//! Whether API servers accept each served chain, and for how much longer.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{Findings, ROLL_OUT, Snapshot};
use crate::finding::Id;
use crate::k8s::Read;
use crate::pki::{Cert, bundle, chain_end, distrust, elapsed};

pub const OPERATOR_SECRET: &str = "nvca-webhook-tls-server-certs";
const OPERATOR_CURE: &str = "have the operator roll the agent out, which makes a new CA and \
    bundles; a mere restart of the pod loses the last trusted certificate";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CertificateSummary {
    subject: String,
    issuer: String,
    dns_names: Vec<String>,
    not_before: Timestamp,
    not_after: Timestamp,
}

pub fn judge_operators(snapshot: &Snapshot, pem: &Read<Option<Vec<u8>>>, findings: &mut Findings) {
    let server = format!("the Secret {OPERATOR_SECRET}");
    match pem
        .as_ref()
        .map(|pem| pem.as_deref().and_then(Cert::parse_all))
    {
        Ok(Some(chain)) => judge(snapshot, &server, &chain, findings),
        Ok(None) => findings.problem(
            Id::Certificate,
            "the operator's Secret is missing or has no certificate",
            ROLL_OUT,
        ),
        Err(cause) => findings.warning(
            Id::Certificate,
            format!("cannot read the certificate in {server}: {cause}"),
        ),
    }
}

/// Judges a chain that API servers get from `server`.
pub fn judge(snapshot: &Snapshot, server: &str, chain: &[Cert], findings: &mut Findings) {
    let (installation, now) = (snapshot.installation, snapshot.now);
    show(server, chain, findings);

    let registrations = &installation.registrations;
    if let Some(fault) = registrations
        .iter()
        .find_map(|registration| distrust(chain, registration, now))
    {
        if installation.is_operators() {
            return findings.problem(
                Id::Certificate,
                format!("{server}: {fault}; {OPERATOR_CURE}"),
                ROLL_OUT,
            );
        }
        let command = format!(
            "kubectl -n {} describe admissionserver {}",
            installation.namespace, installation.name
        );
        return findings.problem(Id::Certificate, format!("{server}: {fault}"), command);
    }

    let ends_with = chain_end(chain, bundle::certs(registrations));
    let (Some(leaf), Some(ends_with)) = (chain.first(), ends_with) else {
        return;
    };
    if elapsed(now, ends_with.not_after) < warning_time(leaf) {
        let what = if ends_with == *leaf {
            "the certificate".to_owned()
        } else {
            format!("the certificate's CA {}", ends_with.subject)
        };
        findings.warning(
            Id::Certificate,
            format!(
                "{server}: {what} ends at {} and has not been renewed",
                ends_with.not_after
            ),
        );
    } else if !registrations.is_empty() {
        findings.ok(
            Id::Certificate,
            format!("{server}: every caBundle trusts the certificate"),
        );
    }
}

/// Adds a chain to the report without judging it.
pub fn show(server: &str, chain: &[Cert], findings: &mut Findings) {
    let summaries = chain.iter().map(CertificateSummary::from).collect();
    findings.chains.insert(server.into(), summaries);
}

/// The last thirtieth of a leaf's life, as in the alert. Issuers backdate a certificate by up to an
/// hour, which is no part of that life.
fn warning_time(leaf: &Cert) -> Duration {
    elapsed(leaf.not_before, leaf.not_after).saturating_sub(Duration::from_hours(1)) / 30
}

impl From<&Cert> for CertificateSummary {
    fn from(cert: &Cert) -> Self {
        Self {
            subject: cert.subject.clone(),
            issuer: cert.issuer.clone(),
            dns_names: cert.dns_names.clone(),
            not_before: cert.not_before,
            not_after: cert.not_after,
        }
    }
}

impl fmt::Display for CertificateSummary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}, issued by {}, from {} to {}",
            self.subject, self.issuer, self.not_before, self.not_after
        )?;
        self.dns_names
            .iter()
            .try_for_each(|name| write!(f, " {name}"))
    }
}
