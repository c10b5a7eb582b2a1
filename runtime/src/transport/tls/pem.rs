//! Reading certificates and keys. The PEM parser's own messages quote its input, which may hold a
//! private key, so none of them is passed on.

use rustls::RootCertStore;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::{Decode, Reader, SliceReader, Tag, Tagged};

use crate::error::BoxError;

const BEGIN: &str = "-----BEGIN ";
pub(super) const INVALID_CERTIFICATE: &str =
    "a CERTIFICATE section is not a valid X.509 certificate";
const MALFORMED_BEGIN: &str = "a PEM BEGIN line is malformed";
const PKCS7: &str =
    "it holds a PKCS#7 bundle; convert it with `openssl pkcs7 -print_certs -in FILE`";
const ENCRYPTED_KEY: &str = "it is encrypted; decrypt it with `openssl pkey -in FILE -out key.pem`";

/// A certificate, and the trust settings that follow it in OpenSSL's `TRUSTED CERTIFICATE`.
pub(super) struct PemCertificate {
    pub(super) der: CertificateDer<'static>,
    pub(super) trust_settings: Vec<u8>,
}

/// Every certificate in `input`, of which there is at least one.
pub(super) fn parse_certificates(input: &[u8]) -> Result<Vec<PemCertificate>, BoxError> {
    let text = normalize_text(input);
    let mut certificates = Vec::new();
    for section in split_sections(&text, "CERTIFICATE") {
        let bytes = CertificateDer::from_pem_slice(section.as_bytes())
            .map_err(|error| describe_pem_error(&error))?;
        let der = SliceReader::new(&bytes).and_then(|mut reader| reader.tlv_bytes());
        let der = der.map_err(|_| INVALID_CERTIFICATE)?;
        let trust_settings = bytes[der.len()..].to_vec();
        certificates.push(PemCertificate { der: der.to_vec().into(), trust_settings });
    }
    // Either may hide a certificate that the loop did not see.
    let has_unmatched_end =
        text.matches("\n-----END CERTIFICATE-----").count() > certificates.len();
    let is_malformed_begin =
        |line: &str| line.starts_with(BEGIN) && line.matches("-----").count() != 2;
    let cause = if has_unmatched_end || text.lines().any(is_malformed_begin) {
        MALFORMED_BEGIN
    } else if text.contains("\n-----BEGIN PKCS7-----") {
        PKCS7
    } else if !certificates.is_empty() {
        return Ok(certificates);
    } else if text.contains("CERTIFICATE REQUEST-----") {
        "it holds a certificate signing request; use the certificate that was issued for it"
    } else if text.contains("PRIVATE KEY-----") {
        "no PEM certificate found, only a private key; check that the two are not swapped"
    } else {
        describe_binary_format(input).unwrap_or("no PEM certificate found")
    };
    Err(cause.into())
}

/// Every revocation list in `input`, of which there is at least one.
pub(super) fn parse_crls(
    input: &[u8],
) -> Result<Vec<CertificateRevocationListDer<'static>>, BoxError> {
    let text = normalize_text(input);
    let mut crls = Vec::new();
    for section in split_sections(&text, "X509 CRL") {
        let crl = CertificateRevocationListDer::from_pem_slice(section.as_bytes())
            .map_err(|error| describe_pem_error(&error))?;
        webpki::BorrowedCertRevocationList::from_der(&crl)
            .map_err(|_| "an X509 CRL section is not a valid, complete list of version 2")?;
        crls.push(crl);
    }
    if text.matches("-----END X509 CRL").count() > crls.len() {
        return Err(MALFORMED_BEGIN.into());
    }
    if crls.is_empty() {
        let cause =
            "no X509 CRL section found; convert DER with `openssl crl -inform der -in FILE`";
        return Err(cause.into());
    }
    Ok(crls)
}

/// The first private key in `input`.
pub(super) fn parse_private_key(input: &[u8]) -> Result<PrivateKeyDer<'static>, BoxError> {
    let text = normalize_text(input);
    let cause = match split_sections(&text, "PRIVATE KEY").next() {
        // PKCS#8 has the word in its label, and the traditional formats in a `Proc-Type` header.
        Some(section) if section.contains("BEGIN ENCRYPTED") || section.contains(",ENCRYPTED") => {
            ENCRYPTED_KEY
        }
        Some(section) => match PrivateKeyDer::from_pem_slice(section.as_bytes()) {
            Ok(key) => return Ok(key),
            Err(pem::Error::NoItemsFound) => "its PEM label is not that of PKCS#8, PKCS#1 or SEC1",
            Err(error) => describe_pem_error(&error),
        },
        None if text.contains("CERTIFICATE-----") => {
            "no PEM private key found, only a certificate; give the file that holds the key"
        }
        None if text.contains("PUBLIC KEY-----") => "no PEM private key found, only a public key",
        None => describe_binary_format(input).unwrap_or("no PEM private key found"),
    };
    Err(cause.into())
}

/// The public key of a certificate of any X.509 version, without its outer DER header.
pub(super) fn parse_public_key(certificate: &CertificateDer<'_>) -> Result<Vec<u8>, BoxError> {
    let mut parsed = RootCertStore::empty();
    parsed.add(certificate.clone()).map_err(|_| INVALID_CERTIFICATE)?;
    Ok(parsed.roots[0].subject_public_key_info.to_vec())
}

/// As `CertifiedKey::from_der`, which refuses the version 1 certificates that `openssl x509 -req`
/// long made by default. Whether to accept one is the server's concern.
pub(super) fn load_identity(
    chain: Vec<CertificateDer<'static>>,
    certified_key: &[u8],
    key: PrivateKeyDer<'static>,
) -> Result<CertifiedKey, BoxError> {
    let key = default_provider().key_provider.load_private_key(key).map_err(|_| {
        "it is damaged or of an unsupported type; use RSA of 2048 to 8192 bits, ECDSA on P-256, \
         P-384 or P-521, or Ed25519"
    })?;
    if key.public_key().is_some_and(|own| !own.ends_with(certified_key)) {
        return Err(
            "it does not match the client certificate, which must be the first in its chain".into(),
        );
    }
    Ok(CertifiedKey::new(chain, key))
}

pub(super) fn describe_pem_error(error: &pem::Error) -> &'static str {
    match error {
        pem::Error::IllegalSectionStart { .. } => MALFORMED_BEGIN,
        pem::Error::MissingSectionEnd { .. } => "a PEM section has no END line of its own",
        pem::Error::Base64Decode(_) => "a PEM section is not base64",
        _ => "it is not valid PEM",
    }
}

/// Removes what makes the parser skip a section without an error: a byte order mark, indentation,
/// OpenSSL's other labels for a certificate, and a missing newline between concatenated files.
/// Each line of the result follows a newline.
fn normalize_text(input: &[u8]) -> String {
    let text = String::from_utf8_lossy(input)
        .replace('\u{feff}', "")
        .replace(" TRUSTED CERTIFICATE-----", " CERTIFICATE-----")
        .replace(" X509 CERTIFICATE-----", " CERTIFICATE-----")
        .replace("----------BEGIN ", "-----\n-----BEGIN ");
    text.split(['\r', '\n']).flat_map(|line| ["\n", line.trim()]).collect()
}

/// The sections whose label ends in `label`. Each is parsed alone, since the parser drops a section
/// that has no END line when another begins.
fn split_sections(text: &str, label: &str) -> impl Iterator<Item = String> {
    let label_end = format!("{label}-");
    let sections = text.split("\n-----BEGIN ").skip(1);
    sections
        .filter(move |section| section.lines().next().is_some_and(|line| line.contains(&label_end)))
        .map(|section| format!("{BEGIN}{section}"))
}

/// Names a format other than PEM, with the command that converts it.
fn describe_binary_format(input: &[u8]) -> Option<&'static str> {
    if matches!(input, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Some("it is UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8 FILE`");
    }
    let fields = Vec::<AnyRef<'_>>::from_der(input).ok()?;
    Some(match (fields.first()?.tag(), fields.get(1)?.tag()) {
        // Version 3. A private key has version 0 or 1.
        (Tag::Integer, _) if fields[0].value() == [3] => {
            "it is PKCS#12, not PEM; convert it with `openssl pkcs12 -nodes -in FILE -out both.pem`"
        }
        (Tag::Integer, _) => {
            "it is a DER private key, not PEM; convert it with `openssl pkey -inform DER -in FILE`"
        }
        (Tag::Sequence, Tag::OctetString) => {
            "it is an encrypted DER private key; convert it with `openssl pkcs8 -inform DER -in FILE`"
        }
        (Tag::ObjectIdentifier, _) => {
            "it is a DER PKCS#7 bundle, not PEM; convert it with \
             `openssl pkcs7 -inform DER -print_certs -in FILE`"
        }
        _ => "it is DER, not PEM; convert a certificate with `openssl x509 -inform DER -in FILE`",
    })
}
