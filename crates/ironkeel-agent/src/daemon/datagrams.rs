//! The datagrams of elections: an HMAC-SHA256 tag, then the message as JSON.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::hmac;
use serde::Serialize;
use serde::de::DeserializeOwned;

const TAG: usize = 32;
pub const LONGEST_DATAGRAM: usize = 1024;
/// A resignation that is lost costs a whole timeout, so it is sent more than once.
pub const FAREWELLS: usize = 3;

/// The random number that tells one run of an election from all others.
pub fn new_run() -> Result<u64> {
    let mut run = [0; 8];
    aws_lc_rs::rand::fill(&mut run)?;
    Ok(u64::from_le_bytes(run))
}

pub struct Key(hmac::Key);

impl Key {
    pub fn read(path: &str, subject: &str) -> Result<Self> {
        let secret = std::fs::read(path).with_context(|| format!("cannot read {path}"))?;
        ensure!(!secret.is_empty(), "{path} is empty");
        Ok(Self::new(&secret, subject))
    }

    /// Derived for one subject, such as a floating address, so that no message counts for another.
    fn new(secret: &[u8], subject: &str) -> Self {
        let purpose = format!("ironkeel election 1 {subject}");
        let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), purpose.as_bytes());
        Self(hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref()))
    }

    pub fn seal(&self, message: &impl Serialize) -> Option<Vec<u8>> {
        let body = serde_json::to_vec(message).ok()?;
        Some([hmac::sign(&self.0, &body).as_ref(), &body].concat())
    }

    pub fn open<T: DeserializeOwned>(&self, datagram: &[u8]) -> Option<T> {
        let (tag, body) = datagram.split_at_checked(TAG)?;
        hmac::verify(&self.0, body, tag).ok()?;
        serde_json::from_slice(body).ok()
    }
}

#[test]
fn only_an_untouched_message_of_the_same_election_opens() {
    let open = |key: &Key, datagram: &[u8]| key.open::<String>(datagram);
    let key = Key::new(b"secret", "203.0.113.10");
    let datagram = key.seal(&"message").unwrap();
    assert_eq!(open(&key, &datagram).as_deref(), Some("message"));
    assert_eq!(open(&Key::new(b"other", "203.0.113.10"), &datagram), None);
    assert_eq!(open(&Key::new(b"secret", "203.0.113.2"), &datagram), None);
    for index in 0..datagram.len() {
        let mut changed = datagram.clone();
        changed[index] ^= 1;
        assert_eq!(open(&key, &changed).or(open(&key, &datagram[..index])), None);
    }
}
