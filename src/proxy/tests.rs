//! The settings, and what they make of URLs, lists and CAs.

use proptest::prelude::*;

use super::*;
use crate::pki::Cert;
use crate::pki::issue::Authority;
use crate::testing::{assert_has, seeded};

fn settings(url: &str, no_proxy: &str, ca: &[Cert], key: Option<&str>) -> Settings {
    Settings::new(
        ProxyUrl::parse(url, Traffic::Http).ok(),
        None,
        NoProxy::default().with(no_proxy),
        ca,
        key.map(Key::new).as_ref(),
    )
    .unwrap()
}

fn data(settings: &Settings, part: Part) -> serde_json::Value {
    serde_json::json!(settings.content(part).data)
}

#[test]
fn no_proxy_is_written_as_most_clients_read_it() {
    for (given, written) in [
        ("a.example, b.example", "a.example,b.example"),
        ("a.example;b.example", "a.example,b.example"),
        ("*.a.example|b.example", ".a.example,b.example"),
        ("localhost,", "localhost"),
        ("*.corp.example", ".corp.example"),
        ("B.example\na.example,b.example", "a.example,b.example"),
        ("localhost,*", "*"),
    ] {
        assert_eq!(NoProxy::default().with(given).to_string(), written);
    }
}

#[test]
fn a_private_address_and_an_ipv6_range_get_a_warning() {
    let risky = settings("http://100.64.0.1:3128", "fd00::/64", &[], None);
    assert_has(
        &risky.warnings().join("\n"),
        &[
            "blocks egress to 100.64.0.1",
            "networkPolicy.customPolicies",
            "fd00::/64",
            "httpx",
        ],
    );
    assert_eq!(data(&risky, Part::Variables)["no_proxy"], "fd00::/64");
    assert!(
        settings("http://192.0.2.1", "::1", &[], None)
            .warnings()
            .is_empty()
    );
}

#[test]
fn an_entry_that_matches_nothing_gets_a_warning_without_its_password() {
    let list = "10.*,http://me:hunter2@a.example,b.example:80,10.0.0.0/8";
    let warnings = settings("http://p", list, &[], None).warnings();
    assert_eq!(warnings.len(), 2);
    assert_has(&warnings.concat(), &[r#""10.*""#, r#""a.example""#]);
    assert!(!warnings.concat().contains("hunter2"));
}

#[test]
fn both_cases_are_set_and_a_url_with_credentials_goes_into_the_secret_unchanged() {
    let plain = settings("http://p:3128", "a", &[], None);
    let both = serde_json::json!({"HTTP_PROXY": "http://p:3128", "http_proxy": "http://p:3128", "NO_PROXY": "a", "no_proxy": "a"});
    assert_eq!(
        (
            data(&plain, Part::Variables),
            data(&plain, Part::Credentials)
        ),
        (both, serde_json::json!({}))
    );
    let url = "http://me:a$$b$(X)@p:3128";
    let secret = settings(url, "a", &[], None);
    assert_eq!(
        data(&secret, Part::Credentials),
        serde_json::json!({"HTTP_PROXY": url, "http_proxy": url})
    );
    assert_eq!(
        data(&secret, Part::Variables),
        serde_json::json!({"NO_PROXY": "a", "no_proxy": "a"})
    );
}

#[test]
fn a_slash_in_a_password_is_refused_without_showing_it() {
    // The second would otherwise parse, as the host `me` and the port 12.
    for url in ["http://me:hun/ter2@p", "http://me:12/ter2@p"] {
        let error = ProxyUrl::parse(url, Traffic::Http).unwrap_err();
        assert!(error.contains("%2F") && !error.contains("ter2"));
    }
}

#[test]
fn a_private_ca_is_merged_with_the_public_roots() {
    let ca = Authority::new(jiff::Timestamp::now(), std::time::Duration::from_secs(60))
        .unwrap()
        .cert;
    let public = Cert::from_der(webpki_root_certs::TLS_SERVER_ROOT_CERTS[0].clone()).unwrap();
    let merged = settings("http://p", "", &[ca.clone(), public], None);
    let bundle = Cert::parse_all(
        data(&merged, Part::Trust)["ca-bundle.crt"]
            .as_str()
            .unwrap()
            .as_bytes(),
    )
    .unwrap();
    assert!(
        bundle.contains(&ca) && bundle.len() == webpki_root_certs::TLS_SERVER_ROOT_CERTS.len() + 1
    );
    let variables = data(&merged, Part::Variables);
    assert_eq!(
        variables
            .as_object()
            .unwrap()
            .values()
            .filter(|value| *value == "/etc/nvca-proxy/ca-bundle.crt")
            .count(),
        7
    );
}

#[test]
fn the_fingerprint_shows_a_new_password_only_to_who_has_the_key() {
    let of = |password: &str, key| {
        settings(&format!("http://me:{password}@p"), "", &[], key).fingerprint
    };
    assert_eq!(of("one", None), of("two", None));
    assert_ne!(of("one", Some("key")), of("two", Some("key")));
    assert_ne!(of("one", Some("key")), of("one", Some("guess")));
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn any_list_is_repaired_once_and_any_password_stays_hidden(text in "([aB*., @:/\t\n%]|\\$\\(X\\)){0,12}") {
        crate::fuzz::no_proxy(&text);
    }
}
