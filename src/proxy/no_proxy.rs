//! The NO_PROXY list, in the form that most clients accept.

use std::collections::BTreeSet;
use std::fmt;

/// Sorted, trimmed and in lower case, with no empty or repeated entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NoProxy(BTreeSet<String>);

impl NoProxy {
    /// Adds the entries of a list that commas or white space separate.
    pub fn add(&mut self, list: &str) {
        let entries = list.split(|c: char| c == ',' || c.is_whitespace() || c.is_control());
        self.0
            .extend(entries.filter(|entry| !entry.is_empty()).map(|entry| {
                let entry = if entry.trim_start_matches('*').starts_with('.') {
                    entry.trim_start_matches('*')
                } else {
                    entry
                };
                // The kubelet expands $(NAME), whose case matters.
                if entry.contains("$(") {
                    entry.to_owned()
                } else {
                    entry.to_ascii_lowercase()
                }
            }));
    }

    pub fn with(mut self, list: &str) -> Self {
        self.add(list);
        self
    }

    pub fn ipv6_ranges(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .map(String::as_str)
            .filter(|entry| entry.parse::<ipnet::Ipv6Net>().is_ok())
    }
}

impl fmt::Display for NoProxy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // Clients take a star for "everything" only when it stands alone.
        if self.0.contains("*") {
            return f.write_str("*");
        }
        f.write_str(
            &self
                .0
                .iter()
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join(","),
        )
    }
}
