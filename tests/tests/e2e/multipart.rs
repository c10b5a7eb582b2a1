//! Multipart forms, as multer's parser reads them.

use std::convert::Infallible;
use std::io::{self, Cursor};

use futures_lite::stream;
use http_body_util::BodyExt;
use ringfetch::header::{CONTENT_TYPE, HeaderValue};
use ringfetch::multipart::{Form, Part};
use ringfetch::{Body, Bytes, HeaderMap};
use tower::ServiceExt;

use crate::redirects::redirecting;
use crate::support::bodies::*;
use crate::support::*;

/// A field's name, file name, media type and content.
type Field = (String, Option<String>, Option<String>, Vec<u8>);

fn parse_form(boundary: &str, body: Bytes) -> Vec<Field> {
    let mut parser = multer::Multipart::new(stream::once(Ok::<_, Infallible>(body)), boundary);
    std::iter::from_fn(|| {
        let field = block_on(parser.next_field()).unwrap()?;
        let (name, file_name) = (field.name().unwrap().into(), field.file_name().map(Into::into));
        let media_type = field.content_type().map(ToString::to_string);
        Some((name, file_name, media_type, block_on(field.bytes()).unwrap().into()))
    })
    .collect()
}

/// Posts `form` to `target`, which must end at `/echo`. Returns its fields, and whether it had a length.
fn echo_form(client: &Caller, server: &Server, target: &str, form: Form) -> (Vec<Field>, bool) {
    let response = client.send(client.post(server.url(target)).multipart(form)).unwrap();
    let head = server.requests().pop().unwrap();
    let boundary = multer::parse_boundary(head.header("content-type").unwrap()).unwrap();
    (parse_form(&boundary, response.bytes()), head.header("content-length").is_some())
}

fn build_field(name: &str, file_name: &str, media_type: &str, content: &[u8]) -> Field {
    let to_option = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    (name.into(), to_option(file_name), to_option(media_type), content.into())
}

#[apply(e2e_both_protocols)]
fn a_form_of_text_bytes_and_files_has_a_length_and_follows_a_redirect(way: Way) {
    let (server, client) = (Server::start(redirecting), way.client(builder()));
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("chart.png");
    for (bytes_length, file_length) in [(3, 0), (3, 100), (2 * MIB, 100), (100_000, 2 * MIB)] {
        std::fs::write(&path, payload(file_length)).unwrap();
        let data = Part::bytes(payload(bytes_length)).mime_str("application/x-data").unwrap();
        let form = Form::new().text("title", "é\r\n--").part("data", data.file_name("d"));
        let form = form.file("chart", &path).unwrap().text("title", "");
        let expected = vec![
            build_field("title", "", "", "é\r\n--".as_bytes()),
            build_field("data", "d", "application/x-data", &payload(bytes_length)),
            build_field("chart", "chart.png", "image/png", &payload(file_length)),
            build_field("title", "", "", b""),
        ];
        assert!(echo_form(&client, &server, "/307?/echo", form) == (expected, true));
    }
}

#[apply(e2e_both_protocols)]
fn streams_and_readers_mix_and_a_stream_is_never_polled_on_a_reader_thread(way: Way) {
    let (server, client) = (Server::standard(), way.client(builder()));
    let checked = Body::stream(stream::once_future(async {
        assert_ne!(thread::current().name(), Some("ringfetch-body"));
        io::Result::Ok("streamed")
    }));
    let form = Form::new()
        .part("a", Part::reader(Cursor::new(payload(2 * MIB))))
        .part("b", Part::stream(checked))
        .part("c", Part::reader_with_length(&b"read"[..], 4));
    let expected = vec![
        build_field("a", "", "", &payload(2 * MIB)),
        build_field("b", "", "", b"streamed"),
        build_field("c", "", "", b"read"),
    ];
    assert!(echo_form(&client, &server, "/echo", form) == (expected, false));
}

#[apply(e2e_both_protocols)]
fn a_form_is_read_no_faster_than_the_server_takes_it() {
    let server = Server::start(|conn| {
        conn.read_head();
        conn.wait_at_gate();
    });
    let client = client(builder());
    for source in Source::ALL {
        let (endless, meter) = source.endless();
        let form = Form::new().part("a", Part::stream(Source::Stream.of(&b"first"[..])));
        let form = form.part("b", Part::stream(endless));
        let pending = client.start(client.post(server.url("/")).multipart(form));
        meter.await_backpressure();
        pending.cancel();
        meter.await_drop();
    }
    server.gate().open();
}

#[apply(e2e_both_protocols)]
fn a_part_that_fails_or_cannot_be_sent_again_fails_the_request() {
    struct PanickingReader;
    impl io::Read for PanickingReader {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("no data")
        }
    }
    let server = Server::start(|conn| {
        while conn.read_request().is_some() {
            conn.send("HTTP/1.1 307 Moved\r\nLocation: /\r\nContent-Length: 0\r\n\r\n");
        }
    });
    let client = client(builder());
    for (part, kind, cause) in [
        (Part::reader_with_length(&b"abc"[..], 4), ErrorKind::Body, "declares 4 bytes, but gave 3"),
        (Part::reader_with_length(&b"abc"[..], 2), ErrorKind::Body, "declares 2 bytes, but gave 3"),
        (Part::reader(PanickingReader), ErrorKind::Body, "panicked"),
        (Part::text("abc"), ErrorKind::Redirect, "only once"),
    ] {
        let form =
            Form::new().part("a", part).part("b", Part::stream(Source::Stream.of(&b"x"[..])));
        let result = client.send(client.post(server.url("/")).multipart(form));
        assert_names(&failure(result, kind), cause);
    }
}

#[apply(e2e_both_protocols)]
fn a_form_is_the_body_of_a_tower_request() {
    let (server, client) = (Server::start(redirecting), client(builder()));
    let form = Form::new().part("a", Part::bytes(payload(MIB)));
    let boundary = form.boundary().to_owned();
    let request = http::Request::post(server.url("/308?/echo"));
    let request = request.header(CONTENT_TYPE, form.content_type()).body(Body::from(form)).unwrap();
    let response = block_on(Client::clone(&client).oneshot(request)).unwrap();
    let body = block_on(response.into_body().collect()).unwrap().to_bytes();
    assert!(parse_form(&boundary, body) == [build_field("a", "", "", &payload(MIB))]);
}

fn parse_without_server(form: Form) -> Vec<Field> {
    let boundary = form.boundary().to_owned();
    parse_form(&boundary, block_on(Body::from(form).collect()).unwrap().to_bytes())
}

#[test]
fn names_and_file_names_stay_text() {
    for (name, expected) in [
        ("a\"; other=\"b", "a%22; other=%22b"),
        ("a\r\nContent-Type: text/html\r\n\r\n\0", "a%0D%0AContent-Type: text/html%0D%0A%0D%0A%00"),
        ("a\\b\\", "a\\b%5C"),
        ("user[größe] 100%", "user[größe] 100%"),
    ] {
        let form = Form::new().part(name, Part::bytes(payload(MIB)).file_name(name));
        let fields = parse_without_server(form);
        assert_eq!((&*fields[0].0, fields[0].1.as_deref()), (expected, Some(expected)));
        assert!(fields.len() == 1 && fields[0].2.is_none() && fields[0].3 == payload(MIB));
    }
}

#[test]
fn a_part_has_one_valid_media_type() {
    for invalid in ["", "text", "text/plain\r\nX-Injected: 1"] {
        assert_names(&failure(Part::text("").mime_str(invalid), ErrorKind::Request), "media type");
    }
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("text/csv"))]);
    let form =
        Form::new().part("a", Part::text("1").mime_str("text/html").unwrap().headers(headers));
    assert_eq!(parse_without_server(form), [build_field("a", "", "text/csv", b"1")]);
}

#[test]
fn an_empty_form_is_valid_and_a_directory_is_no_file() {
    assert_eq!(parse_without_server(Form::new()), []);
    assert_ne!(Form::new().boundary(), Form::new().boundary());
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(Part::file(directory.path()).unwrap_err().kind(), io::ErrorKind::IsADirectory);
}

#[test]
fn the_error_for_a_missing_file_names_its_path() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("missing.pdf");
    let form_error = Form::new().file("report", &path).unwrap_err();
    for error in [form_error, ringfetch::Body::file(&path).unwrap_err()] {
        assert_eq!(error.kind(), io::ErrorKind::NotFound);
        assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
    }
}
