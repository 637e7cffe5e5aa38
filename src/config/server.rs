//! Listeners, limits, logs and traces.

use std::time::Duration;

use tracing::Level;

use super::reader::{Reader, Result};
use crate::address::Address;
use crate::policy::settings::LOG_LEVELS;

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

#[derive(Debug)]
pub struct Telemetry {
    pub log_level: Level,
    pub json_logs: bool,
    pub otlp_endpoint: Option<String>,
}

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
                .unwrap_or(32)
                << 20,
        })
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
