//! Listeners, limits, logs and traces.

use std::fmt;
use std::time::Duration;

use tracing::Level;

use super::reader::{Reader, Result};

#[derive(Clone, Debug)]
pub struct Server {
    pub address: Address,
    /// A plain HTTP port for probes and metrics alone.
    pub probe_address: Option<Address>,
    /// How long to keep serving, unready, after SIGTERM.
    pub shutdown_delay: Duration,
    pub handshake_timeout: Duration,
    pub body_timeout: Duration,
    pub max_connection_age: Duration,
    pub max_connections: usize,
    pub max_buffered_bytes: usize,
}

/// A listen address as Go writes it. An empty host means every interface.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Debug)]
pub struct Telemetry {
    pub log_level: Level,
    pub json_logs: bool,
    pub otlp_endpoint: Option<String>,
}

pub const LOG_LEVELS: [(&str, Level); 8] = [
    ("trace", Level::TRACE),
    ("debug", Level::DEBUG),
    ("info", Level::INFO),
    ("warn", Level::WARN),
    ("warning", Level::WARN),
    ("error", Level::ERROR),
    ("fatal", Level::ERROR),
    ("panic", Level::ERROR),
];

impl Server {
    pub(super) fn read(reader: &Reader) -> Result<Self> {
        let address = |key| {
            reader.parsed(
                key,
                "an address such as :8443 or 127.0.0.1:8443",
                Address::parse,
            )
        };
        let time = |key, default| {
            Ok(reader
                .duration(key, Duration::from_millis(100))?
                .unwrap_or(Duration::from_secs(default)))
        };
        Ok(Self {
            address: address("webhook.svcAddress")?.unwrap_or(Address {
                host: "127.0.0.1".into(),
                port: 8443,
            }),
            probe_address: address("server.probeAddress")?,
            shutdown_delay: reader
                .duration("server.shutdownDelay", Duration::ZERO)?
                .unwrap_or(Duration::from_secs(5)),
            handshake_timeout: time("server.handshakeTimeout", 10)?,
            body_timeout: time("server.bodyTimeout", 10)?,
            max_connection_age: time("server.maxConnectionAge", 300)?,
            max_connections: reader
                .number("server.maxConnections", 1..=1_000_000)?
                .unwrap_or(2048),
            max_buffered_bytes: reader
                .number("server.maxBufferedMebibytes", 16..=2048)?
                .unwrap_or(48)
                << 20,
        })
    }
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = match host.strip_prefix('[') {
            Some(bracketed) => bracketed.strip_suffix(']')?,
            None if host.contains([':', '/', ' ']) => return None,
            None => host,
        };
        Some(Self {
            host: host.into(),
            port: port.parse().ok()?,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

impl Telemetry {
    pub(super) fn read(reader: &Reader) -> Result<Self> {
        let otlp_endpoint = reader.string("telemetry.otlpEndpoint")?;
        let is_plain_url = |text: &String| {
            url::Url::parse(text).is_ok_and(|url| {
                matches!(url.scheme(), "http" | "https") && url.password().is_none()
            })
        };
        if !otlp_endpoint.iter().all(is_plain_url) {
            let problem = "must be a URL such as http://collector:4318; put credentials in OTEL_EXPORTER_OTLP_HEADERS";
            return Err(reader.error("telemetry.otlpEndpoint", problem));
        }
        Ok(Self {
            log_level: reader
                .choice("agent.logLevel", &LOG_LEVELS)?
                .unwrap_or(Level::INFO),
            json_logs: reader
                .choice("telemetry.logFormat", &[("json", true), ("text", false)])?
                .unwrap_or(true),
            otlp_endpoint,
        })
    }
}
