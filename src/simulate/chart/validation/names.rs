//! The forms that Kubernetes demands of names, paths and addresses.

use crate::text::is_dns_label;

#[derive(Clone, Copy)]
pub enum Name {
    /// Of most kinds.
    Subdomain {
        longest: usize,
    },
    /// Of containers, volumes and a Service's ports.
    Label {
        longest: usize,
    },
    /// It may end in a dash.
    StartOfSubdomain,
    /// It may end in a dot.
    Host,
    /// It may also have underscores.
    SearchDomain,
    /// Of Roles, and the least that any kind demands.
    PathSegment,
    /// Of a container's port.
    Port,
    /// Of a label or an annotation.
    Key,
    LabelValue,
    /// In a ConfigMap or a Secret.
    DataKey,
    Variable,
    Header,
    Sysctl,
    Address,
    Network,
    AbsolutePath,
    PathWithoutParent,
    RelativePath,
    /// The kubelet keeps names that begin with two dots for itself.
    FileInVolume,
}

impl Name {
    pub const SUBDOMAIN: Self = Self::Subdomain { longest: 253 };
    pub const LABEL: Self = Self::Label { longest: 63 };

    pub fn of_kind(group_and_kind: (&str, &str)) -> Self {
        match group_and_kind {
            ("", "Service") => Self::LABEL,
            // Their controllers put the name in a label, two of them with 11 characters more.
            ("apps", "StatefulSet") => Self::Label { longest: 52 },
            ("batch", "CronJob") => Self::Subdomain { longest: 52 },
            ("batch", "Job") => Self::Subdomain { longest: 63 },
            ("rbac.authorization.k8s.io" | "policy", _) => Self::PathSegment,
            _ => Self::SUBDOMAIN,
        }
    }

    pub fn accepts(self, name: &str) -> bool {
        let is_made_of = |others: &str| {
            name.chars()
                .all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        match self {
            Self::Subdomain { longest } => {
                name.len() <= longest && name.split('.').all(is_subdomain_part)
            }
            Self::Label { longest } => name.len() <= longest && is_dns_label(name),
            Self::StartOfSubdomain => {
                Self::SUBDOMAIN.accepts(name.strip_suffix('-').unwrap_or(name))
            }
            Self::Host => Self::SUBDOMAIN.accepts(name.strip_suffix('.').unwrap_or(name)),
            Self::SearchDomain => name == "." || Self::Host.accepts(&name.replace('_', "a")),
            Self::Header => is_made_of("-"),
            Self::Sysctl => {
                let is_part =
                    |part: &str| !part.is_empty() && part.trim_matches(['-', '_']) == part;
                is_made_of("-_./")
                    && !name.contains(char::is_uppercase)
                    && name.split(['.', '/']).all(is_part)
            }
            Self::Address => name.parse::<std::net::IpAddr>().is_ok(),
            Self::Network => name.trim().parse::<ipnet::IpNet>().is_ok(),
            Self::AbsolutePath => name.starts_with('/'),
            Self::PathWithoutParent => name.split('/').all(|step| step != ".."),
            Self::RelativePath => !name.starts_with('/') && Self::PathWithoutParent.accepts(name),
            Self::FileInVolume => !name.starts_with("..") && Self::RelativePath.accepts(name),
            Self::PathSegment => !name.contains(['/', '%']) && !matches!(name, "." | ".."),
            Self::Port => {
                Self::Label { longest: 15 }.accepts(name)
                    && name.contains(char::is_alphabetic)
                    && !name.contains("--")
            }
            Self::Key => {
                let (prefix, rest) = name.split_once('/').unwrap_or(("none", name));
                Self::SUBDOMAIN.accepts(prefix)
                    && !rest.is_empty()
                    && Self::LabelValue.accepts(rest)
            }
            Self::LabelValue => {
                name.len() <= 63 && is_made_of("-_.") && name.trim_matches(['-', '_', '.']) == name
            }
            Self::DataKey => {
                (1..=253).contains(&name.len())
                    && is_made_of("-_.")
                    && name != "."
                    && !name.starts_with("..")
            }
            Self::Variable => {
                !name.is_empty() && name.chars().all(|c| matches!(c, ' '..='~') && c != '=')
            }
        }
    }

    pub fn advice(self) -> String {
        const ENDS: &str = "with a letter or digit at both ends";
        match self {
            Self::Subdomain { longest } => {
                format!("use up to {longest} lower-case letters, digits, - and ., {ENDS}")
            }
            Self::Label { longest } => {
                format!("use up to {longest} lower-case letters, digits and -, {ENDS}")
            }
            Self::StartOfSubdomain | Self::Host | Self::SearchDomain => Self::SUBDOMAIN.advice(),
            Self::Header => "use letters, digits and -".into(),
            Self::Sysctl => "use a name such as net.core.somaxconn".into(),
            Self::Address => "use an IP address, such as 192.0.2.1".into(),
            Self::Network => "use a range of addresses, such as 192.0.2.0/24".into(),
            Self::AbsolutePath => "begin it with /".into(),
            Self::PathWithoutParent => "use a path without ..".into(),
            Self::RelativePath | Self::FileInVolume => "use a relative path without ..".into(),
            Self::PathSegment => "use a name without / and %".into(),
            Self::Port => {
                "use up to 15 lower-case letters, digits and -, or a number without quotes".into()
            }
            Self::Key => format!(
                "after an optional domain and /, use up to 63 letters, digits, -, _ and ., {ENDS}"
            ),
            Self::LabelValue => format!("use up to 63 letters, digits, -, _ and ., {ENDS}"),
            Self::DataKey => "use up to 253 letters, digits, -, _ and .".into(),
            Self::Variable => "use printable ASCII characters other than =".into(),
        }
    }
}

/// Unlike DNS, Kubernetes sets no limit on the length of one part.
fn is_subdomain_part(part: &str) -> bool {
    !part.is_empty()
        && part.trim_matches('-') == part
        && part
            .chars()
            .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}
