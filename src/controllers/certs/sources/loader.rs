//! Checks what files or a Secret hold, and keeps the last pair that was good.

use jiff::Timestamp;
use zeroize::Zeroizing;

use super::SourceState;
use crate::pki::rotation::Offer;
use crate::pki::{Cert, Identity, check_presented};
use crate::telemetry::METRICS;

pub const CA_FILE: &str = "ca.crt";

#[derive(Clone, PartialEq)]
pub struct Material {
    /// Where it is from, for messages.
    pub origin: String,
    pub chain: Vec<u8>,
    pub key: Zeroizing<Vec<u8>>,
    pub ca: Vec<u8>,
}

/// The material, or why there is none.
pub type Reading = Result<Material, String>;

#[derive(Default)]
pub struct Loader {
    last: Option<Reading>,
    state: SourceState,
}

impl Loader {
    /// Does nothing if the reading is the same as the last.
    pub fn load(&mut self, reading: &Reading, now: Timestamp) {
        if self.last.as_ref() == Some(reading) {
            return;
        }
        self.last = Some(reading.clone());
        METRICS.certificate_reads.inc();
        let checked = match reading {
            Ok(material) => material
                .check(now)
                .map_err(|fault| format!("{}: {fault}", material.origin)),
            Err(cause) => Err(cause.clone()),
        };
        match checked {
            Ok(offer) => {
                self.state.offer = offer;
                self.state.failure = None;
            }
            Err(cause) => {
                METRICS.certificate_read_errors.inc();
                self.state.failure = Some(cause);
            }
        }
    }

    pub fn state(&self) -> SourceState {
        self.state.clone()
    }
}

impl Material {
    /// The faults that no bundle and no waiting can mend. Rotation judges the rest.
    fn check(&self, now: Timestamp) -> Result<Offer, String> {
        let identity =
            Identity::from_pem(&self.chain, &self.key).map_err(|error| error.to_string())?;
        let end = identity.leaf.not_after;
        if now > end {
            return Err(format!("the certificate expired at {end}"));
        }
        check_presented(&identity.chain())
            .map_err(|rejection| format!("API servers refuse the chain: {rejection}"))?;
        let cas = Cert::parse_pem(&self.ca).map_err(|error| format!("in {CA_FILE}, {error}"))?;
        if cas.is_empty() && !self.ca.trim_ascii().is_empty() {
            return Err(format!("{CA_FILE} is damaged or not PEM"));
        }
        Ok(Offer {
            chains: vec![identity],
            cas,
        })
    }
}
