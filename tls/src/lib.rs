//! How workrole's store and builtins check a server's certificate. It is no API for others.
//!
//! rustls holds a certificate to the rules of the public web. Those that people make with `openssl` break them, though
//! curl and psql take them. So what comes from an authority that the user named is tried again, as `legacy` rewrites it.

mod legacy;

use std::{path::Path, sync::Arc};

pub use rustls;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use legacy::Rewritten;

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verify {
    Nothing,
    Issuer,
    IssuerAndName,
}

#[derive(Debug)]
pub struct Trust {
    verify: Verify,
    /// The authorities that the user named.
    named: Vec<CertificateDer<'static>>,
    /// Those and the system's.
    roots: RootCertStore,
    provider: Arc<CryptoProvider>,
}

/// The certificates of a PEM file, or why it gives none.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err("it holds no certificate in PEM form".into()),
        read => read.map_err(|error| error.to_string()),
    }
}

impl Trust {
    /// Trusts only these authorities.
    pub fn new(verify: Verify, named: Vec<CertificateDer<'static>>) -> Self {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far quicker to build than aws-lc")]
        let provider = Arc::new(crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(named.iter().cloned());
        Self { verify, named, roots, provider }
    }

    /// Trusts the system's authorities and those in `file`, for a certificate that names the server.
    pub fn system_and(file: Option<&Path>) -> Result<Self, String> {
        let mut trust = Self::new(Verify::IssuerAndName, file.map(certificates).transpose()?.unwrap_or_default());
        trust.roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        // This variable takes the place of the system's file, so the user named these too.
        if let Some(file) = std::env::var_os("SSL_CERT_FILE") {
            trust.named.extend(certificates(file.as_ref()).unwrap_or_default());
        }
        Ok(trust)
    }

    pub fn client(
        self,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
        let builder = ClientConfig::builder_with_provider(self.provider.clone()).with_protocol_versions(versions)?;
        Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(self)))
    }

    /// Checks the certificates that `host` presented, its own first.
    pub fn check(&self, chain: &[CertificateDer<'_>], host: &str) -> Result<(), Error> {
        let (server, issuers) = chain.split_first().ok_or(Error::NoCertificatesPresented)?;
        let name = ServerName::try_from(host).map_err(|_| Error::UnsupportedNameType)?;
        self.verify_server_cert(server, issuers, &name, &[], UnixTime::now()).map(drop)
    }

    fn check_standard(
        &self,
        server: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let server = ParsedCertificate::try_from(server)?;
        let algorithms = self.provider.signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&server, &self.roots, issuers, now, algorithms)?;
        self.check_name(&server, name)
    }

    /// Trusts only what the user named, and never the system's authorities.
    fn check_legacy(
        &self,
        original: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let rewritten = Rewritten::new(original, Some(name)).map_err(|_| CertificateError::BadEncoding)?;
        let server = ParsedCertificate::try_from(&rewritten.certificate)?;
        let mut roots = RootCertStore::empty();
        if self.named.contains(original) {
            // It needs no issuer. rustls looks for one only once the certificate's own dates and purposes have passed.
            match verify_server_cert_signed_by_trust_anchor(&server, &roots, &[], now, &[]) {
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {}
                outcome => outcome?,
            }
        } else {
            let authorities = self.named.iter().filter(|named| legacy::is_valid_authority(named, now));
            roots.add_parsable_certificates(authorities.cloned());
            let all = self.provider.signature_verification_algorithms.all;
            let adapted: Vec<_> = all.iter().map(|algorithm| rewritten.adapt(*algorithm)).collect();
            let algorithms: Vec<_> = adapted.iter().map(|it| it as &dyn SignatureVerificationAlgorithm).collect();
            verify_server_cert_signed_by_trust_anchor(&server, &roots, issuers, now, &algorithms)?;
        }
        self.check_name(&server, name)
    }

    fn check_name(&self, server: &ParsedCertificate<'_>, name: &ServerName<'_>) -> Result<(), Error> {
        if self.verify == Verify::IssuerAndName { verify_server_name(server, name) } else { Ok(()) }
    }
}

/// A certificate with the same key, in a form that rustls can read it from.
fn readable<'a>(server: &CertificateDer<'a>) -> Result<CertificateDer<'a>, Error> {
    match ParsedCertificate::try_from(server) {
        Ok(_) => Ok(server.clone()),
        Err(error) => Ok(Rewritten::new(server, None).map_err(|_| error)?.certificate),
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verify == Verify::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        let Err(standard) = self.check_standard(server, issuers, name, now) else {
            return Ok(ServerCertVerified::assertion());
        };
        // `Other` complains of the certificate's form, which is not what the user has to mend.
        let is_about_form = matches!(standard, Error::InvalidCertificate(CertificateError::Other(_)));
        match self.check_legacy(server, issuers, name, now) {
            Ok(()) => Ok(ServerCertVerified::assertion()),
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadEncoding))
                if !is_about_form =>
            {
                Err(standard)
            }
            Err(error) => Err(error),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, &readable(server)?, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, &readable(server)?, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
