//! A workload's counts and ids, compared with nginx's access log.

use std::collections::{BTreeMap, HashSet};

use ringfetch_tests::{Nginx, wait_until};
use serde_json::json;

use crate::support::{TempDir, number};

const REQUEST_COUNT: usize = 3000;
const ROW_COUNT: usize = 600;
const TARGETS: &str = r#"
GET /ok/items/{{seq}}
name = items
weight = 5

GET /ok/users/{{seq}}?user={{user}}
name = users
weight = 2

POST /ok/orders/{{seq}}?key={{uuid}}
name = orders
> {"count": {{rand 1 9}}}

GET /missing/gone/{{seq}}
name = gone
expect-status = 404

GET /ok/wrong/{{seq}}
name = wrong
expect-body = absent
"#;

#[test]
fn counts_and_ids_agree_with_nginx_on_both_protocols() {
    for (flags, protocol) in [("-c8", "HTTP/1.1"), ("--http2 -c2 --streams 8", "HTTP/2.0")] {
        let temp_dir = TempDir::new();
        let log_path = temp_dir.0.path().join("access.log");
        let directives = format!(
            "access_log {}; location /ok/ {{ return 200 ready; }} location /missing/ {{ return 404; }}",
            log_path.display()
        );
        let Some(nginx) = Nginx::start(&directives) else { return };
        let [http2_origin, _] = nginx.list_http2_origins();
        let origin = if protocol == "HTTP/2.0" { http2_origin } else { nginx.http("") };
        temp_dir.write("targets", TARGETS);
        temp_dir.write(
            "users.csv",
            (0..ROW_COUNT).fold("user".to_owned(), |file, row| format!("{file}\nu{row}")),
        );
        let files = "--targets targets --data-file users.csv --json -";
        let report =
            temp_dir.run(&format!("load -t2 -n {REQUEST_COUNT} {flags} {files} {origin}")).report();

        // nginx writes a line after it has sent the response.
        wait_until(|| temp_dir.text("access.log").lines().count(), REQUEST_COUNT);
        let log = temp_dir.text("access.log");
        let (mut ids, mut queries, mut counts) = (Vec::new(), HashSet::new(), BTreeMap::new());
        for line in log.lines() {
            let words: Vec<_> = line.split([' ', '"']).collect();
            let [target, version, _, status] = words[7..11] else { unreachable!() };
            assert_eq!(version, protocol, "{line}");
            let parts: Vec<_> = target.split(['/', '?']).collect();
            ids.push(parts[3].parse::<usize>().unwrap());
            assert!(
                parts.get(4).is_none_or(|&query| queries.insert(query)),
                "{line} repeats a value"
            );
            *counts.entry((parts[2], status)).or_insert(0) += 1;
        }
        ids.sort_unstable();
        assert!(ids.into_iter().eq(1..=REQUEST_COUNT), "{protocol}");
        assert!((0..ROW_COUNT).all(|row| queries.contains(&*format!("user=u{row}"))), "{protocol}");
        let expected_counts = [
            (("gone", "404"), 300),
            (("items", "200"), 1500),
            (("orders", "200"), 300),
            (("users", "200"), 600),
            (("wrong", "200"), 300),
        ];
        assert_eq!(counts, expected_counts.into(), "{protocol}");
        for target in report["by_target"].as_array().unwrap() {
            let name = target["name"].as_str().unwrap();
            let (&(_, status), &count) =
                counts.iter().find(|((logged, _), _)| *logged == name).unwrap();
            let outcome = if name == "wrong" { "check_failed" } else { "ok" };
            assert_eq!(target["statuses"], json!({status: count}), "{protocol} {name}");
            assert_eq!(target["requests"][outcome], count, "{protocol} {name}");
        }
        assert_eq!(report["by_target"].as_array().unwrap().len(), counts.len());
        let reported =
            ["/requests/ok", "/statuses/200", "/statuses/404"].map(|key| number(&report, key));
        assert_eq!(reported, [2700, 2700, 300], "{protocol}");
    }
}
