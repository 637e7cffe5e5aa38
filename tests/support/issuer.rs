//! A stand-in for cert-manager's controller and its cainjector, as their manual describes them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::Background;
use super::cluster::{Api, path};
use super::objects::{CONFIGURATIONS, NAME, condition, decode, encode, list, object, tls_secret};
use super::pki::{Ca, Pair, leaf_params};

pub const CERTIFICATE: &str = "nvca-webhook/nvca-webhook-cert";

pub enum Signer {
    Ca(Ca),
    /// Like ACME, it gives no `ca.crt`.
    Anonymous(Ca),
    /// Each certificate is its own `ca.crt`.
    SelfSigned,
}

pub struct StandInIssuer {
    /// The signer, and whether a renewal is due.
    state: Arc<Mutex<(Signer, bool)>>,
    _controller: Background,
}

impl StandInIssuer {
    pub fn start(api: &Api, signer: Signer) -> Self {
        let state = Arc::new(Mutex::new((signer, false)));
        let api = api.clone();
        let shared = state.clone();
        // A step that loses a race is made good by the next.
        let controller = Background::every(Duration::from_millis(150), move || {
            _ = issue(&api, &mut shared.lock().unwrap()).and_then(|()| inject(&api))
        });
        Self {
            state,
            _controller: controller,
        }
    }

    pub fn renew(&self) {
        self.state.lock().unwrap().1 = true;
    }

    /// As when the CA is renewed: cert-manager leaves the certificates that it has issued alone.
    pub fn sign_next_with(&self, signer: Signer) {
        self.state.lock().unwrap().0 = signer;
    }

    pub fn switch_to(&self, signer: Signer) {
        *self.state.lock().unwrap() = (signer, true);
    }
}

pub fn cluster_issuer() -> Value {
    object(
        "ClusterIssuer",
        "compute-plane-ca-issuer",
        json!({"spec": {"ca": {"secretName": "compute-plane-ca"}}}),
    )
}

fn issue(api: &Api, (signer, renew): &mut (Signer, bool)) -> Result<(), String> {
    let certificate = api.get("Certificate", CERTIFICATE)?;
    let spec = &certificate["spec"];
    let set_ready = |status: &str, reason: &str, message: &str| {
        let conditions =
            json!([{"type": "Ready", "status": status, "reason": reason, "message": message}]);
        if certificate["status"]["conditions"] == conditions {
            Ok(())
        } else {
            api.patch_status(
                "Certificate",
                CERTIFICATE,
                json!({"conditions": conditions}),
            )
            .map(drop)
        }
    };
    if api
        .get("ClusterIssuer", spec["issuerRef"]["name"].as_str().unwrap())
        .is_err()
    {
        return set_ready(
            "False",
            "DoesNotExist",
            "Issuing certificate as Secret does not exist",
        );
    }
    let place = format!("{NAME}/{}", spec["secretName"].as_str().unwrap());
    let is_asked = condition(&certificate, "Issuing")["status"] == "True";
    if *renew || is_asked || api.get("Secret", &place).is_err() {
        let names: Vec<_> = list(&spec["dnsNames"])
            .iter()
            .map(|name| name.as_str().unwrap())
            .collect();
        let (pair, ca) = match signer {
            Signer::Ca(ca) => (ca.issue(&names), Some(ca.pem())),
            Signer::Anonymous(ca) => (ca.issue(&names), None),
            Signer::SelfSigned => {
                let key = rcgen::KeyPair::generate().unwrap();
                let cert = leaf_params(&names).self_signed(&key).unwrap().pem();
                (
                    Pair {
                        cert: cert.clone(),
                        key: key.serialize_pem(),
                    },
                    Some(cert),
                )
            }
        };
        api.call(
            Method::PATCH,
            &(path("Secret", &place) + "?fieldManager=issuer&force=true"),
            Some(&tls_secret(&place, &pair, ca.as_deref())),
        )?;
        *renew = false;
    }
    set_ready(
        "True",
        "Ready",
        "Certificate is up to date and has not expired",
    )
}

/// It only ever adds.
fn inject(api: &Api) -> Result<(), String> {
    for kind in CONFIGURATIONS {
        let stored = api.get(kind, NAME)?;
        let Some(source) =
            stored["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].as_str()
        else {
            continue;
        };
        let ca = decode(&api.get("Secret", source)?["data"]["ca.crt"]);
        let mut wanted = stored.clone();
        for entry in wanted["webhooks"].as_array_mut().unwrap() {
            let bundle = decode(&entry["clientConfig"]["caBundle"]);
            if !bundle.contains(&ca) {
                entry["clientConfig"]["caBundle"] = encode(bundle + &ca).into();
            }
        }
        if wanted != stored {
            api.call(Method::PUT, &path(kind, NAME), Some(&wanted))?;
        }
    }
    Ok(())
}
