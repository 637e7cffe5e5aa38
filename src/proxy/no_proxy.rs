//! The NO_PROXY list, in the form that most clients accept.

use std::collections::BTreeSet;
use std::fmt;

/// Clients split at commas alone, but people bring lists from Windows (`;`) and Java (`|`).
pub const OTHER_SEPARATORS: [char; 2] = [';', '|'];

/// Sorted, trimmed and in lower case, with no empty or repeated entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NoProxy(BTreeSet<String>);

impl NoProxy {
    /// Adds the entries of a list that commas, white space or [`OTHER_SEPARATORS`] separate.
    pub fn with(mut self, list: &str) -> Self {
        let is_separator = |c: char| {
            c == ',' || OTHER_SEPARATORS.contains(&c) || c.is_whitespace() || c.is_control()
        };
        let entries = list.split(is_separator).filter(|entry| !entry.is_empty());
        self.0.extend(entries.map(normalize));
        self
    }

    /// Adds the suffix under which pods call the Services of their own namespace, as `redis.NAMESPACE`.
    ///
    /// A name that could be a top-level domain, such as `dev`, would take a part of the internet off the proxy.
    /// The names that NVCA gives all have a hyphen.
    pub fn in_namespace(self, namespace: &str) -> Self {
        let could_be_a_domain = namespace.bytes().all(|byte| byte.is_ascii_alphabetic())
            || namespace.starts_with("xn--");
        if could_be_a_domain {
            return self;
        }
        self.with(&format!(".{namespace}"))
    }

    pub fn ipv6_ranges(&self) -> impl Iterator<Item = &str> {
        self.entries()
            .filter(|entry| entry.parse::<ipnet::Ipv6Net>().is_ok())
    }

    /// Entries that are no name, address or range, such as a URL or `10.*`.
    pub fn unmatchable(&self) -> impl Iterator<Item = &str> {
        let is_host_character = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
        self.entries().filter(move |entry| {
            *entry != "*"
                && !entry.chars().all(is_host_character)
                && entry.parse::<ipnet::IpNet>().is_err()
        })
    }

    fn entries(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

fn normalize(entry: &str) -> String {
    let without_star = entry.trim_start_matches('*');
    let entry = if without_star.starts_with('.') {
        without_star
    } else {
        entry
    };
    // The kubelet expands $(NAME), whose case matters.
    if entry.contains("$(") {
        return entry.to_owned();
    }
    entry.to_ascii_lowercase()
}

impl fmt::Display for NoProxy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // Clients take a star for "everything" only when it stands alone.
        if self.0.contains("*") {
            return f.write_str("*");
        }
        f.write_str(&self.entries().collect::<Vec<_>>().join(","))
    }
}
