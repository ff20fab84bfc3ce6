//! What a controller does for a rotation, besides holding its state in the keyring.

mod proof;
mod secrets;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ironkeel_core::state::keyring::Keyring;

pub use proof::{forget_trust, prove};
pub use secrets::{renew_tokens, rewrite_secrets};

/// Whether a token names the key that signs today.
fn is_current(token: &str, keyring: &Keyring) -> bool {
    let named = || {
        let header = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next()?).ok()?;
        let header: serde_json::Value = serde_json::from_slice(&header).ok()?;
        let key = ironkeel_pki::Key::from_pem(keyring.service_account_key.expose()).ok()?;
        Some(header["kid"] == *ironkeel_pki::token_key_ids(&key.public_pem()).first()?)
    };
    named().unwrap_or(false)
}
