//! PEM text: read kindly from people, read strictly from a `caBundle`, and written plainly.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

use super::Cert;
use crate::text::clip;

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// A certificate that would otherwise be left out. They are counted from 1.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PemError {
    #[error("certificate {0} is damaged or cut short")]
    Damaged(usize),
    #[error("certificate {0} is a {1}; convert it with `openssl x509`")]
    OtherFormat(usize, String),
}

/// Goes by the markers alone, so files that were joined without a line break lose nothing.
/// Blocks of other kinds, such as a key in the same file, are passed over.
pub(super) fn read_all(bytes: &[u8]) -> Result<Vec<Cert>, PemError> {
    let text = tidy(bytes);
    let mut certs = Vec::new();
    let mut blocks = text.split("-----BEGIN ");
    if blocks.next().is_some_and(|before| before.contains(END)) {
        return Err(PemError::Damaged(1));
    }
    for block in blocks {
        let number = certs.len() + 1;
        let (label, rest) = block.split_once("-----").ok_or(PemError::Damaged(number))?;
        match label {
            "CERTIFICATE" => {}
            "TRUSTED CERTIFICATE" | "X509 CERTIFICATE" | "PKCS7" => {
                return Err(PemError::OtherFormat(number, clip(label, 30)));
            }
            _ => continue,
        }
        let (body, after) = rest.split_once(END).ok_or(PemError::Damaged(number))?;
        certs.push(decode(body).ok_or(PemError::Damaged(number))?);
        if after.contains(END) {
            return Err(PemError::Damaged(number + 1));
        }
    }
    Ok(certs)
}

/// Go wants each marker on a line of its own, and skips every block that is not so.
pub(super) fn read_as_go(bytes: &[u8]) -> Vec<Cert> {
    let mut certs = Vec::new();
    let mut body: Option<String> = None;
    for line in String::from_utf8_lossy(bytes).lines() {
        match (line.trim_end(), &mut body) {
            (BEGIN, _) => body = Some(String::new()),
            (END, _) => certs.extend(body.take().and_then(|body| decode(&body))),
            (line, Some(body)) => body.push_str(line),
            (_, None) => {}
        }
    }
    certs
}

fn decode(body: &str) -> Option<Cert> {
    let base64: String = body.split_ascii_whitespace().collect();
    Cert::from_der(STANDARD.decode(base64).ok()?.into())
}

/// PEM as editors leave it (a byte order mark, UTF-16, indentation, comments), made plain.
pub(super) fn tidy(bytes: &[u8]) -> Zeroizing<String> {
    let (decoded, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = Zeroizing::new(decoded.into_owned());
    let mut plain = Zeroizing::new(String::with_capacity(text.len() + 1));
    for line in text.split(['\r', '\n']) {
        // Files that were joined have a mark at the start of each part.
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() && !line.starts_with('#') {
            plain.push_str(line);
            plain.push('\n');
        }
    }
    plain
}

pub fn to_pem<'a>(certs: impl IntoIterator<Item = &'a Cert>) -> String {
    certs.into_iter().map(|cert| pem_block(&cert.der)).collect()
}

pub fn pem_block(certificate: &[u8]) -> String {
    let lines: String = certificate
        .chunks(48)
        .map(|line| STANDARD.encode(line) + "\n")
        .collect();
    format!("{BEGIN}\n{lines}{END}\n")
}
