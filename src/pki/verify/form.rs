//! What Go holds against one certificate, whatever chain it is in.

use std::collections::HashSet;

use x509_parser::asn1_rs::Tag;
use x509_parser::oid_registry::{
    OID_EC_P256, OID_KEY_TYPE_EC_PUBLIC_KEY, OID_NIST_EC_P384, OID_NIST_EC_P521,
    OID_PKCS1_RSAENCRYPTION,
};
use x509_parser::prelude::{
    AttributeTypeAndValue, GeneralName, ParsedExtension, SubjectPublicKeyInfo, X509Certificate,
    X509Extension, X509Version,
};

use super::Fault;
use super::signature::{P224, curve};

/// The properties of a certificate that decide which places in a chain it may take.
#[derive(Debug, Default)]
pub struct Form {
    /// Why Go's parser refuses it.
    unreadable: Option<&'static str>,
    /// The OID of a critical extension that Go does not act on.
    unhandled: Option<String>,
    /// From the basic constraints, if it has them.
    is_ca: Option<bool>,
    max_intermediates: Option<u32>,
    /// Versions 1 and 2 have no extensions, so they cannot say that they are CAs.
    predates_extensions: bool,
    usage_forbids_signing: bool,
    usage_forbids_serving: bool,
    /// Few certificates do, and the rest need not be parsed again at each verification.
    pub(super) constrains_names: bool,
    pub(super) constrains_policies: bool,
}

impl Form {
    pub fn of(x509: &X509Certificate) -> Self {
        let mut form = Self {
            unreadable: parse_fault(x509),
            predates_extensions: x509.version() != X509Version::V3,
            ..Self::default()
        };
        for extension in x509.extensions() {
            if extension.critical && !is_handled(extension) {
                form.unhandled = Some(extension.oid.to_id_string());
            }
            match extension.parsed_extension() {
                ParsedExtension::BasicConstraints(constraints) => {
                    form.is_ca = Some(constraints.ca);
                    form.max_intermediates = constraints.path_len_constraint;
                }
                ParsedExtension::KeyUsage(usage) => {
                    form.usage_forbids_signing = usage.flags != 0 && !usage.key_cert_sign();
                }
                ParsedExtension::ExtendedKeyUsage(usage) => {
                    let is_empty_list = extension.value.len() <= 2;
                    form.usage_forbids_serving = !(usage.any || usage.server_auth || is_empty_list);
                }
                ParsedExtension::NameConstraints(_) => form.constrains_names = true,
                ParsedExtension::PolicyConstraints(_) => form.constrains_policies = true,
                _ => {}
            }
        }
        form
    }

    pub fn may_sign(&self) -> bool {
        self.is_ca.unwrap_or(self.predates_extensions) && !self.usage_forbids_signing
    }

    pub(super) fn check_readable(&self) -> Result<(), Fault> {
        match self.unreadable {
            Some(reason) => Err(Fault::Unreadable(reason)),
            None => Ok(()),
        }
    }

    /// What Go asks of each certificate on a path, the root included.
    pub(super) fn check_usable(&self) -> Result<(), Fault> {
        self.check_readable()?;
        if let Some(oid) = &self.unhandled {
            return Err(Fault::CriticalExtension(oid.clone()));
        }
        if self.usage_forbids_serving {
            return Err(Fault::NotForServers);
        }
        Ok(())
    }

    /// What it asks of a CA that has `below` intermediates between itself and the leaf.
    pub(super) fn check_ca(&self, is_root: bool, below: usize) -> Result<(), Fault> {
        self.check_usable()?;
        if !self.may_sign() || (self.predates_extensions && !is_root) {
            return Err(Fault::NotACa);
        }
        match self.max_intermediates {
            Some(most) if below > most as usize => Err(Fault::PathTooLong(most)),
            _ => Ok(()),
        }
    }
}

fn parse_fault(x509: &X509Certificate) -> Option<&'static str> {
    if x509.raw_serial().first().is_some_and(|byte| *byte >= 0x80) {
        return Some("its serial number is negative");
    }
    if x509.signature_algorithm != x509.signature {
        return Some("it names two signature algorithms");
    }
    let names = [x509.subject(), x509.issuer()];
    let mut attributes = names.iter().flat_map(|name| name.iter_attributes());
    if !attributes.all(is_readable_string) {
        return Some("its subject or issuer has a character that its string type does not allow");
    }
    let mut seen = HashSet::new();
    for extension in x509.extensions() {
        if !seen.insert(&extension.oid) {
            return Some("it has an extension twice");
        }
        if let Some(fault) = extension_fault(extension) {
            return Some(fault);
        }
    }
    key_fault(x509.public_key())
}

fn is_readable_string(attribute: &AttributeTypeAndValue) -> bool {
    // Go adds `*` and `&` to what X.680 allows.
    let is_printable = |byte: &u8| byte.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(byte);
    let bytes = attribute.as_slice();
    match attribute.attr_value().tag() {
        Tag::PrintableString => bytes.iter().all(is_printable),
        Tag::Utf8String => str::from_utf8(bytes).is_ok(),
        Tag::Ia5String => bytes.is_ascii(),
        Tag::NumericString => bytes.iter().all(|byte| matches!(byte, b'0'..=b'9' | b' ')),
        Tag::BmpString => bytes.len().is_multiple_of(2),
        Tag::TeletexString => true,
        _ => false,
    }
}

fn extension_fault(extension: &X509Extension) -> Option<&'static str> {
    match extension.parsed_extension() {
        ParsedExtension::AuthorityKeyIdentifier(_)
        | ParsedExtension::SubjectKeyIdentifier(_)
        | ParsedExtension::AuthorityInfoAccess(_) => extension
            .critical
            .then_some("a key identifier or its authority information is marked critical"),
        ParsedExtension::SubjectAlternativeName(names) => {
            let all_readable = names.general_names.iter().all(is_readable_name);
            (!all_readable).then_some("one of its alternative names is malformed")
        }
        ParsedExtension::NameConstraints(constraints) => {
            let subtrees = [
                &constraints.permitted_subtrees,
                &constraints.excluded_subtrees,
            ];
            let mut subtrees = subtrees.into_iter().flatten().flatten();
            let all_readable = subtrees.all(|subtree| is_readable_constraint(&subtree.base));
            (!all_readable).then_some("one of its name constraints is malformed")
        }
        ParsedExtension::CertificatePolicies(policies) => {
            let mut seen = HashSet::new();
            let distinct = policies.iter().all(|policy| seen.insert(&policy.policy_id));
            (!distinct).then_some("it lists a policy twice")
        }
        _ => None,
    }
}

fn is_readable_name(name: &GeneralName) -> bool {
    match name {
        GeneralName::DNSName(text) | GeneralName::RFC822Name(text) | GeneralName::URI(text) => {
            text.is_ascii()
        }
        GeneralName::IPAddress(bytes) => matches!(bytes.len(), 4 | 16),
        _ => true,
    }
}

fn is_readable_constraint(base: &GeneralName) -> bool {
    let is_label = |label: &str| !label.is_empty() && label.bytes().all(|b| b.is_ascii_graphic());
    match base {
        GeneralName::DNSName(domain) | GeneralName::URI(domain) => {
            let labels = domain.strip_prefix('.').unwrap_or(domain);
            labels.is_empty() || labels.split('.').all(is_label)
        }
        GeneralName::IPAddress(address_and_mask) => matches!(address_and_mask.len(), 8 | 32),
        _ => true,
    }
}

fn key_fault(key: &SubjectPublicKeyInfo) -> Option<&'static str> {
    let algorithm = &key.algorithm;
    if algorithm.algorithm == OID_PKCS1_RSAENCRYPTION && algorithm.parameters.is_none() {
        return Some("its RSA key lacks the NULL parameter");
    }
    let known = [P224, OID_EC_P256, OID_NIST_EC_P384, OID_NIST_EC_P521];
    let is_known_curve = curve(key).is_some_and(|curve| known.contains(&curve));
    if algorithm.algorithm == OID_KEY_TYPE_EC_PUBLIC_KEY && !is_known_curve {
        return Some("its key does not name one of the curves P-224, P-256, P-384 and P-521");
    }
    None
}

/// Whether Go acts on all of an extension, as it must on a critical one.
fn is_handled(extension: &X509Extension) -> bool {
    let is_known = |name: &GeneralName| {
        matches!(
            name,
            GeneralName::DNSName(_)
                | GeneralName::IPAddress(_)
                | GeneralName::RFC822Name(_)
                | GeneralName::URI(_)
        )
    };
    match extension.parsed_extension() {
        ParsedExtension::SubjectAlternativeName(names) => names.general_names.iter().any(is_known),
        ParsedExtension::NameConstraints(constraints) => {
            let subtrees = [
                &constraints.permitted_subtrees,
                &constraints.excluded_subtrees,
            ];
            let mut subtrees = subtrees.into_iter().flatten().flatten();
            subtrees.all(|subtree| is_known(&subtree.base))
        }
        ParsedExtension::BasicConstraints(_)
        | ParsedExtension::CertificatePolicies(_)
        | ParsedExtension::CRLDistributionPoints(_)
        | ParsedExtension::ExtendedKeyUsage(_)
        | ParsedExtension::InhibitAnyPolicy(_)
        | ParsedExtension::KeyUsage(_)
        | ParsedExtension::PolicyConstraints(_)
        | ParsedExtension::PolicyMappings(_) => true,
        // We cannot tell, so we accept.
        ParsedExtension::ParseError { .. } => true,
        _ => false,
    }
}
