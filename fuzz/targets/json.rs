#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| nvca_webhook::fuzz::json(input));
