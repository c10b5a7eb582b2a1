//! The certificates that a client trusts.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::{env, fs};

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use x509_cert::der::asn1::{AnyRef, ObjectIdentifier};
use x509_cert::der::oid::db::rfc5280::{ANY_EXTENDED_KEY_USAGE, ID_KP_SERVER_AUTH};
use x509_cert::der::{self, Decode, Tag, TagNumber, Tagged};

use super::pem;
use crate::error::BoxError;

static SYSTEM_ROOTS: Mutex<Option<Roots>> = Mutex::new(None);

#[derive(Clone, Debug)]
pub(super) struct Roots {
    anchors: RootCertStore,
    /// The same certificates in full, since a server may present one of them as its own.
    certificates: Vec<Arc<[u8]>>,
}

impl Roots {
    pub(super) fn new() -> Self {
        Self { anchors: RootCertStore::empty(), certificates: Vec::new() }
    }

    /// Read once for the process, since it takes some milliseconds. A reading that found none, or
    /// that ran out of descriptors on the way, is not remembered.
    pub(super) fn load_system() -> Self {
        if let Some(roots) = &*SYSTEM_ROOTS.lock().unwrap_or_else(PoisonError::into_inner) {
            return roots.clone();
        }
        let warn = |cause: BoxError| log::warn!("reading the system's TLS roots: {cause}");
        let (mut roots, found) = (Self::new(), rustls_native_certs::load_native_certs());
        for error in &found.errors {
            warn(match &error.kind {
                rustls_native_certs::ErrorKind::Pem(error) => pem::describe_pem_error(error).into(),
                _ => error.to_string().into(),
            });
        }
        for certificate in found.certs {
            roots.add_certificate(certificate).unwrap_or_else(warn);
        }
        // rustls-native-certs skips a certificate after a byte order mark or with trust settings.
        let path = env::var_os("SSL_CERT_FILE").map(PathBuf::from).filter(|path| path.is_file());
        if let Some(Ok(bytes)) = path.map(fs::read) {
            roots.add_pem(&bytes).unwrap_or_else(warn);
        }
        for bytes in list_directory_files().into_iter().filter_map(|path| fs::read(path).ok()) {
            // Such a directory also holds keys and revocation lists.
            if String::from_utf8_lossy(&bytes).contains("CERTIFICATE-----") {
                roots.add_pem(&bytes).unwrap_or_else(warn);
            }
        }
        if !roots.anchors.is_empty() && !found.errors.iter().any(is_transient) {
            *SYSTEM_ROOTS.lock().unwrap_or_else(PoisonError::into_inner) = Some(roots.clone());
        }
        roots
    }

    /// Makes the next [`load_system`](Self::load_system) read the files again.
    pub(super) fn forget_system() {
        SYSTEM_ROOTS.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    pub(super) fn add_pem(&mut self, input: &[u8]) -> Result<(), BoxError> {
        let mut has_trusted = false;
        for certificate in pem::parse_certificates(input)? {
            let is_trusted = is_trusted_for_servers(&certificate.trust_settings);
            if is_trusted.map_err(|_| "a certificate's OpenSSL trust settings are malformed")? {
                self.add_certificate(certificate.der)?;
                has_trusted = true;
            }
        }
        if !has_trusted {
            return Err("its OpenSSL trust settings exclude serverAuth; change them with \
                        `openssl x509 -in FILE -clrreject -addtrust serverAuth`"
                .into());
        }
        Ok(())
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.anchors.extend(other.anchors.roots);
        self.certificates.extend(other.certificates);
    }

    pub(super) fn anchors(&self) -> &RootCertStore {
        &self.anchors
    }

    pub(super) fn contains(&self, certificate: &[u8]) -> bool {
        self.certificates.iter().any(|own| **own == *certificate)
    }

    pub(super) fn add_certificate(
        &mut self,
        certificate: CertificateDer<'_>,
    ) -> Result<(), BoxError> {
        if !self.contains(&certificate) {
            let bytes = Arc::from(&*certificate);
            self.anchors.add(certificate).map_err(|_| pem::INVALID_CERTIFICATE)?;
            self.certificates.push(bytes);
        }
        Ok(())
    }
}

/// The files in the directories of `SSL_CERT_DIR`, each once however many links it has.
fn list_directory_files() -> BTreeSet<PathBuf> {
    let directories = env::var_os("SSL_CERT_DIR").unwrap_or_default();
    let entries = env::split_paths(&directories).flat_map(fs::read_dir).flatten().flatten();
    entries.flat_map(|entry| entry.path().canonicalize()).filter(|path| path.is_file()).collect()
}

/// Applies OpenSSL's `X509_CERT_AUX`: a SEQUENCE of the trusted purposes and a `[0]` of the rejected
/// ones, both optional.
fn is_trusted_for_servers(trust_settings: &[u8]) -> der::Result<bool> {
    if trust_settings.is_empty() {
        return Ok(true);
    }
    let mut is_trusted = true;
    for field in Vec::<AnyRef<'_>>::from_der(trust_settings)? {
        let lists_servers = || -> der::Result<bool> {
            let purposes: Vec<ObjectIdentifier> =
                AnyRef::new(Tag::Sequence, field.value())?.decode_as()?;
            Ok(purposes.contains(&ID_KP_SERVER_AUTH) || purposes.contains(&ANY_EXTENDED_KEY_USAGE))
        };
        is_trusted &= match field.tag() {
            Tag::Sequence => lists_servers()?,
            Tag::ContextSpecific { number: TagNumber(0), .. } => !lists_servers()?,
            _ => true,
        };
    }
    Ok(is_trusted)
}

fn is_transient(error: &rustls_native_certs::Error) -> bool {
    matches!(&error.kind, rustls_native_certs::ErrorKind::Io { inner, .. }
        if matches!(inner.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)))
}
