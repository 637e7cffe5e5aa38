//! `/validate-proxy`: refuses a spec that OpenShift would store and then fail on.

use std::net::IpAddr;

use super::{Context, Result};
use crate::admission::Denial;
use crate::object::Object;
use crate::proxy::{NoProxy, ProxyUrl, Traffic};
use crate::text::is_dns_name;

pub fn validate<'a>(context: &Context<'a>, proxy: &Object<'a>) -> Result {
    let spec = proxy.0.get("spec")?;
    let (http, https, no_proxy) = (
        spec.text("httpProxy")?,
        spec.text("httpsProxy")?,
        spec.text("noProxy")?,
    );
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
        if !url.is_empty() {
            faults.extend(
                ProxyUrl::parse(&url, traffic)
                    .err()
                    .map(|problem| format!("spec.{field} {problem}")),
            );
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
    for (position, endpoint) in spec
        .get("readinessEndpoints")?
        .items()?
        .enumerate()
        .take(1000)
    {
        if ProxyUrl::parse(
            &endpoint.string()?.unwrap_or_default().replace('@', ""),
            Traffic::Https,
        )
        .is_err()
        {
            faults.push(format!(
                "spec.readinessEndpoints[{position}] must be an http:// or https:// URL"
            ));
        }
    }
    if let Some(range) = NoProxy::default().with(&no_proxy).ipv6_ranges().next() {
        context.warn(format!(
            "spec.noProxy has the IPv6 range {range}, which crashes Python's httpx"
        ));
    }
    if faults.is_empty() {
        Ok(())
    } else {
        Err(Denial::forbidden(faults.join("; ")))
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
        _ if entry.starts_with('*') => "has a *; write .example.com for *.example.com, or * alone",
        _ if is_dns_name(&name.to_ascii_lowercase()) => "must be in lower case",
        _ => "must be an IP address, a CIDR or a DNS name, with no scheme or port",
    })
}
