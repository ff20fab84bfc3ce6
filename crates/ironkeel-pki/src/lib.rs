//! Keys, certificates and their inspection. Time comes in as Unix seconds; nothing here does I/O.

mod adopt;
pub mod inspect;
mod keyring;
mod names;
pub mod sign;
mod ssh;

pub use adopt::{adopt_authority, adopt_certificate, adopt_pair, keep_apart};
pub use inspect::{
    certificates_in, inspect, inspect_all, inspect_der, public_key_pem, token_key_ids,
};
pub use keyring::{describe, new_keyring};
pub use sign::{Key, one_off_server, sign, sign_with};
pub use ssh::new_host_key;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not a certificate in PEM: {0}")]
    Unreadable(String),
    #[error("the keyring has no {0}")]
    NoAuthority(&'static str),
    #[error("the system gave no randomness, or could not make a key")]
    Crypto,
    #[error(transparent)]
    Time(#[from] time::error::ComponentRange),
    #[error(transparent)]
    X509(#[from] rcgen::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<aws_lc_rs::error::Unspecified> for Error {
    fn from(_: aws_lc_rs::error::Unspecified) -> Self {
        Self::Crypto
    }
}

/// 128 random bits, in hexadecimal.
pub fn new_token() -> Result<String> {
    Ok(hex::encode(random::<16>()?))
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(bytes)
}
