//! Objects at rest in a cache, in a fraction of the memory that they take when decoded.
//!
//! Most of a cluster is its CA and its credential, and each copy of the cluster repeats both inside
//! its JSON. So long strings are kept once for the whole process, whichever objects have them. An
//! interning crate would do that part, but the ones that free their values bring a concurrent map
//! and a hasher along.

use std::{
    collections::HashSet,
    marker::PhantomData,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde::{Serialize, de::DeserializeOwned};

/// A shorter string costs more to share than to repeat.
const LONG: usize = 200;

/// Any object, as JSON. Clones share their memory.
#[derive(Clone, PartialEq)]
pub struct Packed<T>(Text, PhantomData<fn() -> T>);

impl<T: Serialize + DeserializeOwned> Packed<T> {
    pub fn new(object: &T) -> Self {
        // API objects are text and maps, which always serialise.
        let json = serde_json::to_vec(object).unwrap_or_default();
        Self(Text::new(&json), PhantomData)
    }

    /// `None` only for a type that cannot read what it writes.
    pub fn unpack(&self) -> Option<T> {
        serde_json::from_slice(&self.0.bytes()).ok()
    }
}

/// A Secret. Its values are kept as they are, since base64 would hide the strings in them. Clones
/// share their memory.
#[derive(Clone, PartialEq)]
pub struct PackedSecret {
    rest: Packed<Secret>,
    values: Arc<[Text]>,
}

impl PackedSecret {
    pub fn new(mut secret: Secret) -> Self {
        let values = secret.data.iter_mut().flat_map(|data| data.values_mut());
        let values = values.map(|value| Text::new(&std::mem::take(&mut value.0)));
        Self {
            values: values.collect(),
            rest: Packed::new(&secret),
        }
    }

    pub fn unpack(&self) -> Secret {
        let mut secret = self.rest.unpack().unwrap_or_default();
        let places = secret.data.iter_mut().flat_map(|data| data.values_mut());
        for (place, value) in places.zip(self.values.iter()) {
            *place = ByteString(value.bytes());
        }
        secret
    }
}

#[derive(Clone, PartialEq)]
struct Text {
    /// All but the long strings.
    short: Arc<[u8]>,
    /// Each long string, and its place in `short`.
    long: Box<[(usize, Interned)]>,
}

impl Text {
    fn new(bytes: &[u8]) -> Self {
        let (mut short, mut long) = (Vec::new(), Vec::new());
        for piece in bytes.split_inclusive(|&byte| byte == b'"') {
            let string = piece.strip_suffix(b"\"").unwrap_or(piece);
            match piece.strip_prefix(string).filter(|_| string.len() >= LONG) {
                Some(quote) => {
                    long.push((short.len(), Interned::new(string)));
                    short.extend_from_slice(quote);
                }
                None => short.extend_from_slice(piece),
            }
        }
        Self {
            short: short.into(),
            long: long.as_slice().into(),
        }
    }

    fn bytes(&self) -> Vec<u8> {
        let (mut bytes, mut done) = (Vec::new(), 0);
        for (place, string) in &self.long {
            bytes.extend_from_slice(&self.short[done..*place]);
            bytes.extend_from_slice(string.0.as_deref().unwrap_or_default());
            done = *place;
        }
        bytes.extend_from_slice(&self.short[done..]);
        bytes
    }
}

/// A string that is in memory once, until its last holder goes. It is `None` only while it is dropped.
#[derive(Clone, PartialEq)]
struct Interned(Option<Arc<[u8]>>);

fn interned() -> MutexGuard<'static, HashSet<Arc<[u8]>>> {
    static ALL: LazyLock<Mutex<HashSet<Arc<[u8]>>>> = LazyLock::new(Mutex::default);
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Interned {
    fn new(bytes: &[u8]) -> Self {
        let mut all = interned();
        Self(all.get(bytes).cloned().or_else(|| {
            let new = Arc::<[u8]>::from(bytes);
            all.insert(Arc::clone(&new));
            Some(new)
        }))
    }
}

impl Drop for Interned {
    fn drop(&mut self) {
        // The count falls under the lock, or the last two holders could each leave it to the other.
        let mut all = interned();
        if let Some(last) = self.0.take().filter(|it| Arc::strong_count(it) == 2) {
            all.remove(&last);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(value: &[u8]) -> Secret {
        let note = format!("a \"quoted\" {}", "é".repeat(LONG));
        let metadata = json!({"name": "a", "annotations": {"note": note}, "labels": {}});
        let mut secret: Secret = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        let data = [("empty", &b""[..]), ("value", value)];
        secret.data = Some(
            data.map(|(key, it)| (key.into(), ByteString(it.into())))
                .into(),
        );
        secret
    }

    #[test]
    fn a_secret_comes_back_as_it_was() {
        let (long, quote) = (&[0xff; LONG][..], &b"\""[..]);
        for parts in [
            &[][..],
            &[long],
            &[quote, long, quote, quote, long],
            &[long, quote],
        ] {
            let secret = secret(&parts.concat());
            assert!(PackedSecret::new(secret.clone()).unpack() == secret);
        }
        assert!(PackedSecret::new(Secret::default()).unpack() == Secret::default());
    }

    #[test]
    fn a_token_is_in_memory_once_and_goes_with_its_last_holder() {
        let token = "t".repeat(1_000);
        let holders = || {
            let all = interned();
            all.get(token.as_bytes())
                .map(|it| Arc::strong_count(it) - 1)
        };
        let cluster = PackedSecret::new(secret(token.as_bytes()));
        let config = json!({"bearerToken": token}).to_string();
        let copy = PackedSecret::new(secret(config.as_bytes()));
        assert_eq!(holders(), Some(2));
        drop(cluster);
        assert_eq!(holders(), Some(1));
        drop(copy);
        assert_eq!(holders(), None);
    }
}
