//! HTTPS clients that trust one of the cluster's CAs and nothing else.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Certificate, Client, Identity};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Builds a client that trusts the bundle in `ca_file` and presents `identity`, a certificate and
/// its key in PEM. It ignores proxy variables, and sets no timeout on requests.
pub fn client(ca_file: impl AsRef<Path>, identity: Option<&[u8]>) -> Result<Client> {
    let ca_file = ca_file.as_ref();
    client_trusting(&read(ca_file)?, identity)
        .with_context(|| format!("with {}", ca_file.display()))
}

/// Like [`client`], with the bundle itself.
pub fn client_trusting(bundle: &[u8], identity: Option<&[u8]>) -> Result<Client> {
    // In a build without `.cargo/config.toml`, a process's first random bytes take 0.1 s or far more.
    // In the first handshake, that would use up the time of every request that is under way.
    aws_lc_rs::rand::fill(&mut [0]).ok().context("there is no randomness")?;
    let roots = Certificate::from_pem_bundle(bundle).context("the CAs are not a PEM bundle")?;
    let mut builder =
        Client::builder().no_proxy().tls_certs_only(roots).connect_timeout(CONNECT_TIMEOUT);
    if let Some(pem) = identity {
        builder = builder.identity(Identity::from_pem(pem).context("unusable client certificate")?);
    }
    Ok(builder.build()?)
}

/// For a server on loopback that kubeadm has set up. Its certificate may be self-signed or expired,
/// and does not name that address.
pub fn unverified(identity: Option<&[u8]>) -> Result<Client> {
    let builder = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
    let identity =
        identity.map(Identity::from_pem).transpose().context("unusable client certificate")?;
    Ok(identity
        .into_iter()
        .fold(builder, |it, own| it.identity(own))
        .connect_timeout(CONNECT_TIMEOUT)
        .build()?)
}

/// Reads a certificate and its key into the form that [`client`] takes.
pub fn identity(cert_file: impl AsRef<Path>, key_file: impl AsRef<Path>) -> Result<Vec<u8>> {
    Ok([read(cert_file.as_ref())?, read(key_file.as_ref())?].join(&b'\n'))
}

/// Something did not answer in time, which does not show that it is down.
#[derive(Debug)]
pub struct TimedOut(pub String);

impl std::fmt::Display for TimedOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for TimedOut {}

/// The [`cause`] as an error, which is a [`TimedOut`] if the request timed out.
pub fn failure(error: &reqwest::Error) -> anyhow::Error {
    let cause = cause(error);
    if error.is_timeout() { TimedOut(cause).into() } else { anyhow::Error::msg(cause) }
}

/// The innermost cause of a failed request, which is the part that tells an operator something.
pub fn cause(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "no answer in time".to_owned();
    }
    let mut inner: &dyn std::error::Error = error;
    while let Some(source) = inner.source() {
        inner = source;
    }
    inner.to_string()
}

/// The TLS error behind a failed request, if there is one.
pub fn tls_error(error: &reqwest::Error) -> Option<&rustls::Error> {
    // An `io::Error` skips the error that it wraps when it is asked for its source.
    fn inner<'e>(&error: &&'e (dyn Error + 'static)) -> Option<&'e (dyn Error + 'static)> {
        match error.downcast_ref::<std::io::Error>() {
            Some(io) => Some(io.get_ref()?),
            None => error.source(),
        }
    }
    std::iter::successors(Some(error as &dyn Error), inner).find_map(|error| error.downcast_ref())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
