//! A lazy, forgiving view of JSON text.
//!
//! Cluster names sit in free-form properties beside large payloads. Skipping over the text builds
//! no tree and has no depth limit, and a value of the wrong shape simply reads as absent, so one
//! odd object cannot make the whole fleet's usage unknown.

pub mod split;

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A JSON value, or the lack of one.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Node<'a>(#[serde(borrow)] Option<&'a RawValue>);

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Node<'a> {
    pub fn parse(json: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }

    pub fn exists(self) -> bool {
        self.0.is_some()
    }

    pub fn json(self) -> &'a str {
        self.0.map_or("", RawValue::get)
    }

    /// The length of its text.
    pub fn size(self) -> usize {
        self.json().len()
    }

    pub fn counts(self) -> Counts {
        Counts::of(self.json().as_bytes())
    }

    /// Several fields of an object, in one pass over it.
    pub fn fields<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        self.starting_with('{')
            .and_then(|json| {
                serde_json::Deserializer::from_str(json)
                    .deserialize_map(Pick(keys))
                    .ok()
            })
            .unwrap_or([Self::default(); N])
    }

    pub fn get(self, key: &str) -> Self {
        let [value] = self.fields([key]);
        value
    }

    pub fn items(self) -> Vec<Self> {
        self.starting_with('[')
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default()
    }

    pub fn text(self) -> Option<Cow<'a, str>> {
        let Text(text) = serde_json::from_str(self.starting_with('"')?).ok()?;
        Some(text)
    }

    pub fn decode<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0?.get()).ok()
    }

    fn starting_with(self, first: char) -> Option<&'a str> {
        self.0
            .map(RawValue::get)
            .filter(|json| json.starts_with(first))
    }
}

/// What makes a tree of some JSON large, counted without building one.
#[derive(Debug, Default, PartialEq)]
pub struct Counts {
    /// Maps and lists.
    pub containers: usize,
    /// Their entries, with an empty one counted as if it had one.
    pub values: usize,
}

impl Counts {
    pub fn of(json: &[u8]) -> Self {
        let (mut counts, mut in_string, mut bytes) = (Self::default(), false, json.iter());
        while let Some(byte) = bytes.next() {
            match byte {
                b'\\' => _ = bytes.next(),
                b'"' => in_string = !in_string,
                b'{' | b'[' if !in_string => counts.containers += 1,
                b',' if !in_string => counts.values += 1,
                _ => {}
            }
        }
        counts.values += counts.containers;
        counts
    }
}

struct Pick<'k, const N: usize>([&'k str; N]);

impl<'a, const N: usize> Visitor<'a> for Pick<'_, N> {
    type Value = [Node<'a>; N];

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = [Node::default(); N];
        while let Some(Text(key)) = map.next_key()? {
            match self.0.iter().position(|wanted| *wanted == key) {
                Some(index) => found[index] = map.next_value()?,
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_of_another_shape_reads_as_absent() {
        let node =
            Node::parse(br#" {"list": 3, "text": [], "null": null, "e\u0073c": "a\nb"}"#).unwrap();
        assert!(node.get("list").items().is_empty());
        assert_eq!(node.get("text").text(), None);
        assert!(!node.get("null").exists());
        assert!(!node.get("list").get("deeper").exists());
        assert_eq!(node.get("esc").text().unwrap(), "a\nb");
    }

    #[test]
    fn deep_nesting_beside_a_field_does_not_hide_it() {
        let json = format!(
            r#"{{"deep":{}{},"cluster":"c1"}}"#,
            "[".repeat(50_000),
            "]".repeat(50_000)
        );
        assert_eq!(
            Node::parse(json.as_bytes())
                .unwrap()
                .get("cluster")
                .text()
                .unwrap(),
            "c1"
        );
    }
}
