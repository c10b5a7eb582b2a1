//! Each limit of `docs/limits.md` on the command line's input, in a process whose memory is capped.

use ringfetch_tests::Server;

use crate::support::*;

#[test]
fn input_just_past_a_limit_is_refused_by_name_and_nothing_is_sent() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    temp_dir.write("headers", "a: b\n".repeat(1001));
    let sparse = std::fs::File::create(temp_dir.0.path().join("large")).unwrap();
    sparse.set_len((1 << 30) + 1).unwrap();
    temp_dir.write("name", format!("/a\nname = {}\n", "n".repeat(201)));
    temp_dir.write("weights", format!("/a\nweight = {}\n/b\n", u32::MAX));
    let stages = format!("load URL --stages {}", ["1s:1"; 101].join(","));
    let label = format!("load URL --label {}", "l".repeat(201));
    for (line, code, cause) in [
        ("load URL -c 1000001", 2, "1000000 at most"),
        ("load URL --concurrency 1000001", 2, "1000000 at most"),
        ("load URL -n 1000000000000001", 2, "--requests"),
        ("load URL -d 31536001", 2, "a year at most"),
        ("load URL -R 1000000001", 2, "between 0.001 and 1G"),
        ("load URL -R 0.0009", 2, "between 0.001 and 1G"),
        ("load URL --cores 8192", 2, "--cores"),
        ("load URL --body @large", 1, "limit of 1.0 GiB"),
        ("load URL --targets large", 1, "limit of 1.0 GiB"),
        ("load URL --data-file large", 1, "limit of 1.0 GiB"),
        ("load URL --targets name", 1, "1 to 200 characters"),
        ("load URL --targets weights", 1, "limit of 4294967295"),
        ("load URL --http2 -c 101 --streams 9901", 2, "1000000 at most"),
        ("load URL --partition 1/10001", 2, "10000 at most"),
        ("load URL --repeat 51", 2, "50 at most"),
        (&stages, 2, "100 stages"),
        (&label, 2, "1 to 200 characters"),
        ("load URL -H @headers", 1, "limit of 1000"),
        ("send URL -H @headers", 26, "limit of 1000"),
        ("send URL -d @large", 26, "limit of 1.0 GiB"),
        ("serve --listen 127.0.0.1:0 -t 1025", 1, "1 to 1024"),
    ] {
        let mut capped = temp_dir.program("prlimit");
        capped.args([&format!("--data={}", 64 << 20), BINARY]);
        let line = line.replace("URL", &server.url("/"));
        let Some(ran) = run_outside(capped.args(line.split(' '))) else { return };
        ran.fails(code, cause);
    }
    assert_eq!(server.accepted(), 0);
}
