//! Rewrites a server's certificate as `openssl` makes it by default into one that rustls can judge.
//!
//! rustls refuses three forms that psql and curl take: version 1, a server's that is marked as an authority, and one
//! with its name only in the subject. Nothing is verified here. rustls checks the chain, the dates, the purposes and
//! the constraints on the rewritten certificate, and the issuer's signature on the original.

use std::net::IpAddr;

use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName, SignatureVerificationAlgorithm, UnixTime,
};
use x509_cert::{
    Certificate, TbsCertificate, Version,
    der::{
        self, Decode, Encode,
        asn1::{Ia5String, OctetString},
        oid::{AssociatedOid, db::rfc4519::CN},
    },
    ext::{
        Extension,
        pkix::{BasicConstraints, SubjectAltName, name::GeneralName},
    },
};

#[derive(Debug)]
pub(crate) struct Rewritten {
    pub certificate: CertificateDer<'static>,
    /// The part of a certificate that its issuer signs, before and after.
    original_body: Vec<u8>,
    body: Vec<u8>,
}

impl Rewritten {
    /// The result has version 3 and is no authority. It has `name` among its alternative names if only the subject did.
    pub fn new(original: &CertificateDer<'_>, name: Option<&ServerName<'_>>) -> der::Result<Self> {
        let mut certificate = Certificate::from_der(original)?;
        let body = &mut certificate.tbs_certificate;
        let original_body = body.to_der()?;

        let mut extensions = body.extensions.clone().unwrap_or_default();
        extensions.retain(|extension| extension.extn_id != BasicConstraints::OID);
        if let Some(name) = name
            && let Some(names) = names_with_subject(body, &name.to_str())?
        {
            extensions.retain(|extension| extension.extn_id != SubjectAltName::OID);
            let extn_value = OctetString::new(names.to_der()?)?;
            extensions.push(Extension { extn_id: SubjectAltName::OID, critical: false, extn_value });
        }
        body.extensions = if extensions.is_empty() { None } else { Some(extensions) };
        body.version = Version::V3;

        let body = body.to_der()?;
        Ok(Self { certificate: certificate.to_der()?.into(), original_body, body })
    }

    pub fn adapt(&self, algorithm: &'static dyn SignatureVerificationAlgorithm) -> OnOriginal<'_> {
        OnOriginal { algorithm, rewritten: self }
    }
}

/// An algorithm that checks the signature of the rewritten certificate on what the issuer did sign.
#[derive(Debug)]
pub(crate) struct OnOriginal<'a> {
    algorithm: &'static dyn SignatureVerificationAlgorithm,
    rewritten: &'a Rewritten,
}

impl SignatureVerificationAlgorithm for OnOriginal<'_> {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let Rewritten { body, original_body, .. } = self.rewritten;
        let signed = if message == body.as_slice() { original_body.as_slice() } else { message };
        self.algorithm.verify_signature(key, signed, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}

/// The alternative names with `host` added, if the subject has it. As in libpq, the subject counts only where no
/// alternative name is a host's or an address.
fn names_with_subject(server: &TbsCertificate, host: &str) -> der::Result<Option<SubjectAltName>> {
    let mut names = server.get::<SubjectAltName>()?.map(|(_, names)| names).unwrap_or_default();
    let has_host = names.0.iter().any(|name| matches!(name, GeneralName::DnsName(_) | GeneralName::IpAddress(_)));
    let mut attributes = server.subject.0.iter().flat_map(|part| part.0.iter());
    let Some(common_name) = attributes.find(|attribute| attribute.oid == CN) else { return Ok(None) };
    if has_host || !is_name_of(common_name.value.value(), host) {
        return Ok(None);
    }
    names.0.push(match host.parse::<IpAddr>() {
        Ok(address) => address.into(),
        Err(_) => GeneralName::DnsName(Ia5String::new(host)?),
    });
    Ok(Some(names))
}

/// A `*` stands for one label, and never for a part of an address.
fn is_name_of(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(wanted), Some((_, domain))) => {
            host.parse::<IpAddr>().is_err() && wanted.eq_ignore_ascii_case(domain.as_bytes())
        }
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}

/// rustls takes any trusted certificate for an authority, and at any time. Version 1 cannot say whether it is one, so
/// it counts only if it has issued itself.
pub(crate) fn is_valid_authority(certificate: &CertificateDer<'_>, now: UnixTime) -> bool {
    let Ok(Certificate { tbs_certificate: body, .. }) = Certificate::from_der(certificate) else { return false };
    let is_authority = match body.get::<BasicConstraints>() {
        Ok(Some((_, constraints))) => constraints.ca,
        _ => body.version == Version::V1 && body.issuer == body.subject,
    };
    let from = body.validity.not_before.to_unix_duration().as_secs();
    let until = body.validity.not_after.to_unix_duration().as_secs();
    is_authority && (from..=until).contains(&now.as_secs())
}
