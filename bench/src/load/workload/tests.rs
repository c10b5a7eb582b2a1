//! Workloads from flags and files, as the requests that they produce.

use std::collections::HashSet;

use anyhow::Result;
use ringfetch::Request;

use super::builder::OWN_PROTOTYPE_COUNT;
use super::preview::{build_requests, load_workload};
use super::{MAX_NAME_COUNT, OVERFLOW_NAME};

const BASE: &str = "http://base:1/x";

/// One line for a request: method, URL, sorted headers and body.
fn format_request(request: &Request) -> String {
    let format_header = |(name, value): (_, &http::HeaderValue)| {
        format!(" [{name}: {}]", String::from_utf8_lossy(value.as_bytes()))
    };
    let mut headers: Vec<_> = request.headers().iter().map(format_header).collect();
    headers.sort();
    let origin = request.url().origin().ascii_serialization().replace("http://base:1", "");
    let body = String::from_utf8_lossy(request.body().as_bytes().unwrap());
    let line =
        format!("{} {origin}{}{} {body}", request.method(), request.target(), headers.concat());
    line.trim_end().to_owned()
}

/// The first `count` requests, which must not depend on whether targets share prototypes.
fn render(flags: &[&str], targets: &str, data: &str, count: usize) -> Result<Vec<String>> {
    let mut arguments = [&["--targets", "targets", "--seed", "1"], flags].concat();
    arguments.extend(["--data-file", "data"].iter().filter(|_| !data.is_empty()));
    let files = [("targets", targets.as_bytes()), ("data", data.as_bytes())];
    let [shared, own] = [0, OWN_PROTOTYPE_COUNT].map(|own_prototype_count| {
        let requests =
            build_requests(&load_workload(&arguments, &files, own_prototype_count)?, count)?;
        Ok(requests.iter().map(|(_, request)| format_request(request)).collect::<Vec<_>>())
    });
    let describe =
        |result: &Result<_>| format!("{:?}", result.as_ref().map_err(|error| format!("{error:#}")));
    assert_eq!(describe(&shared), describe(&own));
    own
}

fn render_plain(targets: &str, count: usize) -> Vec<String> {
    render(&[BASE], targets, "", count).unwrap()
}

#[track_caller]
fn assert_fails(result: Result<Vec<String>>, cause: &str) {
    let error = format!("{:#}", result.expect_err(cause));
    assert!(error.contains(cause) && !error.contains("hunter2"), "expected {cause:?}: {error}");
}

#[test]
fn a_target_overrides_the_flags_and_inherits_the_rest() {
    let targets = "/one?q=1\nPUT https://other/two HTTP/1.1\nB: http://own\nB: Zoë\n> {\"a\": 1}\n\
                   /three\nA:\n>x\nhttp://other?q#top\n@body.json";
    assert_eq!(
        render(&["-HA: flag", "-HB: flag", BASE], targets, "", 4).unwrap(),
        [
            "GET /one?q=1 [a: flag] [b: flag]",
            "PUT https://other/two [a: flag] [b: Zoë] [b: http://own] {\"a\": 1}",
            "POST /three [b: flag] x",
            "POST http://other/?q [a: flag] [b: flag] body.json",
        ]
    );
}

#[test]
fn byte_order_marks_letter_case_and_wide_spaces_make_no_difference() {
    let targets = "/a\n\t\u{feff} get\u{a0}/b http/1.1\nWEIGHT=1\nExpect_Status =200\n \u{feff}";
    assert_eq!(render_plain(targets, 2), ["GET /a", "GET /b"]);
}

#[test]
fn a_setting_after_a_blank_line_or_a_comment_applies_where_its_target_is_unambiguous() {
    for targets in [
        "/a\n\nweight = 3\n\n/b",
        "/a\n# comment\nweight = 3\n/b",
        "/b\n\n/a\n\nweight = 3",
        "GET /a\n\n>\nweight = 3\n/b",
    ] {
        let mut requests = render_plain(targets, 4);
        requests.sort();
        assert_eq!(requests, ["GET /a", "GET /a", "GET /a", "GET /b"], "{targets:?}");
    }
}

#[test]
fn a_recorded_cookie_value_is_not_encoded_twice() {
    let requests = render(&[BASE], "/\nCookie: a={{v}}", "v\na%20b", 1).unwrap();
    assert_eq!(requests, ["GET / [cookie: a=a%20b]"]);
}

#[test]
fn a_path_keeps_its_bytes_and_stays_on_the_host_of_the_command_line() {
    for (path, expected) in [
        ("//other/x?c", "//other/x?c"),
        ("/\\other/x", "/%5Cother/x"),
        ("/..//other", "//other"),
        ("//me@other:2", "//me@other:2"),
        ("/a/%2e%2e/b?name=O'Neil", "/a/%2e%2e/b?name=O'Neil"),
        ("/Zoë?a=%2F&é", "/Zo%C3%AB?a=%2F&%C3%A9"),
    ] {
        assert_eq!(render_plain(path, 1), [format!("GET {expected}")]);
    }
}

#[test]
fn a_bad_line_is_named_by_its_number_and_never_quoted() {
    let many_headers =
        (0..1001).fold("/\n".to_owned(), |file, index| file + &format!("h{index};\n"));
    for (text, cause) in [
        ("\n\nAuthorization: hunter2", "line 3: expected a target first"),
        ("GET /\n\nAuthorization hunter2", "line 3: expected 'METHOD"),
        ("GET /\nGET http://me:hunter2@[oops/\nA: b\n/", "targets, line 2: bad URL"),
        ("GET ftp://me:hunter2@host/", "line 1: bad URL: the scheme ftp"),
        ("POST /\n> hunter2\n> hunter2", "line 3: this target has a body already"),
        ("GET http://host\\hunter2/", "line 1: bad URL: it has a backslash"),
        ("POST /\n@", "line 2: expected the name of a file"),
        ("GET /hunter2\x01", "line 1: bad URL: it holds a control character"),
        ("GET /\nlocalhost:80/hunter2", "line 2: write http:// before a URL"),
        ("POST /\n{\"a\": \"hunter2\"}", "or '> body'"),
        ("GET /\nlocalhost:80", "line 2: write http:// before a URL"),
        ("/\nPUT /\nContent-Length: 3\n> hunter2\n/", "line 2: this target's Content-Length"),
        ("# nothing\n", "holds no target"),
        ("/\npassword=hunter2", "line 2: unknown setting"),
        ("/\nweight = 0", "line 2: a weight is an integer from 1"),
        ("/\nweight = 0.5", "line 2: a weight is an integer from 1"),
        ("/\nweight = 3G\n/\nweight = 3G", "line 3: the sum of the weights is over the limit"),
        ("/\nname = a\nname = b", "line 3: this target has a name already"),
        ("/\nexpect-status: 201", "line 2: a check is written 'expect-status = VALUE'"),
        ("/\nExpect_Body : hunter2", "line 2: a check is written 'expect-body = VALUE'"),
        ("/\nexpect-header:a: b=c", "line 2: a check is written 'expect-header = VALUE'"),
        ("GET /a\n\nweight = 9\nGET /b", "line 4: the setting on line 3 comes before"),
        ("/a\r\n \r\n# b\r\nname = b\r\nA: b\r\n/b", "line 4 comes before this request line"),
        ("/\nname =", "line 2: a name has 1 to 200 characters"),
        ("/\nexpect-status = ok", "line 2: expected statuses such as"),
        ("/\nexpect-body =", "line 2: the expected text is empty"),
        ("GET /{{rand 1 2}}", "line 1: the URL has a placeholder; give --template"),
        (&many_headers, "line 1002: the headers are over the limit of 1000"),
    ] {
        assert_fails(render(&[BASE], text, "", 1), cause);
    }
}

#[test]
fn default_names_are_redacted_and_explicit_names_survive_an_overflow() {
    let mut targets = "/users/{{seq}}?page=1\n/users/{{seq}}?page=2\n".to_owned();
    targets.extend((0..3000).map(|index| format!("/items/{index}\n")));
    targets += "POST /orders\nname = checkout\n/items/0\n";
    let load = |targets: &str| {
        let files = [("targets", targets.as_bytes())];
        load_workload(&["--template", "--targets", "targets", BASE], &files, OWN_PROTOTYPE_COUNT)
            .unwrap()
    };
    let workload = load(&targets);
    let requests = build_requests(&workload, 3004).unwrap();
    assert_eq!(
        [0, 1, 2, 99, 100, 3001, 3002, 3003].map(|index| &*requests[index].0),
        ["GET /users/{{seq}}", "GET /users/{{seq}}", "GET /items/0", "GET /items/97"]
            .into_iter()
            .chain([OVERFLOW_NAME, OVERFLOW_NAME, "checkout", "GET /items/0"])
            .collect::<Vec<_>>()[..]
    );
    let uuids =
        "/a/67e55044-10b1-426f-9247-bb680e5fe0c8/b\n/a/77e55044-10b1-426f-9247-bb680e5fe0c8/b";
    assert_eq!(load(uuids).names(), ["GET /a/(hidden)/b"]);
    assert_eq!(workload.names().len(), MAX_NAME_COUNT + 1);
    assert!(workload.table.prototypes.len() <= OWN_PROTOTYPE_COUNT + 3);
    assert_eq!(
        load("/hooks/x8Kq2mVt7Lp0Zr4w\n/hooks/y8Kq2mVt7Lp0Zr4w").names(),
        ["GET /hooks/(hidden)"]
    );
}

#[test]
fn a_value_is_escaped_for_its_position() {
    let data = "v,n\n\"a/b?c&d=\"\"é\"\"; <\\>\",[1]\n";
    let encoded = "a%2Fb%3Fc%26d%3D%22%C3%A9%22%3B%20%3C%5C%3E";
    let (verbatim, json) = (r#"a/b?c&d="é"; <\>"#, r#"a/b?c&d=\"é\"; <\\>"#);
    for (target, expected) in [
        ("/{{v}}?q={{ V }}", format!("GET /{encoded}?q={encoded}")),
        ("/{{raw v}}", "GET /a/b?c&d=%22%C3%A9%22;%20%3C%5C%3E".to_owned()),
        ("/\nX: <{{v}}>", format!("GET / [x: <{verbatim}>]")),
        (
            "/\nCookie: a={{v}}; {{n}}",
            "GET / [cookie: a=a/b?c&d=%22%C3%A9%22%3B%20<%5C>; [1]]".to_owned(),
        ),
        (
            r#"/
            > {"a\"": "{{v}}", "b":{{n}}}"#,
            format!(r#"POST / {{"a\"": "{json}", "b":[1]}}"#),
        ),
        ("/\n> {{v}}", format!("POST / {verbatim}")),
        (
            "/\nContent-Type: text/plain\n> [{{v}}]",
            format!("POST / [content-type: text/plain] [{verbatim}]"),
        ),
        (
            "/\nContent-Type: application/x-www-form-urlencoded\n> a={{v}}",
            format!("POST / [content-type: application/x-www-form-urlencoded] a={encoded}"),
        ),
        (
            "/\nContent-Type: text/XML; a=b\n> <a>{{v}}</a>",
            "POST / [content-type: text/XML; a=b] <a>a/b?c&amp;d=&quot;é&quot;; &lt;\\&gt;</a>"
                .to_owned(),
        ),
        ("/\n> {{\"{{\"}}v}} {{{n}}}", "POST / {{v}} {[1]}".to_owned()),
    ] {
        assert_eq!(render(&[BASE], target, data, 1).unwrap(), [expected]);
    }
    assert_eq!(render(&[BASE], "/a/{{v}}/b", "v\n..", 1).unwrap(), ["GET /a/%2E%2E/b"]);
}

#[test]
fn the_placeholders_of_flags_apply_to_each_target_that_inherits_them() {
    let flags = [
        "-HId: {{v}}",
        "--data-urlencode",
        "a={{v}} {{rand 7 7}}",
        "--url-query",
        "s={{seq}}",
        BASE,
    ];
    let form = "[content-type: application/x-www-form-urlencoded]";
    assert_eq!(
        render(&flags, "/a\n/b?x\nId: own\n> own", "v\n1&\n2&", 3).unwrap(),
        [
            format!("POST /a?s=1 {form} [id: 1&] a=1%26+7"),
            format!("POST /b?x&s=2 {form} [id: own] own"),
            format!("POST /a?s=3 {form} [id: 2&] a=2%26+7"),
        ]
    );
}

#[test]
fn a_bad_template_is_refused_before_the_run() {
    let data = "v,n\n1,2\n\"hunter2\nx\",3";
    for (target, cause) in [
        ("/\n/{{id}}", "line 2: in the URL: unknown placeholder {{id}}"),
        ("/\nX: {{a:hunter2}}", "in the header x: unknown placeholder {{...}}"),
        ("/\n> {{seq", "in the body: a {{ has no closing }}"),
        ("/{{rand 2 1}}", "LOW at most HIGH"),
        ("/{{rand 1}}", "two integers"),
        ("http://{{v}}/", "not in its user, host or port"),
        ("/\nX: {{v}}", "data, line 3, column v: the value contains a line break"),
        ("/\n> [{{v}}]", "data, line 3, column v: the value is not valid JSON"),
        ("/\n> [{{uuid}}]", "{{uuid}} needs quotes"),
        ("/\n> [\"\\{{n}}\"]", "follows a backslash"),
        ("/\nContent-Length: 5\n> {{n}}", "cannot have a Content-Length"),
        ("/\nexpect-body = {{n}}", "a check contains {{"),
        ("/{{seq}}", "no request uses a column of data"),
    ] {
        assert_fails(render(&[BASE], target, data, 1), cause);
    }
    assert_fails(render(&["--partition", "3/3", BASE], "/{{n}}", data, 1), "leaves none");
}

#[test]
fn without_the_flag_a_placeholder_is_text() {
    assert_eq!(render_plain("/?{{seq}}\n> {{x", 1), ["POST /?{{seq}} {{x"]);
}

#[test]
fn random_values_depend_on_the_seed_and_the_partition_and_cover_their_range() {
    let draw_values = |flags: &[&str]| -> Vec<String> {
        let arguments = [&["--template", "http://base:1/{{uuid}}/{{rand -2 2}}"], flags].concat();
        let requests = build_requests(&load_workload(&arguments, &[], 1).unwrap(), 1000).unwrap();
        requests.iter().map(|(_, request)| request.target()[1..].to_owned()).collect()
    };
    assert_eq!(draw_values(&["--seed=1"]), draw_values(&["--seed=1"]));
    let runs: [&[&str]; 5] = [
        &["--seed=1", "--partition=1/2"],
        &["--seed=1", "--partition=2/2"],
        &["--seed=2"],
        &[],
        &[],
    ];
    let values = runs.map(draw_values).concat();
    let (uuids, numbers): (HashSet<_>, HashSet<_>) =
        values.iter().map(|value| value.split_once('/').unwrap()).unzip();
    assert_eq!((uuids.len(), numbers), (5000, ["-2", "-1", "0", "1", "2"].into()));
    assert!(uuids.iter().all(|text| uuid::Uuid::try_parse(text).unwrap().get_version_num() == 4));
}

#[test]
fn partitions_divide_the_ids_and_rows() {
    let render_partition = |partition| {
        render(&["--partition", partition, BASE], "/{{seq}}/{{uuid}}", "uuid\na\nb\nc", 3).unwrap()
    };
    assert_eq!(render_partition("1/2"), ["GET /1/a", "GET /3/c", "GET /5/a"]);
    assert_eq!(render_partition("2/2"), ["GET /2/b", "GET /4/b", "GET /6/b"]);
}

fn format_archive(requests: &[&str]) -> String {
    let format_entry =
        |request| format!(r#"{{"request": {{{request}}}, "response": {{"status": 200}}}}"#);
    let entries: Vec<_> = requests.iter().map(format_entry).collect();
    format!(
        "\u{feff}{{\"log\": {{\"version\": \"1.2\", \"entries\": [\n{}]}}}}",
        entries.join(",\n")
    )
}

#[test]
fn an_archive_is_replayed_without_what_belongs_to_its_connections() {
    let archive = format_archive(&[
        r#""method": "GET", "url": "https://shop/a?b=1#top", "bodySize": -1, "headers": [
            {"name": ":authority", "value": "shop"}, {"name": "Host", "value": "shop"},
            {"name": "Connection", "value": "keep-alive"}, {"name": "Empty", "value": ""},
            {"name": "cookie", "value": "a=1"}, {"name": "cookie", "value": "b=2"},
            {"name": "Twice", "value": "1\n2"}, {"name": "Token", "value": "expired"}]"#,
        r#""method": "GET", "url": "data:image/png;base64,AAAA""#,
        r#""method": "GET", "url": "blob:https://shop/1""#,
        r#""method": "GET", "url": "wss://shop/live""#,
        r#""method": "GET", "url": "https://shop/live", "headers": [{"name": "Upgrade", "value": "websocket"}]"#,
        r#""method": "POST", "url": "https://shop/lost", "bodySize": 0,
            "headers": [{"name": "content-length", "value": "9"}]"#,
        r#""method": "POST", "url": "https://shop/json", "cookies": [{"name": "c", "value": "3"}],
            "headers": [{"name": "Content-Length", "value": "99"}],
            "postData": {"mimeType": "a/json", "text": "{\"a\": \"\u00e9\"}", "params": []}"#,
        r#""method": "POST", "url": "https://shop/form", "headers": null, "postData": {"text": "",
            "mimeType": "application/x-www-form-urlencoded", "params": [{"name": "a", "value": "1 &"}]}"#,
        r#""method": "put", "url": "https://shop/bytes", "postData": {"text": "aGk=", "encoding": "base64"}"#,
    ]);
    assert_eq!(
        render(&["-HToken: new"], &archive, "", 4).unwrap(),
        [
            "GET https://shop/a?b=1 [cookie: a=1; b=2] [empty: ] [token: new] [twice: 1] [twice: 2]",
            "POST https://shop/json [content-type: a/json] [cookie: c=3] [token: new] {\"a\": \"é\"}",
            "POST https://shop/form [content-type: application/x-www-form-urlencoded] [token: new] a=1+%26",
            "PUT https://shop/bytes [token: new] hi",
        ]
    );
}

#[test]
fn an_archive_with_several_origins_needs_a_selection_or_a_destination() {
    let archive = format_archive(&[
        r#""method": "GET", "url": "https://shop/a""#,
        r#""method": "GET", "url": "https://me:hunter2@tracker/b""#,
        r#""method": "GET", "url": "https://SHOP:443/c""#,
    ]);
    let replay = |flags: &[&str]| render(flags, &archive, "", 2);
    assert_fails(replay(&[]), "--har-origin: https://shop (2), https://tracker (1)");
    assert_fails(
        replay(&["--har-origin", "shop"]),
        "no request to replay for --har-origin http://shop",
    );
    assert_eq!(
        replay(&["--har-origin", "https://shop/"]).unwrap(),
        ["GET https://shop/a", "GET https://shop/c"]
    );
    assert_eq!(replay(&["--har-origin", "https://shop", BASE]).unwrap(), ["GET /a", "GET /c"]);
    assert_eq!(replay(&[BASE]).unwrap(), ["GET /a", "GET /b"]);
}

#[test]
fn a_bad_archive_is_refused_with_its_location_and_never_quoted() {
    for (text, cause) in [
        (r#"{"method": "GET"}"#.to_owned(), "not a HAR file: missing field `log`"),
        (r#"{"log": {"entries": ["#.to_owned(), "not a HAR file: EOF"),
        (format_archive(&[r#""headers": "hunter2""#]), "targets, line 2, column"),
        (format_archive(&[r#""method": "GET", "url": "http://[hunter2""#]), "entry 1: bad URL"),
        (format_archive(&[r#""method": "GET", "url": "about:blank""#]), "not HTTP (1)"),
    ] {
        assert_fails(render(&[], &text, "", 1), cause);
    }
}
