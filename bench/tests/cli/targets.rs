//! The targets file.

use ringfetch_tests::Server;

use crate::like_curl::start_head_recorder;
use crate::support::{TempDir, number};

const CLEAN: &str = "\
# The shop's front page, then an order
GET /
POST /echo
Content-Type: application/json
@order.json
PUT /echo
> {\"name\": \"Zoë\"}
";

#[test]
fn a_file_saved_any_way_gives_the_same_run() {
    let utf16 = ["\u{feff}", CLEAN].concat().encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [Vec<u8>; 7] = [
        CLEAN.into(),
        CLEAN.replace('\n', "\r\n").into(),
        ["\u{feff}", CLEAN].concat().into(),
        CLEAN.replace('\n', " \n\n\t\n").into(),
        CLEAN.replace("GET", "get").replace("POST ", "Post\t").into(),
        CLEAN.trim_end().into(),
        utf16,
    ];
    for (index, form) in forms.iter().enumerate() {
        let (server, temp_dir) = (Server::standard(), TempDir::new());
        std::fs::create_dir(temp_dir.0.path().join("shop")).unwrap();
        temp_dir.write("shop/order.json", "{}\r\n");
        temp_dir.write("shop/targets", form);
        temp_dir
            .run(&format!("load -c1 -n 4 --targets shop/targets {}", server.url("/")))
            .succeeds();
        let seen = server.requests().into_iter().map(|request| {
            let [kind, length] =
                ["content-type", "content-length"].map(|name| request.header(name).unwrap_or("-"));
            format!("{} {} {kind} {length}", request.method, request.target)
        });
        let expected =
            ["GET / - -", "POST /echo application/json 4", "PUT /echo - 16", "GET / - -"];
        assert_eq!(seen.collect::<Vec<_>>(), expected, "form {index}");
    }
}

#[test]
fn targets_on_several_servers_share_the_run_equally() {
    let (servers, temp_dir) = ([(); 3].map(|()| Server::standard()), TempDir::new());
    temp_dir.write("targets", servers.each_ref().map(|server| server.url("/")).join("\n"));
    let report = temp_dir
        .run("load -t2 -c6 -n 90 -m delete --body gone --targets targets --json -")
        .report();
    assert_eq!(
        (number(&report, "/requests/ok"), servers.each_ref().map(|server| server.requests().len())),
        (90, [30; 3])
    );
    let request = &servers[2].requests()[0];
    assert_eq!((request.method.as_str(), request.header("content-length")), ("DELETE", Some("4")));
}

#[test]
fn a_slow_target_gets_its_share_on_every_shard() {
    let server = Server::start(|conn| {
        while let Some(request) = conn.read_request() {
            if request.target == "/slow" {
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
            conn.respond("");
        }
    });
    let temp_dir = TempDir::new();
    temp_dir.write("targets", "/slow\n/fast\n");
    temp_dir
        .run(&format!("load -t2 -c4 -d 500ms --targets targets {}", server.url("/")))
        .succeeds();
    let count = |path| server.requests().iter().filter(|request| request.target == path).count();
    assert!(count("/slow").abs_diff(count("/fast")) <= 2, "{} are fast", count("/fast"));
}

#[test]
fn a_bad_line_is_named_by_its_number_and_nothing_is_sent() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    for (content, cause) in [
        (&b"GET /\r\n\r\nFETCH it\r\n"[..], "targets, line 3"),
        (b"GET /\nX: Zo\xeb\n", "line 2: not UTF-8"),
    ] {
        temp_dir.write("targets", content);
        temp_dir.run(&format!("load --targets targets {}", server.url("/"))).fails(1, cause);
    }
    assert_eq!(server.accepted(), 0);
}

#[test]
fn header_files_and_targets_files_accept_the_same_forms() {
    let lines = "\u{feff}# A comment\r\n#X-Off: 1\n\n  X-SHOP-Id : 7 \nX-Empty;\nUser-Agent:\n";
    let ((server, heads), temp_dir) = (start_head_recorder(), TempDir::new());
    temp_dir.write("headers", lines);
    temp_dir.write("targets", format!("GET /\n{lines}"));
    for command in ["send -H @headers", "load -n1 -H @headers", "load -n1 --targets targets"] {
        temp_dir.run(&format!("{command} {}", server.url("/"))).succeeds();
        let mut head = heads.try_recv().unwrap();
        head.retain(|line| !line.to_lowercase().starts_with("host: "));
        head.iter_mut().for_each(|line| *line = line.replace("Accept", "accept"));
        head.sort();
        assert_eq!(
            head,
            ["GET / HTTP/1.1", "X-Empty: ", "X-SHOP-Id: 7", "accept: */*"],
            "{command}"
        );
    }
}

#[test]
fn a_header_that_one_target_removes_stays_on_the_others() {
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    temp_dir.write("targets", "/bare\nX-Flag:\nAuthorization:\nAccept:\nUser-Agent:\n/full\n");
    let flags = format!("-c1 -u me:pw -H X-Flag:1 {}", server.url("/full"));
    temp_dir.run(&format!("load -n2 --targets targets {flags}")).succeeds();
    temp_dir.run(&format!("load -n1 {flags}")).succeeds();
    let [bare, full, reference] = [0, 1, 2].map(|index| {
        let mut headers = server.requests().swap_remove(index).headers;
        headers.sort();
        headers
    });
    assert_eq!(bare, [("host".to_owned(), server.addr().to_string())]);
    assert_eq!((full.len(), full), (5, reference));
}

#[test]
fn a_target_is_sent_and_reported_with_its_bytes() {
    const TARGET: &str = "/public/%2e%2e/admin?name=O'Neil";
    let (server, temp_dir) = (Server::standard(), TempDir::new());
    temp_dir.write("targets", format!("{TARGET}\nGET {}", server.url(TARGET)));
    let line = format!("load -n2 --targets targets --json - {}", server.url("/"));
    let report = temp_dir.run(&line).report();
    assert_eq!(server.targets(), [TARGET; 2]);
    assert_eq!(report["generators"][0]["settings"]["targets"][0]["url"], server.url(TARGET));
}
