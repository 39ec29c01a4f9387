#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| darter_fuzz::targets::cluster(input));
