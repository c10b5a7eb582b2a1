//! Any bytes as a targets file with placeholders, whose values try to leave their positions.
#![no_main]

mod workload;

const DATA: &str = "text,line,number\n\"a/../b?c#d \"\"é\\'\r\n{{seq}}\",a; b=c,1\n..,,[]\n";

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let files = [("targets", file), ("data", DATA.as_bytes())];
    for flag in ["--template", "--data-file=data"] {
        let arguments = ["--targets=targets", flag, workload::BASE];
        let [read, shared] =
            [false, true].map(|is_shared| workload::load(&arguments, &files, 3, is_shared));
        // A target with two mistakes may report either one first.
        assert_eq!(shared.as_ref().ok(), read.as_ref().ok(), "stored as a large file");
        if let Err(cause) = read {
            assert!(
                cause.starts_with("targets") || cause.starts_with("no request uses"),
                "{cause}"
            );
        }
    }
});
