//! Objects at rest in a cache, in a fraction of the memory that they take when decoded.

mod interned;
mod text;

use std::{marker::PhantomData, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use serde::{Serialize, de::DeserializeOwned};

use self::text::Text;

/// Any object, as JSON. Clones share their memory.
#[derive(Clone, PartialEq)]
pub struct Packed<T>(Arc<Text>, PhantomData<fn() -> T>);

impl<T: Serialize + DeserializeOwned> Packed<T> {
    pub fn new(object: &T) -> Self {
        Self(Text::new(&to_json(object)).into(), PhantomData)
    }

    /// `None` only for a type that cannot read what it writes.
    pub fn unpack(&self) -> Option<T> {
        serde_json::from_slice(&self.0.bytes()).ok()
    }
}

/// A Secret. Clones share their memory.
///
/// In JSON its values would be in base64, which would hide the strings in them from [`Text`]. So the
/// JSON holds only their lengths, and they follow it as they are, each after a quote.
#[derive(Clone, PartialEq)]
pub struct PackedSecret(Arc<Text>);

impl PackedSecret {
    pub fn new(mut secret: Secret) -> Self {
        let values = Vec::from_iter(values_of(&mut secret).map(std::mem::take));
        let lengths = Vec::from_iter(values.iter().map(Vec::len));
        let mut bytes = to_json(&(secret, lengths));
        for value in values {
            bytes.push(b'"');
            bytes.extend(value);
        }
        Self(Text::new(&bytes).into())
    }

    pub fn unpack(&self) -> Secret {
        let bytes = self.0.bytes();
        let mut json = serde_json::Deserializer::from_slice(&bytes).into_iter();
        let (mut secret, lengths): (Secret, Vec<usize>) =
            json.next().and_then(Result::ok).unwrap_or_default();
        let mut quote = json.byte_offset();
        for (value, length) in values_of(&mut secret).zip(lengths) {
            value.extend_from_slice(&bytes[quote + 1..][..length]);
            quote += 1 + length;
        }
        secret
    }
}

fn values_of(secret: &mut Secret) -> impl Iterator<Item = &mut Vec<u8>> {
    let data = secret.data.iter_mut().flatten();
    data.map(|(_, value)| &mut value.0)
}

fn to_json(object: &impl Serialize) -> Vec<u8> {
    // API objects are text and maps, which always serialise.
    serde_json::to_vec(object).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use k8s_openapi::ByteString;
    use serde_json::json;

    use super::*;

    fn secret(value: &[u8]) -> Secret {
        let note = format!("a \"quoted\" {}", "é".repeat(text::LONG));
        let metadata = json!({"name": "a", "annotations": {"note": note}, "labels": {}});
        let mut secret: Secret = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        let data = [("a", value), ("empty", &b""[..]), ("z", b"\"last")];
        secret.data = Some(
            data.map(|(key, it)| (key.into(), ByteString(it.into())))
                .into(),
        );
        secret
    }

    #[test]
    fn a_secret_comes_back_as_it_was() {
        let (binary, base64) = ([0xff; text::LONG], [b'A'; text::LONG]);
        // Lenient decoders take base64 that ends in the last three too.
        let parts: [&[u8]; 9] = [
            &binary, &base64, b"\"", b"\"", b"7", b"QQ==", b"QR==", b"QQ", b"\n",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let value = (0..random.usize(..8)).flat_map(|_| parts[random.usize(..parts.len())]);
            let secret = secret(&Vec::from_iter(value.copied()));
            assert!(PackedSecret::new(secret.clone()).unpack() == secret);
        }
        assert!(PackedSecret::new(Secret::default()).unpack() == Secret::default());
    }

    #[test]
    fn text_may_end_in_a_long_piece_or_a_quote() {
        let (long, quote) = (&[0xff; text::LONG][..], &b"\""[..]);
        for parts in [
            &[][..],
            &[long],
            &[quote, long, quote, quote, long],
            &[long, quote],
        ] {
            let bytes = parts.concat();
            assert_eq!(Text::new(&bytes).bytes(), bytes);
            assert!(PackedSecret::new(secret(&bytes)).unpack() == secret(&bytes));
        }
    }

    #[test]
    fn a_credential_is_in_memory_once_and_goes_with_its_last_holder() {
        let token = "t.".repeat(500);
        let holders = || interned::holders(token.as_bytes());
        let cluster = PackedSecret::new(secret(token.as_bytes()));
        let config = json!({"bearerToken": token, "keyData": BASE64_STANDARD.encode(&token)});
        let copy = PackedSecret::new(secret(config.to_string().as_bytes()));
        assert_eq!(holders(), Some(3));
        drop(cluster);
        assert_eq!(holders(), Some(2));
        drop(copy);
        assert_eq!(holders(), None);
    }

    #[test]
    fn objects_that_differ_only_in_numbers_share_the_rest() {
        let _both = ["store-1", "store-2"].map(|name| Packed::new(&json!({"shop": name})));
        assert_eq!(interned::holders(br#"{"shop":""}"#), Some(2));
    }
}
