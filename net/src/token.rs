//! Shared secrets that clients send as `authorization: Bearer TOKEN`.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use fulmen_common::Result;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::{INVALID_CREDENTIALS, read_text};

const MAX_LENGTH: usize = 4096;

/// Has no `Display` and a blank `Debug`, so that it cannot reach a log by accident.
#[derive(Clone)]
pub struct Token(Arc<str>);

impl Token {
    /// 256 random bits.
    pub fn generate() -> Self {
        Self(hex::encode(rand::random::<[u8; 32]>()).into())
    }

    /// Ignores white space around the token.
    pub fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        if !(1..=MAX_LENGTH).contains(&text.len()) || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            let rule = format!("A token must be 1 to {MAX_LENGTH} printable ASCII characters, without spaces.");
            return Err(INVALID_CREDENTIALS.error(rule));
        }
        Ok(Self(text.into()))
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::new(&read_text(path)?).map_err(|error| {
            INVALID_CREDENTIALS.error(format!("{} holds no token. {}", path.display(), error.message()))
        })
    }

    /// The time that this takes does not tell how much of `offered` is right.
    pub fn matches(&self, offered: &str) -> bool {
        self.0.as_bytes().ct_eq(offered.as_bytes()).into()
    }

    /// Whether the request carries this token.
    pub fn authorizes(&self, headers: &HeaderMap) -> bool {
        bearer(headers).is_some_and(|offered| self.matches(offered))
    }

    /// For a private file, a child's environment or a request.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// The token that a request offers.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Sends a token, if there is one, with each call of a client: `SomeClient::with_interceptor(channel, bearer)`.
#[derive(Clone, Debug, Default)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    pub fn new(token: Option<&Token>) -> Self {
        let mut value = token.and_then(|token| AsciiMetadataValue::try_from(format!("Bearer {}", token.0)).ok());
        value.iter_mut().for_each(|value| value.set_sensitive(true));
        Self(value)
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_token_authorizes_and_it_is_never_printed() {
        let token = Token::new(" s3cret\n").unwrap();
        let offers = |value: &str| token.authorizes(&HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())]));
        assert!(offers("Bearer s3cret") && offers("bearer s3cret"));
        assert!(!["s3cret", "Bearer ", "Bearer s3cre", "Bearer s3crets", "Basic s3cret"].into_iter().any(offers));
        assert!(!format!("{token:?} {:?}", Bearer::new(Some(&token))).contains("s3cret"));
        assert!(["", " \n", "two words", "é"].iter().all(|text| Token::new(text).is_err()));
    }
}
