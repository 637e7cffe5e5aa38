//! Whether each image is a reference: `[HOST[:PORT]/]PATH[:TAG][@DIGEST]`.

use serde_json::Value;

use super::pod_spec::PodSpec;
use crate::finding::{Finding, Id};
use crate::simulate::fields::{group_and_kind, text};
use crate::text::clip;

/// With such a Secret in the chart the agent does not look at its images.
pub fn is_own_pull_secret(object: &Value) -> bool {
    group_and_kind(object) == ("", "Secret")
        && object["type"] == "kubernetes.io/dockerconfigjson"
        && text(&object["metadata"]["name"]).starts_with("workload-")
}

/// A blank image is left to the rules that demand one.
pub fn check(object: &Value) -> Vec<Finding> {
    let Some(spec) = PodSpec::of(object) else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    for container in spec.containers() {
        let image = text(&container.fields["image"]);
        if let Some(fault) = fault(image).filter(|_| !image.trim().is_empty()) {
            let message = format!("{:?} is not an image reference: {fault}", clip(image, 200));
            let error = Id::ImageReference.finding(message);
            findings.push(error.at(spec.path_of(&container) + ".image"));
        }
    }
    findings
}

pub fn fault(image: &str) -> Option<&'static str> {
    let mut name = image;
    if let Some((before, digest)) = name.split_once('@') {
        if !is_digest(digest) {
            return Some("a digest is sha256: and 64 lower-case hex digits");
        }
        name = before;
    }
    if let Some((before, tag)) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
        if !is_tag(tag) {
            return Some("a tag is 1 to 128 letters, digits, _, . and -");
        }
        name = before;
    }
    let path = match name.split_once('/') {
        Some((host, path)) if is_host(host) => path,
        _ => name,
    };
    let is_path = path.len() <= 255 && path.split('/').all(is_path_part);
    (!is_path).then_some("a path has lower-case letters and digits, with /, ., _ or - between them")
}

fn is_digest(digest: &str) -> bool {
    let (algorithm, hex) = digest.split_once(':').unwrap_or_default();
    matches!(
        (algorithm, hex.len()),
        ("sha256", 64) | ("sha384", 96) | ("sha512", 128)
    ) && hex
        .bytes()
        .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_tag(tag: &str) -> bool {
    (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// A first part is a host only if it could not be a user of Docker Hub.
fn is_host(host: &str) -> bool {
    let is_port = |port: &str| !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit());
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| is_port(port))
        .map_or(host, |(name, _)| name);
    let address = name
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let is_valid = match address {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => crate::text::is_dns_name(&name.to_ascii_lowercase()),
    };
    is_valid && host.contains(['.', ':'])
}

fn is_path_part(part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.chars().all(|c| c == '-');
    part.starts_with(is_plain) && part.ends_with(is_plain) && part.split(is_plain).all(is_separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_parse() {
        let digest = format!("nvcr.io/a/b:1@sha256:{}", "0f".repeat(32));
        for image in [
            "busybox",
            "a/b__c--d.e:V1_x",
            "localhost:5000/a",
            "[::1]:5000/a",
            "Reg.example/a",
            &digest,
        ] {
            assert_eq!(fault(image), None, "{image}");
        }
    }

    #[test]
    fn what_an_unset_value_leaves_does_not() {
        for image in [
            "app:",
            ":1",
            "/app:1",
            "a//b",
            "nvcr.io/",
            "App:1",
            "Org/app",
            "app :1",
            "app:1+2",
            "a..b",
            "app:<no value>",
            "https://nvcr.io/app",
            "app@sha256:0f",
            "a:1:2",
        ] {
            assert!(fault(image).is_some(), "{image}");
        }
    }
}
