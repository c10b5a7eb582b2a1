//! Verification of the server's certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::ext::pkix::{ExtendedKeyUsage, SubjectAltName};
use x509_cert::{Certificate, TbsCertificate};

use super::roots::Roots;

/// rustls's verification, which also accepts a certificate that is itself one of the roots. rustls
/// refuses the output of `openssl req -x509`, since it is a CA and has no subjectAltName.
#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) roots: Roots,
    /// The same roots with revocation lists, if there are any.
    pub(super) revocation: Option<Arc<WebPkiServerVerifier>>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
    pub(super) verify_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let (anchors, algorithms) = (self.roots.anchors(), self.algorithms.all);
        let chain_result = verify_server_cert_signed_by_trust_anchor(
            &parsed,
            anchors,
            intermediates,
            now,
            algorithms,
        );
        let name_result = if self.verify_name { verify_server_name(&parsed, name) } else { Ok(()) };
        if (chain_result.is_err() || name_result.is_err())
            && self.roots.contains(leaf)
            && let Ok(root) = Certificate::from_der(leaf)
        {
            check_validity_and_purpose(root.tbs_certificate(), now)?;
            if !is_named_by_common_name(root.tbs_certificate(), name) {
                name_result?;
            }
        } else {
            chain_result.and(name_result)?;
            if let Some(verifier) = self.revocation.as_ref().filter(|_| !self.roots.contains(leaf))
            {
                match verifier.verify_server_cert(leaf, intermediates, name, &[], now) {
                    // rustls checks the name last, and `name_result` has decided on that.
                    Ok(_)
                    | Err(Error::InvalidCertificate(
                        CertificateError::NotValidForName
                        | CertificateError::NotValidForNameContext { .. },
                    )) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_validity_and_purpose(
    root: &TbsCertificate,
    time: UnixTime,
) -> Result<(), CertificateError> {
    let [not_before, not_after] = [root.validity().not_before, root.validity().not_after]
        .map(|bound| UnixTime::since_unix_epoch(bound.to_unix_duration()));
    if time < not_before {
        return Err(CertificateError::NotValidYetContext { time, not_before });
    }
    if time > not_after {
        return Err(CertificateError::ExpiredContext { time, not_after });
    }
    match root.get_extension::<ExtendedKeyUsage>().map_err(|_| CertificateError::BadEncoding)? {
        Some((_, purposes)) if !purposes.0.contains(&ID_KP_SERVER_AUTH) => {
            Err(CertificateError::InvalidPurpose)
        }
        _ => Ok(()),
    }
}

/// Only for a root with no subjectAltName. In a certificate that a CA issued, the common name would
/// bypass the CA's name constraints.
fn is_named_by_common_name(root: &TbsCertificate, name: &ServerName<'_>) -> bool {
    let Ok(Some(common_name)) = root.subject().common_name() else { return false };
    let (pattern, host) = (common_name.value(), name.to_str());
    let is_match = match (pattern.strip_prefix("*."), host.split_once('.'), name) {
        (Some(domain), Some((_, parent)), ServerName::DnsName(_)) => {
            domain.contains('.') && domain.eq_ignore_ascii_case(parent)
        }
        _ => pattern.eq_ignore_ascii_case(&host),
    };
    is_match && matches!(root.get_extension::<SubjectAltName>(), Ok(None))
}
