//! `/validate-proxy`: refuses a spec that OpenShift would store and then fail on.

use std::net::IpAddr;

use super::{Context, Result};
use crate::admission::Denial;
use crate::finding::Id;
use crate::object::Object;
use crate::proxy::{NoProxy, OTHER_SEPARATORS, ProxyUrl, Traffic};
use crate::text::is_dns_name;

pub fn validate<'a>(context: &Context<'a>, proxy: &Object<'a>) -> Result {
    let spec = proxy.0.get("spec")?;
    let http = spec.text("httpProxy")?;
    let https = spec.text("httpsProxy")?;
    let no_proxy = spec.text("noProxy")?;
    let mut faults = Vec::new();
    if http.is_empty() && https.is_empty() {
        if no_proxy.is_empty() {
            return Ok(());
        }
        faults
            .push("spec.httpProxy or spec.httpsProxy must be set when spec.noProxy is".to_owned());
    }
    for (field, url, traffic) in [
        ("httpProxy", http, Traffic::Http),
        ("httpsProxy", https, Traffic::Https),
    ] {
        if !url.is_empty()
            && let Err(problem) = ProxyUrl::parse(&url, traffic)
        {
            faults.push(format!("spec.{field} {problem}"));
        }
    }
    if !matches!(&*no_proxy, "" | "*") {
        // Entries go by number: one may be a URL with a password, pasted into the wrong field.
        let entries = no_proxy.split(',').enumerate();
        let bad = entries.filter_map(|(i, entry)| {
            Some(format!(
                "entry {} of spec.noProxy {}",
                i + 1,
                entry_fault(entry.trim())?
            ))
        });
        faults.extend(bad.take(20));
    }
    let endpoints = spec.get("readinessEndpoints")?;
    for (position, endpoint) in endpoints.items()?.enumerate().take(1000) {
        // An @ in its path is no sign of credentials, as it would be in a proxy's URL.
        let url = endpoint.string()?.unwrap_or_default().replace('@', "");
        if ProxyUrl::parse(&url, Traffic::Https).is_err() {
            faults.push(format!(
                "spec.readinessEndpoints[{position}] must be an http:// or https:// URL"
            ));
        }
    }
    if let Some(range) = NoProxy::default().with(&no_proxy).ipv6_ranges().next() {
        context.report(Id::ProxySpec.warning(format!(
            "spec.noProxy has the IPv6 range {range}, which crashes Python's httpx"
        )));
    }
    if faults.is_empty() {
        Ok(())
    } else {
        let findings = faults.into_iter().map(|fault| Id::ProxySpec.finding(fault));
        Err(Denial::forbidden(findings.collect()))
    }
}

fn entry_fault(entry: &str) -> Option<&'static str> {
    let name = entry.strip_prefix('.').unwrap_or(entry);
    let name = name.strip_suffix('.').unwrap_or(name);
    if is_dns_name(name) || entry.parse::<IpAddr>().is_ok() || entry.parse::<ipnet::IpNet>().is_ok()
    {
        return None;
    }
    Some(match entry {
        "" => "is empty; remove the extra comma",
        _ if entry.contains(OTHER_SEPARATORS) || entry.contains(char::is_whitespace) => {
            "has a ; or a | or a space; separate entries with commas"
        }
        _ if entry.starts_with('*') => "has a *; write .example.com for *.example.com, or * alone",
        _ if is_dns_name(&name.to_ascii_lowercase()) => "must be in lower case",
        _ => "must be an IP address, a CIDR or a DNS name, with no scheme or port",
    })
}
