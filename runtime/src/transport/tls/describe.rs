//! Messages for rustls's errors, most of which display themselves in `Debug` form.

use std::fmt::Debug;

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription, CertificateError, Error, InvalidMessage};
use x509_cert::der::DateTime;

const ADD_SUBJECT_ALT_NAME: &str =
    "reissue it with `-addext subjectAltName=DNS:HOST` (or `IP:ADDRESS`)";
/// How many of a certificate's names a message lists.
const MAX_LISTED_NAMES: usize = 8;

pub(super) fn describe_error(error: &Error) -> String {
    match error {
        Error::InvalidCertificate(error) => describe_certificate_error(error),
        Error::AlertReceived(alert) => describe_alert(*alert),
        Error::InvalidMessage(InvalidMessage::HandshakePayloadTooLarge) => {
            "a TLS handshake message is over the limit of 64 KiB".into()
        }
        Error::InvalidMessage(cause) => {
            format!("received a malformed message: {}", to_words(cause))
        }
        Error::PeerIncompatible(cause) => {
            format!("the server is incompatible: {}", to_words(cause))
        }
        Error::PeerMisbehaved(cause) => {
            format!("the server violated the protocol: {}", to_words(cause))
        }
        Error::InappropriateMessage { got_type, .. } => {
            format!("received an unexpected {} record", to_words(got_type))
        }
        Error::InappropriateHandshakeMessage { got_type, .. } => {
            format!("received an unexpected {} message", to_words(got_type))
        }
        Error::InvalidCertRevocationList(cause) => {
            format!("invalid certificate revocation list: {}", to_words(cause))
        }
        Error::InvalidEncryptedClientHello(cause) => {
            format!("Encrypted Client Hello failed: {}", to_words(cause))
        }
        Error::InconsistentKeys(cause) => format!("invalid client key: {}", to_words(cause)),
        error => error.to_string(),
    }
}

fn describe_certificate_error(error: &CertificateError) -> String {
    let problem = match error {
        CertificateError::UnknownIssuer => {
            return "no trusted root certificate vouches for the server (its root may need adding, \
                    it may have left out an intermediate certificate, or the system may have no roots)"
                .into();
        }
        CertificateError::NotValidForNameContext { expected, presented } => {
            format!("is not valid for {}: {}", expected.to_str(), describe_names(presented))
        }
        CertificateError::ExpiredContext { not_after, .. } => {
            format!("expired at {}", format_time(*not_after))
        }
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!("is not valid before {}; check the system clock", format_time(*not_before))
        }
        CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. } => {
            "has an extendedKeyUsage without serverAuth".into()
        }
        CertificateError::Revoked => "or one in its chain is revoked".into(),
        CertificateError::UnknownRevocationStatus => {
            "or one in its chain has an issuer for which no revocation list was added".into()
        }
        CertificateError::BadSignature => {
            "does not match a signature: the server has another key, or the trusted root is \
             another certificate of the same name"
                .into()
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "uses an unsupported key type or signature algorithm, such as SHA-1".into()
        }
        CertificateError::Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::CaUsedAsEndEntity) => {
                "is a CA certificate, as self-signed ones often are, and is not a trusted root; \
                 add that exact certificate as a root"
                    .into()
            }
            Some(webpki::Error::UnsupportedCertVersion) => {
                format!("is X.509 version 1, which has no subjectAltName; {ADD_SUBJECT_ALT_NAME}")
            }
            Some(cause) => format!("is invalid: {}", to_words(cause)),
            None => format!("is invalid: {other}"),
        },
        cause => format!("is invalid: {}", to_words(cause)),
    };
    format!("the server's certificate {problem}")
}

/// rustls gives each name as `DnsName("a.test")` or `IpAddress(::1)`.
fn describe_names(presented: &[String]) -> String {
    let mut names: Vec<_> = presented
        .iter()
        .filter_map(|name| name.strip_prefix("DnsName(").or(name.strip_prefix("IpAddress(")))
        .map(|name| name.trim_matches(['"', ')']).escape_default().to_string())
        .collect();
    if names.is_empty() {
        return format!("it has no subjectAltName for a host; {ADD_SUBJECT_ALT_NAME}");
    }
    if names.len() > MAX_LISTED_NAMES {
        let omitted_count = names.drain(MAX_LISTED_NAMES..).count();
        names.push(format!("and {omitted_count} more"));
    }
    format!("its subjectAltName has {}", names.join(", "))
}

fn describe_alert(alert: AlertDescription) -> String {
    let hint = match alert {
        AlertDescription::CertificateRequired => ": it requires a client certificate",
        AlertDescription::UnknownCA => ": it does not trust the client certificate's issuer",
        AlertDescription::ProtocolVersion => ": it supports none of the offered TLS versions",
        AlertDescription::NoApplicationProtocol => {
            ": it may lack HTTP/2 where that is required, or speak only HTTP/2"
        }
        AlertDescription::HandshakeFailure => {
            ": it may require a client certificate, or support none of the offered cipher suites"
        }
        _ => "",
    };
    format!("the server sent alert {} ({}){hint}", u8::from(alert), to_words(&alert))
}

fn format_time(time: UnixTime) -> String {
    let date = DateTime::from_unix_duration(std::time::Duration::from_secs(time.as_secs()));
    date.map_or_else(|_| format!("Unix time {}", time.as_secs()), |date| date.to_string())
}

/// The name of an enum's variant as lower-case words, without its fields.
fn to_words(variant: &impl Debug) -> String {
    let (mut words, mut previous) = (String::new(), 'A');
    for character in format!("{variant:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if character.is_ascii_uppercase() && !previous.is_ascii_uppercase() {
            words.push(' ');
        }
        words.push(character.to_ascii_lowercase());
        previous = character;
    }
    words
}
