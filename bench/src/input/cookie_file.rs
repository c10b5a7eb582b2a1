//! Cookie files in the Netscape format, as curl's `-b` reads them and its `-c` writes them.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderName, HeaderValue};
use ringfetch::cookie::{CookieStore, Jar};
use url::Url;

use super::{bytes, format_location};

const HTTP_ONLY_PREFIX: &[u8] = b"#HttpOnly_";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The last second of the year 9999, beyond which there is no HTTP date.
const MAX_EXPIRY_SECONDS: u64 = 253_402_300_799;

/// Adds the cookies of a file to `jar`. A missing file has none, as on the first run of
/// `-b FILE -c FILE`.
pub(super) fn read_cookie_file(path: &Path, jar: &Jar) -> Result<()> {
    if path != "-" && path.try_exists().is_ok_and(|exists| !exists) {
        return Ok(());
    }
    // A cookie's value need not be UTF-8.
    for (number, line) in (1..).zip(bytes(path)?.split(|&byte| byte == b'\n')) {
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line).trim_ascii_start();
        let cookie = parse_line(line).with_context(|| format_location(path, number))?;
        if let Some((set_cookie, url)) = cookie {
            jar.set_cookies(&mut [&set_cookie].into_iter(), &url);
        }
    }
    Ok(())
}

/// The line's cookie as a `Set-Cookie` value, and a URL that may set it.
fn parse_line(line: &[u8]) -> Result<Option<(HeaderValue, Url)>> {
    ensure!(!line.contains(&b'\r'), "its lines end in a lone CR; save the file with LF or CRLF");
    let entry = line.strip_prefix(HTTP_ONLY_PREFIX).unwrap_or(line);
    if entry.is_empty() || entry.starts_with(b"#") || entry.starts_with(b"HTTP/") {
        return Ok(None);
    }
    let mut header = line.splitn(2, |&byte| byte == b':');
    match (header.next().map(HeaderName::from_bytes), header.next()) {
        (Some(Ok(name)), Some(value)) if name == "set-cookie" => Ok(parse_set_cookie(value)),
        // Another header of a file that `-D` wrote.
        (Some(Ok(_)), Some(_)) if !entry.contains(&b'\t') => Ok(None),
        _ => parse_entry(entry, entry.len() < line.len()).map(Some),
    }
}

/// Without a `Domain`, nothing says which host may get the cookie.
fn parse_set_cookie(value: &[u8]) -> Option<(HeaderValue, Url)> {
    let text = String::from_utf8_lossy(value).to_lowercase();
    let domain = text.split(';').skip(1).find_map(|part| part.trim().strip_prefix("domain="))?;
    Some((HeaderValue::from_bytes(value.trim_ascii()).ok()?, build_url(domain).ok()?))
}

fn parse_entry(entry: &[u8], is_http_only: bool) -> Result<(HeaderValue, Url)> {
    let fields: Vec<_> = entry.splitn(7, |&byte| byte == b'\t').collect();
    let [domain, includes_subdomains, path, is_secure, expiry, name, ref value @ ..] = fields[..]
    else {
        bail!("expected a cookie as 7 fields that are separated by tabs");
    };
    let value = value.first().copied().unwrap_or_default();
    let has_semicolon = [path, name, value].iter().any(|field| field.contains(&b';'));
    ensure!(!has_semicolon, "a cookie's path, name and value cannot hold a semicolon");
    let url = build_url(&String::from_utf8_lossy(domain))?;
    // curl writes a default path with a final slash, and ignores that slash when it matches.
    let path = path.strip_suffix(b"/").filter(|path| !path.is_empty()).unwrap_or(path);
    let mut attributes = String::new();
    if includes_subdomains.eq_ignore_ascii_case(b"TRUE") {
        attributes.extend(["; Domain=", url.host_str().unwrap_or_default()]);
    }
    attributes.extend(is_secure.eq_ignore_ascii_case(b"TRUE").then_some("; Secure"));
    attributes.extend(is_http_only.then_some("; HttpOnly"));
    if let Some(date) = parse_expiry(expiry)? {
        attributes.extend(["; Expires=", &date]);
    }
    let set_cookie = [name, b"=", value, b"; Path=", path, attributes.as_bytes()].concat();
    Ok((HeaderValue::try_from(set_cookie).context("the cookie holds a control character")?, url))
}

/// An HTTP date, or `None` for a session cookie. Browser extensions export fractional seconds.
fn parse_expiry(field: &[u8]) -> Result<Option<String>> {
    let seconds = match String::from_utf8_lossy(field).trim() {
        "" => 0.0,
        text => text.parse::<f64>().context("expected the expiry as Unix seconds, or 0")?,
    };
    let expiry = UNIX_EPOCH + Duration::from_secs((seconds as u64).min(MAX_EXPIRY_SECONDS));
    Ok((seconds > 0.0).then(|| httpdate::fmt_http_date(expiry)))
}

fn build_url(domain: &str) -> Result<Url> {
    let host = match domain.parse::<std::net::Ipv6Addr>() {
        Ok(address) => url::Host::Ipv6(address),
        Err(_) => url::Host::parse(domain.trim_start_matches('.')).context("bad domain")?,
    };
    Ok(Url::parse(&format!("https://{host}/"))?)
}

/// The content of a cookie file with all cookies of `jar`.
pub(crate) fn format_cookie_file(jar: &Jar) -> Vec<u8> {
    let mut content = b"# Netscape HTTP Cookie File\n\n".to_vec();
    let format_flag = |is_set| if is_set { "TRUE" } else { "FALSE" };
    for cookie in jar.list_cookies() {
        // A tab would shift the later fields.
        if [cookie.path.as_bytes(), &cookie.name, &cookie.value].iter().any(|f| f.contains(&b'\t'))
        {
            continue;
        }
        let expiry = cookie.expires.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let attributes = format!(
            "{}{}\t{}\t{}\t{}\t{}\t",
            if cookie.includes_subdomains { "." } else { "" },
            cookie.domain.trim_matches(['[', ']']),
            format_flag(cookie.includes_subdomains),
            cookie.path,
            format_flag(cookie.is_secure),
            expiry.unwrap_or_default().as_secs(),
        );
        let prefix = if cookie.is_http_only { HTTP_ONLY_PREFIX } else { b"" };
        let line = [prefix, attributes.as_bytes(), &cookie.name, b"\t", &cookie.value, b"\n"];
        content.extend(line.concat());
    }
    content
}
