//! What a session's cookie gives: the session's id, and the key to its credentials.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Problem;

/// A cookie's random value. The server keeps it no longer than a request lasts.
#[derive(Clone)]
pub struct Secret([u8; 32]);

fn random<const N: usize>() -> Result<[u8; N], Problem> {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map_err(|_| Problem::unavailable("the system gives no random numbers"))?;
    Ok(bytes)
}

impl Secret {
    pub fn new() -> Result<Self, Problem> {
        random().map(Self)
    }

    pub fn of_cookie(value: &str) -> Option<Self> {
        BASE64.decode(value).ok()?.try_into().ok().map(Self)
    }

    pub fn to_cookie(&self) -> String {
        BASE64.encode(self.0)
    }

    /// It may be stored and shown, since neither the cookie nor the key follows from it.
    pub fn id(&self) -> String {
        let derived = self.derive("id");
        let bytes = derived.as_ref().iter().take(16);
        bytes.map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn seal(&self, value: &impl Serialize) -> Result<String, Problem> {
        let nonce = random::<NONCE_LEN>()?;
        let seal = || {
            let mut bytes = serde_json::to_vec(value).ok()?;
            let (key, once) = (self.key()?, Nonce::assume_unique_for_key(nonce));
            (key.seal_in_place_append_tag(once, Aad::empty(), &mut bytes)).ok()?;
            Some(BASE64.encode([&nonce[..], &bytes].concat()))
        };
        seal().ok_or_else(|| Problem::unavailable("the session cannot be sealed"))
    }

    pub fn open<T: DeserializeOwned>(&self, sealed: &str) -> Option<T> {
        let mut bytes = BASE64.decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        let plain = self.key()?.open_in_place(nonce, Aad::empty(), rest).ok()?;
        serde_json::from_slice(plain).ok()
    }

    fn key(&self) -> Option<LessSafeKey> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, self.derive("key").as_ref());
        key.ok().map(LessSafeKey::new)
    }

    fn derive(&self, purpose: &str) -> hmac::Tag {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.0);
        hmac::sign(&key, purpose.as_bytes())
    }
}
