//! Responses that break the grammar: accepted unless their framing is in doubt.

use crate::support::{CHUNKED, KEPT, OK, accepted, refused};

#[test]
fn sloppy_status_lines_are_accepted() {
    for line in [
        "HTTP/1.1 200",
        "HTTP/1.1 200 ",
        "HTTP/1.1   200   OK",
        "HTTP/1.1\t200\tOK",
        "HTTP/1.1 200OK",
        "HTTP/1.1 200 Très \x01bien",
        "HTTP/1.2 200 OK",
        "\r\n\nHTTP/1.1 200 OK",
    ] {
        let response = accepted(format!("{line}\r\nContent-Length: 2\r\n\r\nhi"));
        assert_eq!((response.status, response.persistence), (200, Some(KEPT)), "{line}");
        assert!(response.raw.starts_with(b"HTTP/"));
    }
}

#[test]
fn what_is_no_status_line_is_refused() {
    for line in ["HTTP/2 200", "HTTP/1.1 20", "HTTP/1.1 2000", "HTTP/1.1 099", "HTTP/1.1", "<p>"] {
        refused(format!("{line}\r\n\r\n"), "status line");
    }
}

#[test]
fn another_protocol_is_refused_without_waiting_for_a_blank_line() {
    refused("SSH-2.0-OpenSSH\r\n", "status line");
    refused([0x15, 3, 3, 0, 2, 2, 50], "status line");
}

#[test]
fn sloppy_fields_are_tidied() {
    for (lines, value) in [
        ("X:v\n", "v"),
        ("X \t: v \r\n", "v"),
        ("X: a\r\n  b \r\n\tc\r\n", "a b c"),
        ("X:\r\n v\r\n", "v"),
        ("X: a\r\n Content-Length: 9\r\n", "a Content-Length: 9"),
        ("X:\r\n", ""),
        ("X: é\r\n", "é"),
        ("X: a\x01b\x7f\r\n", "a?b?"),
        ("X: v\r\r\n", "v"),
        ("X: v\r\nno colon\r\n more\r\nbad name: x\r\n: x\r\n", "v"),
        (" indented: x\r\nX: v\r\n", "v"),
    ] {
        let response = accepted(format!("{OK}{lines}Content-Length: 2\n\nhi"));
        assert_eq!(response.headers["x"].as_bytes(), value.as_bytes(), "{lines:?}");
        assert_eq!((response.headers.len(), &response.body[..]), (2, &b"hi"[..]), "{lines:?}");

        let trailers = accepted(format!("{CHUNKED}0\r\n{lines}\n")).trailers.unwrap();
        assert_eq!(trailers["x"].as_bytes(), value.as_bytes(), "{lines:?}");
    }
}

#[test]
fn lines_that_put_framing_in_doubt_are_refused_by_number() {
    for line in [
        " Content-Length: 2",
        "Content-Length 2",
        "Transfer-Encoding\x0b: chunked",
        "X: a\rContent-Length: 2",
        "X: a\0b",
        "\r",
    ] {
        refused(format!("{OK}{line}\r\n\r\nhi"), "line 2 of the response head");
    }
    refused(format!("{OK}Content-Length: 2\x01\r\n\r\nhi"), "Content-Length");
    refused(format!("{OK}Content-Length: 1\r\n 2\r\n\r\nhi"), "Content-Length");
    refused(format!("{CHUNKED}0\r\nX: a\rb\r\n\r\n"), "line 1 of the trailer section");
}

#[test]
fn no_control_character_passes_for_whitespace_in_a_framing_field() {
    for control in ('\0'..' ').chain(['\x7f']).filter(|control| !"\t\r\n".contains(*control)) {
        for (name, value) in [("Content-Length", "5"), ("Transfer-Encoding", "chunked")] {
            for line in [
                format!("{control}{name}: {value}"),
                format!("{name}{control}: {value}"),
                format!("{name}: {control}{value}"),
                format!("{name}: {value}{control}"),
                format!("{name}: {value}\r\n {control}"),
            ] {
                let cause = if control == '\0' { "NUL" } else { name };
                refused(format!("{OK}{line}\r\n\r\n0\r\n\r\n"), cause);
            }
        }
    }
}

#[test]
fn sloppy_ways_to_say_chunked_are_accepted() {
    for coding in ["Chunked", "chunked, chunked", "identity,chunked", ",chunked", "\r\n chunked"] {
        let response =
            accepted(format!("{OK}Transfer-Encoding: {coding}\r\n\r\n2\r\nhi\r\n0\r\n\r\n"));
        assert_eq!(response.body, b"hi", "{coding}");
    }
}

#[test]
fn sloppy_chunk_lines_are_accepted() {
    for body in [
        "2\nhi\n0\n\n",
        "2 \t\r\nhi\r\n0 \r\n\r\n",
        "2 ; a = b\r\nhi\r\n0;\r\n\r\n",
        "00000000000000000002\r\nhi\r\n000\r\n\r\n",
        "2\r\r\nhi\r\r\n0\r\n\r\n",
    ] {
        let response = accepted(format!("{CHUNKED}{body}"));
        assert_eq!(response.body, b"hi", "{body:?}");
        assert!(response.leftover.is_empty());
    }
}
