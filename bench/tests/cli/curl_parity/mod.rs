//! Each command line runs through the installed curl and through `send`. What the server saw, the
//! standard output, the files and the exit code must be equal.

mod differences;
mod harness;

use std::io::Read;

use ringfetch_tests::{Microsocks, Server};

use harness::{Harness, Program, has_curl};

/// Each case is the expected exit code and a line for bash.
#[track_caller]
fn assert_parity(cases: &[(i32, &str)]) {
    let (harness, has_curl) = (Harness::start(), has_curl());
    let mut failures = Vec::new();
    for &(code, line) in cases {
        let (actual, stderr) = harness.run_line(Program::Send, line);
        let expected = has_curl.then(|| harness.run_line(Program::Curl, line).0);
        if actual.code != Some(code) || expected.as_ref().is_some_and(|curl| *curl != actual) {
            failures.push(format!("{line}\n  send: {actual:?}\n  curl: {expected:?}\n  {stderr}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[rustfmt::skip]
fn commands_that_browsers_copy() {
    assert_parity(&[
        // Chrome escapes brackets, and gives cookies to -b and empty headers as `name;`.
        (0, r#"curl "$TLS_URL"'/api?tags\[\]=a&q=\{%22x%22:1,%22y%22:\[2\]\}&page\[1-2\]=3' \
            -H 'accept: application/json, text/plain, */*' -H 'accept-language: en-US,en;q=0.9' \
            -b 'id=7; theme=dark' -H 'x-empty;' -H 'priority: u=1, i' -H 'sec-ch-ua-mobile: ?0' \
            -H 'sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24"' \
            -H 'user-agent: Mozilla/5.0 (X11; Linux x86_64)' --insecure"#),
        (0, r#"curl --url "$URL/orders" -X 'PATCH' -H 'Connection: keep-alive' \
            -H 'content-type: application/json' --data-raw $'{"note":"it\'s é\u0021\\n"}' --compressed"#),
        (0, r#"curl "$URL/" --data-raw '@text.txt' -H 'Content-Type: text/plain'"#),
        (0, r#"curl "$URL/" -X 'POST' -H 'Content-Length: 0'"#),
        (0, r#"curl "$URL/" -H 'content-type: multipart/form-data; boundary=----WebKitFormBoundaryA1' \
            --data-raw $'------WebKitFormBoundaryA1\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n------WebKitFormBoundaryA1--\r\n'"#),
        // Firefox keeps Accept-Encoding and hop-by-hop headers, and escapes Latin-1 as bytes.
        (0, r#"curl "$URL/gzip?a[0]=1&b[1-2]=2" --globoff --compressed -X POST \
            -H 'User-Agent: Mozilla/5.0 Firefox/140.0' -H 'Accept-Encoding: gzip, deflate, br, zstd' \
            -H 'Connection: keep-alive' -H 'Cookie: a=1; b=2' -H 'X-Removed: ' -H 'TE: trailers' \
            --data-raw $'name=Zo\xeb\041'"#),
        (0, r#"curl "$TLS_URL/" -k -H 'Connection: keep-alive' -H 'Priority: u=0, i'"#),
        (0, r#"curl "$URL/gzip" -H 'Accept-Encoding: gzip, deflate, br, zstd' -o raw"#),
        (0, r#"curl "$URL/" -I -H 'Upgrade-Insecure-Requests: 1'"#),
        // Safari always names the method, and keeps Host and Content-Length.
        (0, r#"curl "$URL/a\[1\]" -X 'GET' -H 'Host: shop.test' -H 'Accept: */*' -H $'X-Name: Zo\xeb'"#),
        (0, r#"curl "$URL/" -XPOST -H 'Content-Length: 7' -H 'Origin: null' \
            -H 'Content-Type: application/x-www-form-urlencoded' --data 'a=1&b=2'"#),
        (0, r#"curl "$TLS_URL/" -k -X 'PUT' -H 'Host: shop.test' -H 'Content-Length: 4' --data-binary $'a\xe9\r\n'"#),
    ]);
}

#[test]
#[rustfmt::skip]
fn data_and_queries() {
    assert_parity(&[
        (0, "curl -d a=1 --data-binary @text.txt -d @text.txt --data-raw @x --data-ascii -y $URL"),
        (0, "curl -d '' $URL"),
        (0, "echo piped | curl -d @- $URL $URL/again"),
        (0, "curl --data-binary @large $URL $URL/again"),
        (0, "curl --json @data.json $URL"),
        (0, "curl --json '{\"a\":' --json 1} -H 'Accept: text/x' -X PUT $URL"),
        (0, "curl --data-urlencode 'a=b c&d~*/é' --data-urlencode =x=y --data-urlencode 'p q' $URL"),
        (0, "curl --data-urlencode n@text.txt --data-urlencode @text.txt --data-urlencode a@b=c $URL"),
        (0, "curl -G -d a=1 --data-urlencode 'q=x y' \"$URL/?first#fragment\" $URL/b \"$URL/c?\""),
        (0, "curl -GI -d a=1 $URL"),
        (0, "curl -G -X DELETE -d '' $URL"),
        (0, "curl --url-query 'a=b c' --url-query +raw=1 -d body \"$URL/?q\""),
        (2, "curl -d a -F b=c $URL"),
        (2, "curl -d a -T empty $URL"),
        (2, "curl -I -d a $URL"),
    ]);
}

#[test]
#[rustfmt::skip]
fn forms() {
    assert_parity(&[
        (0, "curl -F name=' Zoë ' -F empty= -F 'quoted=\"a; \\\"b\\\" \"' --form-string 's=@x;type=y' $URL"),
        (0, "curl -F a=@text.txt -F b=@./data.json -F c=@empty -F 'd=<text.txt' -F 'e=<page.html' $URL"),
        (0, "curl -F 'a=@text.txt;type=text/x; charset=utf-8;filename=b.png' -F 'c=1;type=text/y' $URL"),
        (0, "curl -F 'a=@text.txt;filename=b.png' -F 'c=@text.txt;filename=d' -F 'e=1;filename=f.x' $URL"),
        (0, r#"curl -F 'a"b=@"odd \"na;me\".png"' -F $'c\r\nd=@empty;filename="e\r\nX: y"' $URL"#),
        (0, "curl -F 'a=1;headers=\"x-part: 2\"' $URL"),
        (0, "echo piped | curl -F a=@- $URL"),
        (0, "curl -H 'Content-Type: multipart/form-data' -X PUT -F a=1 $URL"),
        (0, "curl -L -F a=@large -F b=2 $URL/redirect/307/next"),
        (2, "curl -F a $URL"),
        (26, "curl -F a=@missing $URL"),
    ]);
}

#[test]
#[rustfmt::skip]
fn uploads() {
    assert_parity(&[
        (0, "curl -H Expect: -T text.txt $URL/named -T ./text.txt \"$URL/a/?q\" -T empty $URL $URL/last"),
        (0, "curl -H Expect: -T 'odd \"na;me\".png' $URL/"),
        (0, "curl -H Expect: -T '{text.txt,empty}' $URL/"),
        (0, "echo piped | curl -H Expect: -w '|%{method}' -T - $URL/"),
        (0, "curl -H Expect: -T <(echo piped) $URL/pipe"),
        (0, "curl -H Expect: -X POST -r 0-6 -T text.txt $URL/a"),
        (0, "curl -H Expect: -L -T large $URL/redirect/302/a -T empty $URL/redirect/303/b"),
        (26, "curl -T missing $URL/a"),
        (65, "echo piped | curl -H Expect: -L -T - $URL/redirect/307/a"),
    ]);
}

#[test]
#[rustfmt::skip]
fn headers() {
    assert_parity(&[
        (0, "curl -A 'Agent 1' -e http://from.test/ -r 0-1,-5 -u me:pw $URL"),
        (0, "curl -A '' -r -5 -H '' -H @headers $URL"),
        (0, "curl -A flag -e flag -r 5 -b flag=1 -H 'User-Agent: h' -H 'Referer: h' -H 'Cookie: h=1' $URL"),
        (0, "curl -b a=1 -b 'b=2; c=3' --oauth2-bearer token $URL"),
        (0, "curl --basic -u me:pw http://other:x@127.0.0.1:$PORT/"),
        (0, "curl -r 0-2 -d abc $URL"),
    ]);
}

#[test]
#[rustfmt::skip]
fn urls_and_globs() {
    assert_parity(&[
        (0, "curl --url $URL/1 $URL/2 --url $URL/3 127.0.0.1:$PORT"),
        (0, "curl \"$URL/{a,b,}/[08-12:2]\" \"$URL/[a-e:2]?x[]=1\" -w '%{urlnum}'"),
        (0, "curl \"$URL/{a,b}[1-2]\" -o 'out_#2_#1_#3'"),
        (0, "curl -g \"$URL/?{a,b}[1-2]\""),
        (0, "curl $URL/a/../b/./c"),
        (0, "curl --path-as-is \"$URL/a/../b/./%2e%2e//c?d=/../e\" \"$URL?q\" $URL/.."),
        (3, "curl \"$URL/[2-1]\""),
        (3, "curl \"$URL/{a,b}/[c\""),
        (3, "curl http://127.0.0.1:99999/"),
        (1, "curl unknown://127.0.0.1:$PORT/"),
    ]);
}

#[test]
#[rustfmt::skip]
fn outputs() {
    assert_parity(&[
        (0, "curl -o one -O -o - $URL/1 \"$URL/a/b%2F..%2Fc.txt?d=/e#f\" $URL/3 $URL/4"),
        (0, "curl --remote-name-all --output-dir a/b --create-dirs $URL/one \"$URL/{two,three}\""),
        (0, "curl --output-dir out --create-dirs -o /x/y $URL"),
        (0, "curl -I -o head $URL/typed"),
        (0, "curl -D heads -o a -o b $URL/typed $URL/status/404"),
        (0, "curl -D - -o /dev/null $URL/typed"),
        (0, "curl -N -# --no-progress-meter -i $URL/typed"),
        (7, "curl -D heads -o text.txt $CLOSED"),
        (22, "curl -f -D heads -o text.txt $URL/status/404"),
        (22, "curl -fi $URL/status/500"),
        (22, "curl --fail-with-body $URL/status/400"),
        (22, "curl -f --fail-early $URL/a $URL/status/404 $URL/b"),
        (2, "curl -f --fail-with-body $URL"),
        (23, "curl -o missing/file $URL"),
        (23, "curl -o /dev/full $URL"),
    ]);
}

#[test]
#[rustfmt::skip]
fn write_out() {
    assert_parity(&[
        (0, r"curl -o /dev/null -w '%{http_code} %{response_code} %{http_version} %{method}\n' $URL/status/404"),
        (0, r"curl -w '%{size_download} %{size_header} %{size_upload} %{num_headers}\t' -d abc $URL/typed"),
        (0, r"curl -w '%{content_type}|%header{X-MANY}|%header{none}|%{header_json}' $URL/typed"),
        (0, r"curl -w '%{remote_ip} %{remote_port} %{num_connects} %{url}\n' $URL/a $URL/b"),
        (0, r"curl -w '%{redirect_url} %{num_redirects} %{time_redirect}' $URL/redirect/301/a?b"),
        (0, r"curl -Lw '%{url_effective} %{num_redirects} %{num_connects} %{size_download}' $URL/redirect/301/a"),
        (0, r"curl -w '%{size_download}' --compressed -o text $URL/gzip"),
        (0, r"curl -w '%{filename_effective} %{referer} %{time_appconnect}' -e from -O $URL/name"),
        (0, r"curl -w '%{http_version}' --cacert ca.pem $TLS_URL"),
        (0, r"curl -w '%% %x \\n \q \r%{stderr}hidden%{stdout}shown%{unknown}%{onerror}no' $URL"),
        (0, "curl -w @format $URL"),
        (7, "curl -w '%{http_code} %{time_connect} %{onerror}%{exitcode} %{size_download}' $CLOSED"),
        (22, "curl -fw '%{http_code} %{exitcode}' $URL/status/503"),
    ]);
}

#[test]
#[rustfmt::skip]
fn redirects() {
    assert_parity(&[
        (0, "curl -Li -D heads $URL/redirect/301/redirect/302/typed"),
        (0, "curl -IL $URL/redirect/303/typed"),
        (0, "curl -L -d a=1 \"$URL/redirect/{300,301,302,303,307,308}/next\""),
        (0, "curl -L --post301 --post303 -d a=1 \"$URL/redirect/{301,302,303}/next\""),
        (0, "curl -L -e 'first;auto' \"$URL/redirect/302/redirect/302/a?b#c\""),
        (0, "curl -L -u me:pw -H 'Cookie: a=1' -H 'X-Plain: 1' $URL/redirect/302/http://localhost:$PORT/"),
        (0, "curl --location-trusted -u me:pw $URL/redirect/302/http://localhost:$PORT/"),
        (0, "curl -LO --max-redirs -1 $URL/redirect/302/a/b"),
        (47, "curl -L $URL/loop"),
        (47, "curl -Li --max-redirs 1 -w '%{redirect_url} %{num_redirects}' $URL/loop"),
        (1, "curl -L $URL/redirect/302/file:///dev/null"),
        (1, "curl -Lk --proto =https --tlsv1.2 $TLS_URL/redirect/302/$URL/"),
        (0, "curl --proto -all,+http $URL"),
    ]);
}

#[test]
#[rustfmt::skip]
fn cookies() {
    let visit = "--connect-to ::127.0.0.1:$PORT";
    let hosts = "'http://{www.shop,shop,a.www.shop,other}.test/{cookies/x,cookiesx}'";
    let login = format!("{visit} -L -c jar http://www.shop.test/{{login,cookies/a}}");
    assert_parity(&[
        (0, "curl -b '' -L $URL/login $URL/logout $URL/after"),
        (0, "curl -L $URL/login"),
        (0, "curl -b missing -b extra=1 -L $URL/login"),
        (0, "curl -c /dev/null -L $URL/login"),
        // Each program reads what the other wrote.
        (0, &format!("curl {login} && real_curl {visit} -b jar {hosts}; rm jar")),
        (0, &format!("real_curl {login} && curl {visit} -b jar {hosts}; rm jar")),
        (0, &format!("real_curl {login} && sed 's/$/\\r/' jar | curl {visit} -b - {hosts}; rm jar")),
        (0, "curl -o /dev/null -c - $URL/login | grep -P '\\t'"),
        (0, "curl -c jar $URL/login && curl -b jar -c jar $URL/logout && curl -b jar $URL; rm jar"),
        (0, &format!(
            "printf '.shop.test\\tTRUE\\t/\\tFALSE\\t%s\\t%s\\t1\\n' 1 expired 4102444800 valid > jar
             printf 'shop.test\\tFALSE\\t/\\tTRUE\\t0\\tsecure\\t1\\n' >> jar
             echo 'Set-Cookie: header=1; Domain=shop.test; Path=/' >> jar
             curl {visit} -b jar http://shop.test/"
        )),
    ]);
}

#[test]
#[rustfmt::skip]
fn retries() {
    assert_parity(&[
        (0, "curl --retry 2 -o out -D heads -d a=1 $URL/flaky/503"),
        (0, "curl --retry 2 -f -w '%{http_code}' -H Expect: -T large $URL/flaky/429"),
        (0, "curl --retry 2 $URL/status/404"),
        (0, "curl --retry 2 --retry-delay 1 --retry-all-errors -o out $URL/fault/short"),
        (0, "curl --retry 2 --retry-all-errors -f $URL/flaky/404"),
        (0, "curl --retry 2 --retry-max-time 5 -o out $URL/retry-after/60"),
        (22, "curl --retry 1 -f $URL/status/500"),
        (18, "curl --retry 2 $URL/fault/short"),
        (7, "curl --retry 2 $CLOSED"),
    ]);
}

#[test]
#[rustfmt::skip]
fn connections() {
    assert_parity(&[
        (0, "curl --connect-to a.test:80:127.0.0.1:$PORT http://a.test/"),
        (0, "curl --cacert ca.pem --connect-to ::127.0.0.1:$TLS_PORT --tlsv1.3 https://service.test/"),
        (0, "curl -4 http://localhost:$PORT/"),
        (0, "curl -6 -4 http://localhost:$PORT/"),
        (7, "curl -6 $URL"),
        (0, "curl -x $URL -U me:pw $CLOSED/a"),
        (0, "curl -x $CLOSED --noproxy 'a.test,127.0.0.0/8' $URL"),
        (0, "http_proxy=$CLOSED curl --noproxy '*' $URL"),
        (0, "http_proxy=$URL no_proxy='*' curl --noproxy '' $CLOSED/a"),
        (0, "curl -x $TLS_URL --proxy-cacert ca.pem $CLOSED/a"),
        (0, "curl -x $TLS_URL --proxy-insecure $CLOSED/a"),
        (60, "curl -x $TLS_URL -k $CLOSED/a"),
    ]);
}

#[test]
#[rustfmt::skip]
fn exit_codes() {
    assert_parity(&[
        (1, "curl $URL/fault/garbage"),
        (2, "curl --no-such-flag $URL"),
        (7, "curl $CLOSED"),
        (7, "curl -x $CLOSED $URL"),
        (8, "curl $URL/fault/length"),
        (18, "curl $URL/fault/short"),
        (18, "curl -k -o /dev/null $TLS_URL/fault/short"),
        (28, "curl -m 3 $URL/fault/hang"),
        (35, "curl https://$REFUSING"),
        (45, "curl --interface 192.0.2.1 $URL"),
        (52, "curl $URL/fault/close"),
        (56, "curl $URL/fault/reset"),
        (56, "curl $URL/fault/chunk"),
        (56, "curl -x $REFUSING $TLS_URL"),
        (58, "curl -k --cert missing $TLS_URL"),
        (60, "curl $TLS_URL"),
        (60, "curl --cacert ca.pem --connect-to ::127.0.0.1:$TLS_PORT https://other.test/"),
        (61, "curl --compressed $URL/bad-gzip"),
        (77, "curl --cacert missing $TLS_URL"),
        (97, "curl -x socks5://$REFUSING $URL"),
    ]);
}

#[test]
fn a_reset_http2_stream() {
    const HEADERS: u8 = 1;
    const PREFACE_LENGTH: usize = 24;
    let server = Server::start(|conn| {
        conn.read_exact(&mut [0; PREFACE_LENGTH]).unwrap();
        // An empty SETTINGS.
        conn.send(b"\0\0\0\x04\0\0\0\0\0");
        let mut header = [0; 9];
        while conn.read_exact(&mut header).is_ok() {
            conn.read_exact(&mut vec![0; u16::from_be_bytes([header[1], header[2]]).into()])
                .unwrap();
            if header[3] == HEADERS {
                // RST_STREAM with INTERNAL_ERROR.
                conn.send([b"\0\0\x04\x03\0", &header[5..], b"\0\0\0\x02"].concat());
            }
        }
    });
    assert_parity(&[(92, &format!("curl --http2-prior-knowledge {}", server.url("/")))]);
}

#[test]
fn socks_proxies() {
    let Some(proxy) = Microsocks::start(&["-u", "me", "-P", "pw"]) else { return };
    let address = proxy.addr();
    assert_parity(&[
        (0, &format!("curl -x socks5://me:pw@{address} $URL")),
        (0, &format!("curl -x socks5h://{address} -U me:pw --cacert ca.pem $TLS_URL")),
        (97, &format!("curl -x socks5://{address} -U me:wrong $URL")),
    ]);
}
