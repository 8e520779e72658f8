#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pgshoal_fuzz::sql::run(input));
