//! Any bytes as a HAR file.
#![no_main]

mod workload;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if !file.starts_with(b"{") {
        return;
    }
    let arguments = ["--targets=archive", workload::BASE];
    let [read, shared] = [false, true]
        .map(|is_shared| workload::load(&arguments, &[("archive", file)], 0, is_shared));
    assert_eq!(shared, read, "stored as a large file");
    match read {
        Ok(requests) => requests.iter().for_each(|request| {
            assert_eq!(request.authority, "base.test:81", "a request left the command line's host");
            for name in ["host", "connection", "content-length", "transfer-encoding"] {
                assert!(!request.headers.contains_key(name), "{name} was replayed");
            }
        }),
        Err(cause) => assert!(cause.starts_with("archive"), "{cause}"),
    }
});
