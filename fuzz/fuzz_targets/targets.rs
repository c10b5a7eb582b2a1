//! Any bytes as a targets file.
#![no_main]

mod workload;

use workload::{BASE, Sent};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let read = parse(file, false);
    if let Err(cause) = &read {
        assert!(cause.starts_with("targets"), "{cause}");
    }
    assert_eq!(parse(file, true), read, "stored as a large file");
    let is_plain =
        |text: &&str| !text.starts_with('\u{feff}') && !text.trim_start().starts_with('{');
    let Some(text) = str::from_utf8(file).ok().filter(is_plain) else { return };
    let utf16 = ["\u{feff}", text].concat().encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [Vec<u8>; 3] = [
        text.replace('\n', " \r\n\t").into(),
        ["\u{feff}", text, "\n\n# end"].concat().into(),
        utf16,
    ];
    for form in forms {
        assert_eq!(parse(&form, false), read, "saved another way");
    }
    for path in text.lines().map(str::trim).filter(|line| line.starts_with('/')).take(4) {
        for request in parse(path.as_bytes(), false).unwrap_or_default() {
            assert_eq!(request.authority, "base.test:81", "a bare path left its host");
        }
    }
});

fn parse(file: &[u8], shares_prototypes: bool) -> Result<Vec<Sent>, String> {
    workload::load(&["--targets=targets", BASE], &[("targets", file)], 0, shares_prototypes)
}
