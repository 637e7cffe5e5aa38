//! Names as Go matches them: the server's against a leaf, and a path's against a CA's constraints.

use std::net::IpAddr;

use x509_parser::prelude::{GeneralName, GeneralSubtree, X509Certificate};

use super::Fault;
use crate::pki::Cert;

/// Whether one of the leaf's alternative names is `host`. The common name never counts.
pub fn is_valid_for(leaf: &Cert, host: &str) -> bool {
    if let Ok(address) = host.parse::<IpAddr>() {
        let Some(x509) = leaf.x509() else {
            return false;
        };
        return alternative_names(&x509).iter().any(|name| match name {
            GeneralName::IPAddress(bytes) => ip_address(bytes) == Some(address.to_canonical()),
            _ => false,
        });
    }
    let host = host.strip_suffix('.').unwrap_or(host);
    leaf.dns_names.iter().any(|name| matches_host(name, host))
}

/// A wildcard stands for exactly one label, the first.
fn matches_host(pattern: &str, host: &str) -> bool {
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent),
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

/// A CA's constraints bind every alternative name below it, not only the one that is called.
pub fn check_constraints(ca: &Cert, below: &[&Cert]) -> Result<(), Fault> {
    if !ca.form.constrains_names {
        return Ok(());
    }
    let Some(ca) = ca.x509() else {
        return Ok(());
    };
    let Ok(Some(constraints)) = ca.name_constraints() else {
        return Ok(());
    };
    let permitted = constraints.value.permitted_subtrees.as_deref();
    let excluded = constraints.value.excluded_subtrees.as_deref();
    for x509 in below.iter().filter_map(|cert| cert.x509()) {
        for name in alternative_names(&x509) {
            if !is_permitted(name, permitted.unwrap_or_default())
                || is_excluded(name, excluded.unwrap_or_default())
            {
                return Err(Fault::NameRuledOut(describe(name)));
            }
        }
    }
    Ok(())
}

/// A kind of name for which nothing is listed is free.
fn is_permitted(name: &GeneralName, permitted: &[GeneralSubtree]) -> bool {
    let matches: Vec<bool> = permitted
        .iter()
        .filter_map(|subtree| is_within(name, &subtree.base))
        .collect();
    matches.is_empty() || matches.contains(&true)
}

fn is_excluded(name: &GeneralName, excluded: &[GeneralSubtree]) -> bool {
    excluded.iter().any(|subtree| match (name, &subtree.base) {
        // A wildcard is out if any one of the names that it stands for is.
        (GeneralName::DNSName(name), GeneralName::DNSName(base)) if matches_host(name, base) => {
            true
        }
        (name, base) => is_within(name, base) == Some(true),
    })
}

/// `None` if the two are of different kinds, or of a kind that Go ignores.
fn is_within(name: &GeneralName, base: &GeneralName) -> Option<bool> {
    use GeneralName::{DNSName, IPAddress, RFC822Name, URI};
    Some(match (name, base) {
        (DNSName(name), DNSName(base)) => is_in_domain(name, base),
        (IPAddress(address), IPAddress(network)) => is_in_network(address, network),
        (RFC822Name(mailbox), RFC822Name(base)) if base.contains('@') => {
            mailbox.eq_ignore_ascii_case(base)
        }
        (RFC822Name(mailbox), RFC822Name(base)) => mailbox
            .rsplit_once('@')
            .is_some_and(|(_, domain)| is_in_domain(domain, base)),
        (URI(uri), URI(base)) => url::Url::parse(uri)
            .is_ok_and(|uri| uri.host_str().is_some_and(|host| is_in_domain(host, base))),
        _ => return None,
    })
}

/// `example.com` holds itself and all below it, `.example.com` only what is below it.
fn is_in_domain(name: &str, base: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let Some(rest) = name.strip_suffix(&base.to_ascii_lowercase()) else {
        return false;
    };
    base.is_empty() || base.starts_with('.') || rest.is_empty() || rest.ends_with('.')
}

/// `network` is an address followed by its mask.
fn is_in_network(address: &[u8], network: &[u8]) -> bool {
    let (base, mask) = network.split_at(network.len() / 2);
    let mut bytes = address.iter().zip(base).zip(mask);
    address.len() == base.len() && bytes.all(|((byte, base), mask)| byte & mask == base & mask)
}

fn alternative_names<'a>(x509: &'a X509Certificate) -> &'a [GeneralName<'a>] {
    match x509.subject_alternative_name() {
        Ok(Some(extension)) => &extension.value.general_names,
        _ => &[],
    }
}

fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let v6 = <[u8; 16]>::try_from(bytes).map(IpAddr::from);
    v4.or(v6).ok().map(|address| address.to_canonical())
}

fn describe(name: &GeneralName) -> String {
    match name {
        GeneralName::DNSName(text) | GeneralName::RFC822Name(text) | GeneralName::URI(text) => {
            (*text).to_owned()
        }
        GeneralName::IPAddress(bytes) => {
            ip_address(bytes).map_or_else(|| name.to_string(), |address| address.to_string())
        }
        _ => name.to_string(),
    }
}
