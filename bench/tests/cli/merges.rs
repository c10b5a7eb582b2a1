//! What a merged report says about the runs in it.

use crate::support::{TempDir, get_float, number, origin};

#[test]
fn runs_in_sequence_merge_into_a_run_at_their_rate() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    for name in ["a", "b", "c"] {
        let line = format!("load -t1 -c4 -R 10 -d 300ms --json {name}.json {}", origin.url("/"));
        temp_dir.run(&line).succeeds();
    }
    // The first merge spans `b` in time, without holding it.
    temp_dir.run("report a.json c.json --json outer.json").succeeds();
    for inputs in ["a.json b.json c.json", "outer.json b.json"] {
        let shown = temp_dir.run(&format!("report --merge {inputs} --json all.json")).succeeds();
        let expected =
            "3 runs in sequence, on average: open loop at 10.00 requests/s, 4 connections, 1 shard";
        assert!(shown.contains(expected), "{shown}");
        let merged = temp_dir.json("all.json");
        assert!((get_float(&merged, "/duration_s") - 0.9).abs() < 1e-6, "{merged:#}");
        assert_eq!(number(&merged, "/requests/scheduled"), 9);
    }
}

#[test]
fn runs_of_different_targets_merge_only_when_asked_and_keep_both_names() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    let urls = ["/old", "/new"].map(|path| origin.url(path));
    temp_dir.run(&format!("load -n 1 --json a.json {}", urls[0])).succeeds();
    temp_dir.run(&format!("load -n 1 -R 10 --json b.json {}", urls[1])).succeeds();
    for output in ["--json", "--hdr"] {
        temp_dir
            .run(&format!("report a.json b.json {output} out"))
            .fails(2, "different targets; add --merge");
    }
    assert!(!temp_dir.0.path().join("out").exists());
    let shown = temp_dir.run("report --merge a.json b.json --json out").succeeds();
    assert!(
        urls.iter().all(|url| shown.contains(url)) && shown.contains("open and closed loops"),
        "{shown}"
    );
}

#[test]
fn only_overlapping_runs_of_one_partition_get_a_warning() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    let [first, second] = ["a.json", "b.json"].map(|name| {
        let flags = format!("-n 1 --template --partition 1/2 --json {name}");
        temp_dir.run(&format!("load {flags} {}", origin.url("/{{seq}}"))).succeeds();
        temp_dir.json(name)
    });
    for (partition, delay_s, expected) in
        [("1/2", 0.0, true), ("2/2", 0.0, false), ("1/2", 600.0, false)]
    {
        let mut report = second.clone();
        let start = get_float(&first, "/generators/0/started_unix_s") + delay_s;
        report["started_unix_s"] = start.into();
        report["generators"][0]["started_unix_s"] = start.into();
        report["generators"][0]["settings"]["partition"] = partition.into();
        temp_dir.write("b.json", report.to_string());
        let ran = temp_dir.run("report --merge a.json b.json");
        assert_eq!(ran.stderr.contains("same time with --partition 1/2"), expected, "{ran:#?}");
        ran.succeeds();
    }
}

#[test]
fn overlapping_runs_with_placeholders_and_no_partition_get_a_warning() {
    let (origin, temp_dir) = (origin(), TempDir::new());
    for (path, partition, delay_s, expected) in [
        ("/{{seq}}", None, 0.0, true),
        ("/{{seq}}", Some("2/2"), 0.0, true),
        ("/{{seq}}", None, 600.0, false),
        ("/constant", None, 0.0, false),
    ] {
        let [first, mut second] = ["a.json", "b.json"].map(|name| {
            let flags = format!("-n 1 --template --json {name}");
            temp_dir.run(&format!("load {flags} {}", origin.url(path))).succeeds();
            temp_dir.json(name)
        });
        let start = get_float(&first, "/generators/0/started_unix_s") + delay_s;
        second["started_unix_s"] = start.into();
        second["generators"][0]["started_unix_s"] = start.into();
        second["generators"][0]["settings"]["partition"] = partition.into();
        temp_dir.write("b.json", second.to_string());
        let ran = temp_dir.run("report --merge a.json b.json");
        assert_eq!(ran.stderr.contains("did not both have a --partition"), expected, "{ran:#?}");
        ran.succeeds();
    }
}
