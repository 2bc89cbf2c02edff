//! The `Authorization` header, kept current.

use base64::{Engine, prelude::BASE64_STANDARD};
use fleet_core::{credential::Token, login::Authorization};
use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use super::error::Error;

const TOKEN_FILE_PERIOD: SignedDuration = SignedDuration::from_mins(1);

pub struct Authorizer {
    source: Option<Authorization>,
    current: Mutex<Current>,
}

struct Current {
    header: Option<HeaderValue>,
    renew_at: Option<Timestamp>,
}

impl Authorizer {
    /// An exec plugin is no source here: `renewal` turns what it prints into a token.
    pub fn new(source: Option<Authorization>) -> Result<Self, Error> {
        let lasting = |header| Current {
            header,
            renew_at: None,
        };
        let current = match &source {
            None | Some(Authorization::Exec(_)) => lasting(None),
            Some(Authorization::Token(token)) => lasting(bearer(token)),
            Some(Authorization::TokenFile { token, .. }) => Current {
                header: bearer(token),
                renew_at: next_file_read(),
            },
            Some(Authorization::Basic { username, password }) => lasting(sensitive(format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{username}:{}", password.expose_secret()))
            ))),
            // Refreshing here would spend the user's refresh token without saving the next one.
            Some(Authorization::Provider { name, token }) => match token {
                Some(token) if token.expires().is_none_or(|at| at > Timestamp::now()) => {
                    lasting(bearer(token))
                }
                _ => return Err(Error::Provider(name.clone())),
            },
        };
        Ok(Self {
            source,
            current: Mutex::new(current),
        })
    }

    pub async fn header(&self) -> Result<Option<HeaderValue>, Error> {
        let mut current = self.current.lock().await;
        // While the file is being replaced, keep using the last token.
        if current.renew_at.is_some_and(|at| at <= Timestamp::now())
            && let Some(Authorization::TokenFile { path, .. }) = &self.source
            && let Ok(bytes) = tokio::fs::read(path).await
            && let Ok(token) = Token::new(bytes)
        {
            *current = Current {
                header: bearer(&token),
                renew_at: next_file_read(),
            };
        }
        Ok(current.header.clone())
    }
}

fn next_file_read() -> Option<Timestamp> {
    Timestamp::now().checked_add(TOKEN_FILE_PERIOD).ok()
}

fn bearer(token: &Token) -> Option<HeaderValue> {
    sensitive(format!("Bearer {}", token.expose()))
}

fn sensitive(value: String) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(value).ok()?;
    header.set_sensitive(true);
    Some(header)
}
