#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| nvca_webhook::fuzz::no_proxy(input));
