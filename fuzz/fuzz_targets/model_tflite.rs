#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| demitasse_fuzz::models::exercise(bytes));
