//! What `load` prints: the summary, progress, and hints for the flags of other tools.

use std::io::{BufRead, BufReader};

use ringfetch_tests::Server;

use crate::support::{TempDir, origin, run};

#[test]
fn the_summary_starts_with_the_result_and_shows_shards_only_with_v() {
    let origin = origin();
    for (flag, has_shards) in [("", false), ("-v", true)] {
        let shown = TempDir::new().run(&format!("load -n 2 {flag} {}", origin.url("/"))).succeeds();
        let first_line = shown.lines().next().unwrap();
        assert!(first_line.contains("ok requests/s, p50 ") && first_line.ends_with("no errors"));
        assert_eq!(shown.contains("entries/request"), has_shards, "{shown}");
    }
}

#[test]
fn a_redirected_standard_error_gets_a_progress_line() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    let mut running = temp_dir.start(&format!("load -c1 -R2 -d60s {}", origin.url("/")));
    let mut lines = BufReader::new(running.child().stderr.take().unwrap()).lines();
    let line = lines.find(|line| line.as_ref().unwrap().contains("running")).unwrap().unwrap();
    assert!(line.contains("s/60s") && line.contains("p99") && !line.contains('\x1b'), "{line}");
}

#[test]
fn a_label_stays_text() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    let label = "<b>\"x\"\x1b[2J\n";
    let mut load = temp_dir.ringfetch("load -n 1 --json r.json --html r.html --label");
    let shown = run(load.args([label, &origin.url("/")])).succeeds();
    assert!(shown.contains("<b>\"x\" [2J : GET"), "{shown}");
    assert_eq!(temp_dir.json("r.json")["label"], label);
    assert!(temp_dir.text("r.html").contains("<h1>&lt;b&gt;"));
}

#[test]
fn a_target_name_stays_text() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    let name = "\"><b>x: &";
    temp_dir.write("targets", format!("/a\nname = {name}\nexpect-body = <b>\n\n/b\n"));
    let flags = "-n 2 --repeat 2 --targets targets --json r.json --html r.html --request-log log";
    let mut load = temp_dir.ringfetch(&format!("load {flags} {}", origin.url("/")));
    let ran = run(load.args(["--fail-if", &format!("{name}:errors>0")])).fails(1, "it was 2");
    assert!(ran.stdout.contains(name) && ran.stderr.contains(name));
    assert_eq!(temp_dir.json("r.json")["by_target"][0]["name"], name);
    assert!(temp_dir.text("log").contains(&serde_json::to_string(name).unwrap()));
    let page = temp_dir.text("r.html");
    assert!(page.contains("title=\"&quot;&gt;&lt;b&gt;x") && !page.contains("<b>x"), "{page}");
}

#[test]
fn a_flag_of_another_tool_gets_a_hint_and_sends_nothing() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    for (flags, hint) in [
        ("-z 10s", "use -d TIME"),
        ("-c 5 -q 100", "use -R N"),
        ("-m POST -d {\"a\":1}", "--body TEXT"),
        ("-T application/json", "Content-Type"),
        ("-t 5s", "--timeout TIME"),
        ("-h2", "--http2"),
        ("-cpus=4", "use -t N"),
        ("-disable-keepalive", "--new-connection"),
        ("--disable-keepalive", "--new-connection"),
        ("-p body.json", "--body @FILE"),
        ("-r 5", "--location"),
        ("-m 10", "--streams N"),
        ("--warm-up-time=5", "--warmup"),
        ("--json {\"name\":\"x\"}", "use --data-json"),
        ("--json [1]", "use --data-json"),
        ("--json @body.json", "use --data-json"),
    ] {
        let ran = temp_dir.run(&format!("load {flags} {}", server.url("/"))).fails(2, hint);
        assert!(!ran.stderr.contains("as a value"), "{ran:#?}");
    }
    let ran = temp_dir.run(&format!("load -d 0 {}", server.url("/"))).fails(2, "longer than zero");
    assert!(!ran.stderr.contains("hint") && server.accepted() == 0);
}
