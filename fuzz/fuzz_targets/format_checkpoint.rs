#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = std::env::temp_dir().join(format!("demitasse-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    demitasse_fuzz::formats::checkpoint(bytes, &folder);
    std::fs::remove_dir_all(&folder).unwrap();
});
