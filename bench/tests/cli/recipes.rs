//! The shell commands in the documentation, run as they are written.

use std::io::{BufRead, BufReader};
use std::path::Path;

use crate::support::{BINARY, TempDir, number, run};

const BENCH_DIRECTORY: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_walkthrough_finds_the_slow_endpoint_and_the_one_with_wrong_bodies() {
    let page =
        std::fs::read_to_string(format!("{BENCH_DIRECTORY}/../docs/walkthrough.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let [serve, write_targets, load, check, gate] = blocks.collect::<Vec<_>>()[..] else {
        panic!("the walkthrough no longer has five blocks of commands");
    };
    let temp_dir = TempDir::new();
    let serve = serve.trim_start_matches("ringfetch").replace(":8080 &", ":0");
    let mut server = temp_dir.start(&serve);
    let listening = BufReader::new(server.child().stdout.take().unwrap()).lines().next();
    let url = listening.unwrap().unwrap().replace("listening on ", "");
    let run_block = |block: &str| {
        let binary_directory = Path::new(BINARY).parent().unwrap().display();
        let mut shell = temp_dir.program("sh");
        shell.env("PATH", format!("{binary_directory}:/usr/bin:/bin"));
        run(shell.args(["-c", &block.replace("http://127.0.0.1:8080/", &url)]))
    };

    run_block(write_targets).succeeds();
    let shown = run_block(load).succeeds();
    assert!(shown.contains("no errors\nSlowest:      search, "), "{shown}");

    let shown = run_block(check).succeeds();
    assert!(shown.contains("Most errors:  order, ") && shown.contains("lookup failed"), "{shown}");
    let report = temp_dir.json("shop.json");
    assert_eq!(report["by_target"].as_array().unwrap().len(), 5);
    assert_eq!(
        number(&report, "/by_target/4/requests/check_failed"),
        number(&report, "/requests/check_failed")
    );
    assert!(temp_dir.text("shop.html").contains("lookup failed"));

    run_block(gate).fails(1, "for search").fails(1, "for order");
}

#[test]
fn the_recipe_for_several_hosts_agrees_with_the_servers_access_log() {
    let mut script = TempDir::new().program(&format!("{BENCH_DIRECTORY}/several-hosts.sh"));
    let shown = run(script.current_dir(BENCH_DIRECTORY).arg(BINARY)).succeeds();
    match shown.strip_prefix("skipped: ") {
        Some(cause) => ringfetch_tests::report_skip(cause.trim()),
        None => assert!(shown.contains("passed: "), "{shown}"),
    }
}
