//! Runs a command line in bash against a scripted origin, and collects everything that it did.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use flate2::Compression;
use flate2::read::GzEncoder;
use ringfetch_tests::{Conn, Port, Request, Server, authority, payload};

use crate::support::{BINARY, Ran, TempDir, run, run_outside};

const INPUT_FILES: [(&str, &[u8]); 7] = [
    ("text.txt", b"a b\r\nc\n"),
    ("data.json", b"{\"a\": 1}\n"),
    ("page.html", b"<p>"),
    ("empty", b""),
    ("odd \"na;me\".png", b"\x89\0\xff"),
    ("format", b"code=%{http_code}\\n\nsize=%{size_download}\n"),
    ("headers", b"X-One: 1\nX-Two: 2\n"),
];

#[derive(Clone, Copy)]
pub(super) enum Program {
    Curl,
    Send,
}

/// What the server saw and what the user got, without what differs between any two clients.
#[derive(Debug, PartialEq)]
pub(super) struct Effects {
    pub(super) requests: Vec<String>,
    pub(super) stdout: String,
    pub(super) files: BTreeMap<String, String>,
    pub(super) code: Option<i32>,
}

type RequestLog = Arc<Mutex<Vec<Request>>>;

/// A line has the variables `$URL`, `$TLS_URL`, their ports `$PORT` and `$TLS_PORT`, `$CLOSED`,
/// and `$REFUSING`, an address that answers any bytes with a 400.
pub(super) struct Harness {
    plain: Server,
    tls: Server,
    refusing: Server,
    closed: Port,
    log: RequestLog,
}

impl Harness {
    pub(super) fn start() -> Self {
        let log = RequestLog::default();
        let [plain, tls] = [Port::reserve(), Port::reserve().tls_with_http2()].map(|port| {
            let log = log.clone();
            port.serve(move |conn| while serve_request(conn, &log) {})
        });
        let refusing = Server::start(|conn| {
            if conn.read(&mut [0; 4096]).is_ok() {
                conn.send("HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n");
                conn.wait_for_close();
            }
        });
        Self { plain, tls, refusing, closed: Port::reserve(), log }
    }

    /// Runs `line`, in which `curl` is `program`. Also returns standard error.
    pub(super) fn run_line(&self, program: Program, line: &str) -> (Effects, String) {
        let directory = TempDir::new();
        INPUT_FILES.iter().for_each(|(name, content)| directory.write(name, content));
        directory.write("ca.pem", authority().root_pem());
        if line.contains("large") {
            directory.write("large", payload(2 << 20));
        }
        let inputs = read_files(directory.0.path(), Path::new(""));
        let definitions = format!(
            "real_curl() {{ command curl -q -sS \"$@\"; }}
             send() {{ \"$RINGFETCH\" send -sS \"$@\"; }}
             curl() {{ {} \"$@\"; }}",
            if let Program::Curl = program { "real_curl" } else { "send" }
        );
        let mut bash = directory.program("bash");
        bash.args(["-c", &format!("{definitions}\n{line}")]).envs([
            ("RINGFETCH", BINARY.to_owned()),
            ("LC_ALL", "C.UTF-8".to_owned()),
            ("URL", self.plain.url("")),
            ("PORT", self.plain.addr().port().to_string()),
            ("TLS_URL", self.tls.url("")),
            ("TLS_PORT", self.tls.addr().port().to_string()),
            ("REFUSING", self.refusing.addr().to_string()),
            ("CLOSED", self.closed.url("")),
        ]);
        let Ran { code, stdout, stderr } = run(&mut bash);
        let mut files = read_files(directory.0.path(), Path::new(""));
        files.retain(|name, content| inputs.get(name) != Some(content));
        let requests = self.log.lock().unwrap().drain(..).map(format_request).collect();
        (Effects { requests, stdout, files, code }, stderr)
    }
}

pub(super) fn has_curl() -> bool {
    run_outside(TempDir::new().program("curl").arg("--version")).is_some()
}

fn read_files(root: &Path, directory: &Path) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for entry in root.join(directory).read_dir().unwrap() {
        let path = directory.join(entry.unwrap().file_name());
        match root.join(&path).is_dir() {
            true => files.extend(read_files(root, &path)),
            false => {
                let content = std::fs::read(root.join(&path)).unwrap();
                files.insert(path.display().to_string(), format_content(&content));
            }
        }
    }
    files
}

/// Long content is shown as a hash, so that a failure stays readable.
fn format_content(content: &[u8]) -> String {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    match content.len() {
        0..4096 => content.escape_ascii().to_string(),
        _ => BuildHasherDefault::<DefaultHasher>::default().hash_one(content).to_string(),
    }
}

fn format_request(mut request: Request) -> String {
    let boundary = request.header("content-type").and_then(|value| value.split_once("boundary="));
    let boundary = boundary.map(|(_, boundary)| boundary.to_owned());
    if let Some(boundary) = &boundary {
        let text = request.body.escape_ascii().to_string();
        request.body = text.replace(boundary, "BOUNDARY").into();
    }
    let headers = request.headers.iter().filter_map(|(name, value)| {
        let value = match (name.as_str(), &boundary) {
            ("expect" | "proxy-connection", _) => return None,
            ("user-agent", _) if value.starts_with("curl/") || value.starts_with("ringfetch/") => {
                "default".into()
            }
            ("content-length", Some(_)) => "known".into(),
            ("content-type", Some(boundary)) => value.replace(boundary, "BOUNDARY"),
            ("accept-encoding" | "cookie", _) => {
                let mut members: Vec<_> = value.split([',', ';']).map(str::trim).collect();
                members.sort();
                members.join(" ")
            }
            _ => value.clone(),
        };
        Some(format!("{name}: {value}"))
    });
    let mut headers = Vec::from_iter(headers);
    headers.sort();
    let body = format_content(&request.body);
    // curl 7.88 writes some escapes in lower case.
    format!(
        "{} {} [{}] {body}",
        request.method,
        request.target.replace("%3b", "%3B"),
        headers.join(" | ")
    )
}

/// Answers one request as the first segments of its path ask. Returns whether to read another.
fn serve_request(conn: &mut Conn, log: &RequestLog) -> bool {
    let Some(mut request) = conn.read_head() else { return false };
    let Some(body) = conn.read_body(&request) else { return false };
    request.body = body;
    let is_first = log.lock().unwrap().is_empty();
    log.lock().unwrap().push(request.clone());
    let mut segments = request.target.splitn(4, '/').skip(1);
    let [action, status, rest] = [(); 3].map(|()| segments.next().unwrap_or_default());
    let mut body = b"body".to_vec();
    let (status, headers) = match action {
        "status" => (status, String::new()),
        "flaky" => (if is_first { status } else { "200" }, String::new()),
        "retry-after" => ("503", format!("Retry-After: {status}\r\n")),
        "redirect" if rest.contains("://") => (status, format!("Location: {rest}\r\n")),
        "redirect" => (status, format!("Location: /{rest}\r\n")),
        "loop" => ("302", "Location: /loop\r\n".into()),
        "login" => ("302", "Location: /home\r\nSet-Cookie: session=7; HttpOnly\r\n".into()),
        "logout" => ("200", "Set-Cookie: session=; Max-Age=0\r\n".into()),
        "cookies" => {
            let cookies = [
                "directory=1",
                "site=2; Domain=shop.test; Path=/; Expires=Fri, 01 Jan 2100 00:00:00 GMT",
                "empty=; Path=/",
                "suffix=3; Domain=test",
                "foreign=4; Domain=other.test",
                "quoted=\"a b\"; Path=/; Max-Age=3600",
            ];
            ("200", cookies.map(|cookie| format!("Set-Cookie: {cookie}\r\n")).concat())
        }
        "typed" => ("200", "Content-Type: text/x\r\nX-Many: 1\r\nX-Many: \"2\"\r\n".into()),
        "gzip" => {
            body.clear();
            GzEncoder::new(&[b'a'; 500][..], Compression::best()).read_to_end(&mut body).unwrap();
            ("200", "Content-Encoding: gzip\r\n".into())
        }
        "bad-gzip" => ("200", "Content-Encoding: gzip\r\n".into()),
        "fault" if is_first => return send_fault(conn, status),
        _ => ("200", String::new()),
    };
    let head =
        format!("HTTP/1.1 {status} Reason\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    conn.send([head.as_bytes(), if request.method == "HEAD" { b"" } else { &body }].concat())
}

fn send_fault(conn: &mut Conn, fault: &str) -> bool {
    conn.send(match fault {
        "short" => "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nthe first part",
        "garbage" => "this is not HTTP\r\n\r\n",
        "length" => "HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n",
        "chunk" => "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        _ => "",
    });
    match fault {
        "reset" => conn.reset_on_close(),
        "hang" => conn.wait_for_close(),
        _ => {}
    }
    false
}
