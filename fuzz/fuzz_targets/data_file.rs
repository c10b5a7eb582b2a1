//! Any bytes as a data file, and any text as one of its values.
#![no_main]

mod workload;

use percent_encoding::percent_decode_str;

const TARGETS: &[u8] = b"/before/{{v}}/after?q={{v}}\n> [\"{{v}}\"]";

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let read = read_values(file);
    if let Err(cause) = &read {
        assert!(cause.contains("data"), "{cause}");
    }
    let Ok(text) = str::from_utf8(file) else { return };
    if !text.contains(['\r', '"']) {
        let saved = ["\u{feff}", &text.replace('\n', "\r\n"), "\r\n\r\n"].concat();
        assert_eq!(read_values(saved.as_bytes()), read, "saved another way");
    }
    for delimiter in [',', ';', '\t'] {
        let saved = format!("V{delimiter}id\r\n\"{}\"{delimiter}1", text.replace('"', "\"\""));
        assert_eq!(read_values(saved.as_bytes()).unwrap()[0], text, "a quoted value changed");
    }
});

/// The column `v` of the first rows, which each position of a request must decode to.
fn read_values(file: &[u8]) -> Result<Vec<String>, String> {
    let arguments = ["--targets=targets", "--data-file=data", workload::BASE];
    let requests = workload::load(&arguments, &[("targets", TARGETS), ("data", file)], 4, false)?;
    let decode_value = |request: &workload::Sent| {
        let [value]: [String; 1] = serde_json::from_slice(&request.body).unwrap();
        let parts = request.target.split(['/', '?', '&', '=']);
        let parts: Vec<_> =
            parts.map(|part| percent_decode_str(part).decode_utf8().unwrap()).collect();
        assert_eq!(parts, ["", "before", &value, "after", "q", &value]);
        value
    };
    Ok(requests.iter().map(decode_value).collect())
}
