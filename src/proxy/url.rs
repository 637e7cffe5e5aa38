//! A proxy's URL. It may hold a password, so it prints without one and no error quotes it.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use url::Url;
use zeroize::Zeroizing;

#[derive(Clone, PartialEq)]
pub struct ProxyUrl {
    /// As it was written: clients get exactly this.
    text: Zeroizing<String>,
    host: String,
}

/// The traffic that a proxy is for.
#[derive(Clone, Copy)]
pub enum Traffic {
    Http,
    Https,
}

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

impl ProxyUrl {
    pub fn parse(text: &str, traffic: Traffic) -> Result<Self, &'static str> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        match (&*scheme.to_ascii_lowercase(), traffic) {
            ("http", _) | ("https", Traffic::Https) => {}
            (_, Traffic::Http) => return Err("must start with http://"),
            (_, Traffic::Https) => return Err("must start with http:// or https://"),
        }
        let credentials = rest
            .rsplit_once('@')
            .map_or("", |(credentials, _)| credentials);
        if credentials.contains(['/', '?', '#', '\\']) {
            return Err(
                r"has one of / ? # \ in its user or password; write them as %2F, %3F, %23 and %5C",
            );
        }
        if text.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err("has a space or a control character; write a space in a password as %20");
        }
        match Url::parse(text)
            .as_ref()
            .map(|url| (url.host_str(), url.port()))
        {
            Err(url::ParseError::InvalidPort) | Ok((_, Some(0))) => {
                Err("must have a port from 1 to 65535")
            }
            Ok((Some(host), _)) if !rest.starts_with('/') => Ok(Self {
                text: text.to_owned().into(),
                host: host.into(),
            }),
            _ => Err("must be a URL such as http://proxy.example.com:3128"),
        }
    }

    /// The same URL with these credentials in place of any that it had.
    pub fn with_credentials(&self, user: &[u8], password: &[u8]) -> Self {
        let (scheme, _, address) = self.parts();
        let user = percent_encode(user, RESERVED);
        let password = percent_encode(password, RESERVED);
        Self {
            text: format!("{scheme}://{user}:{password}@{address}").into(),
            host: self.host.clone(),
        }
    }

    pub fn has_credentials(&self) -> bool {
        self.parts().1
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// The whole URL, for a Secret.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// The scheme, whether there are credentials, and what follows them.
    fn parts(&self) -> (&str, bool, &str) {
        let (scheme, rest) = self.text.split_once("://").unwrap_or_default();
        rest.rsplit_once('@')
            .map_or((scheme, false, rest), |(_, address)| {
                (scheme, true, address)
            })
    }
}

impl fmt::Display for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (scheme, has_credentials, address) = self.parts();
        write!(
            f,
            "{scheme}://{}{address}",
            if has_credentials { "***@" } else { "" }
        )
    }
}

impl fmt::Debug for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
