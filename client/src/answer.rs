//! What is passed on of a server's answer.
//!
//! Any server, or a proxy before it, may echo the request, so the credential is taken out of errors
//! and warnings. A member is trusted even less than the hub: all that it sends is bounded, and the
//! credential is taken out of its objects too.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use fleet_core::{
    Credential,
    credential::Token,
    text::{printable, shortened},
};
use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode,
    header::{AUTHORIZATION, WARNING},
    request::Parts,
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use kube::core::Status;
use tower::BoxError;

use super::protobuf;

/// Above the largest object that an API server accepts.
const MAX_MEMBER_BYTES: usize = 4 << 20;
const MAX_ERROR_BYTES: usize = 1 << 20;
const MAX_MEMBER_CHARACTERS: usize = 1000;
const MAX_MEMBER_WARNINGS: usize = 10;
/// A shorter secret would match ordinary words.
const SHORTEST_IN_TEXT: usize = 8;
/// A shorter one could be part of a name, and replacing it would damage the object.
const SHORTEST_IN_OBJECT: usize = 16;

/// An answer that no healthy API server gives.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BadAnswer {
    #[error("limit exceeded: the answer is longer than {} MiB", MAX_MEMBER_BYTES >> 20)]
    TooLong,
    #[error("the UID that it gives for kube-system is malformed")]
    Id,
}

/// Marks a request to a member.
#[derive(Clone)]
struct ToMember {
    relayed: Option<Token>,
}

/// `client`, for a member: each answer is read whole, up to a limit, so it cannot serve a watch.
/// `relayed` is the credential that a gateway signs in with on the way, which is redacted too.
pub fn untrusted(client: &kube::Client, relayed: Option<&Credential>) -> kube::Client {
    let relayed = match relayed {
        Some(Credential::Token(token)) => Some(token.clone()),
        _ => None,
    };
    let (client, mark) = (client.clone(), ToMember { relayed });
    let service = tower::service_fn(move |mut request: Request<kube::client::Body>| {
        request.extensions_mut().get_or_insert(mark.clone());
        let client = client.clone();
        async move { client.send(request).await }
    });
    kube::Client::new(service, "default")
}

/// Reads the answers to one request.
pub struct Reader {
    pub is_member: bool,
    secrets: Vec<String>,
}

impl Reader {
    pub fn new(request: &Parts) -> Self {
        let member = request.extensions.get::<ToMember>();
        let relayed = member.and_then(|member| member.relayed.as_ref());
        let mut secrets = secrets_in(request.headers.get(AUTHORIZATION)).unwrap_or_default();
        secrets.extend(relayed.map(|token| token.expose().to_owned()));
        Self {
            is_member: member.is_some(),
            secrets,
        }
    }

    pub fn warnings(&self, headers: &HeaderMap) -> Vec<String> {
        let texts = headers.get_all(WARNING).iter().filter_map(warning_text);
        let most = if self.is_member {
            MAX_MEMBER_WARNINGS
        } else {
            usize::MAX
        };
        texts.take(most).map(|text| self.clean(&text)).collect()
    }

    /// The whole of a member's successful answer.
    pub async fn success(&self, response: Response<Incoming>) -> Result<Response<Bytes>, BoxError> {
        let (head, body) = response.into_parts();
        let body = match Limited::new(body, MAX_MEMBER_BYTES).collect().await {
            Err(error) if error.is::<LengthLimitError>() => return Err(BadAnswer::TooLong.into()),
            body => body?.to_bytes(),
        };
        Ok(Response::from_parts(head, self.redact_body(&body).into()))
    }

    /// JSON has many spellings of a string, so a body with escapes is first written again in ours.
    fn redact_body(&self, body: &[u8]) -> String {
        let escaped = body
            .contains(&b'\\')
            .then(|| serde_json::from_slice::<serde_json::Value>(body));
        let text = match escaped {
            Some(Ok(value)) => value.to_string(),
            _ => String::from_utf8_lossy(body).into_owned(),
        };
        let secrets = self
            .secrets
            .iter()
            .filter(|one| one.len() >= SHORTEST_IN_OBJECT);
        secrets.fold(text, |text, secret| {
            let quoted = serde_json::Value::from(secret.as_str()).to_string();
            text.replace(&quoted[1..quoted.len() - 1], "[redacted]")
        })
    }

    /// Makes every failure a `Status` with its true code. Other bodies, such as a proxy's error
    /// page, are dropped. Redirects are not followed.
    pub async fn failure(&self, response: Response<Incoming>) -> Result<Response<Bytes>, BoxError> {
        let (mut head, body) = response.into_parts();
        let body = Limited::new(body, MAX_ERROR_BYTES).collect().await;
        let body = body.map(|body| body.to_bytes()).unwrap_or_default();
        let mut status = serde_json::from_slice::<Status>(&body)
            .ok()
            .or_else(|| protobuf::status(&body))
            .filter(|status| !status.message.is_empty())
            .unwrap_or_else(|| {
                let reason = head.status.canonical_reason().unwrap_or_default();
                let message = format!("the server answered {}", head.status);
                Status::failure(&message, &reason.replace(' ', ""))
            });
        if self.is_member {
            status = Status::failure(&status.message, &self.clean(&status.reason));
        }
        status.message = self.clean(&status.message);
        status.code = head.status.as_u16();
        // kube takes anything under 400 for success.
        if status.code < 400 {
            head.status = StatusCode::BAD_GATEWAY;
        }
        Ok(Response::from_parts(
            head,
            serde_json::to_vec(&status)?.into(),
        ))
    }

    /// Redacts first, since a cut could leave half of a secret. A member's text is escaped here, so
    /// that it is safe in every log, Event and condition that quotes it.
    fn clean(&self, text: &str) -> String {
        let text = self.redact(text);
        if self.is_member {
            printable(&shortened(&text, MAX_MEMBER_CHARACTERS)).into_owned()
        } else {
            text
        }
    }

    fn redact(&self, text: &str) -> String {
        let secrets = self
            .secrets
            .iter()
            .filter(|one| one.len() >= SHORTEST_IN_TEXT);
        secrets.fold(text.to_owned(), |text, secret| {
            text.replace(secret, "[redacted]")
        })
    }
}

/// The header's token, or its user and password as they were sent and the password in the clear.
fn secrets_in(authorization: Option<&HeaderValue>) -> Option<Vec<String>> {
    let header = str::from_utf8(authorization?.as_bytes()).ok()?;
    let (scheme, sent) = header.split_once(' ')?;
    let mut secrets = vec![sent.to_owned()];
    if scheme == "Basic" {
        let pair = String::from_utf8(BASE64_STANDARD.decode(sent).ok()?).ok()?;
        secrets.push(pair.split_once(':')?.1.to_owned());
    }
    Some(secrets)
}

/// The text of `299 - "text"`.
fn warning_text(header: &HeaderValue) -> Option<String> {
    let header = String::from_utf8_lossy(header.as_bytes());
    let mut characters = header.strip_prefix("299 ")?.split_once('"')?.1.chars();
    let mut text = String::new();
    loop {
        match characters.next()? {
            '"' => return Some(text),
            '\\' => text.push(characters.next()?),
            other => text.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_unquoted() {
        assert_eq!(
            warning_text(&HeaderValue::from_static(r#"299 - "a \"b\" c""#)).unwrap(),
            r#"a "b" c"#
        );
        assert_eq!(
            warning_text(&HeaderValue::from_static("110 - \"stale\"")),
            None
        );
    }

    #[test]
    fn a_token_is_redacted_however_json_spells_it() {
        let request = Request::get("/").header(AUTHORIZATION, "Bearer abcdefgh/0123456789");
        let reader = Reader::new(&request.body(()).unwrap().into_parts().0);
        let body = br#"["abcdefgh\/0123456789","\u0061bcdefgh/0123456789"]"#;
        assert_eq!(reader.redact_body(body), r#"["[redacted]","[redacted]"]"#);
    }

    #[test]
    fn a_password_is_redacted_as_sent_and_in_the_clear() {
        let sent = BASE64_STANDARD.encode("me:long-password");
        let request = Request::get("/").header(AUTHORIZATION, format!("Basic {sent}"));
        let reader = Reader::new(&request.body(()).unwrap().into_parts().0);
        assert_eq!(
            reader.clean(&format!("{sent} is me:long-password")),
            "[redacted] is me:[redacted]"
        );
    }
}
