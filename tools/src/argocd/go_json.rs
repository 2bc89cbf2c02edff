//! JSON as Go's `encoding/json` decodes it into a struct, which is how Argo CD reads a `config`.
//!
//! serde differs in each of these: a field's name matches in any case, a repeated field adds to or
//! replaces the earlier one, and `null` changes nothing but a pointer, a list or a map. So the text
//! is first brought into one spelling here, and serde reads that.

use std::{collections::BTreeMap, fmt};

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::PAD},
    prelude::BASE64_STANDARD,
};
use fleet_core::json::Node;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::{Map, Value};

const GOS_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    PAD.with_decode_allow_trailing_bits(true),
);

pub type Fields = &'static [(&'static str, Type)];

/// A field's type in Go.
#[derive(Clone, Copy)]
pub enum Type {
    Bool,
    String,
    Bytes,
    StringList,
    StringMap,
    Struct(Fields),
    Pointer(Fields),
}

/// No variant quotes the text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    #[error("is not JSON with an object at the top")]
    Syntax,
    #[error("has a field that Argo CD cannot read: {path} must be {expected}")]
    Field {
        path: String,
        expected: &'static str,
    },
}

/// The known fields under their own names, with bytes in base64, and any others as they are.
pub fn decode(json: &[u8], fields: Fields) -> Result<Value, Undecodable> {
    let (text, mut decoded) = (String::from_utf8_lossy(json), Map::new());
    let object = Node::parse(text.as_bytes()).map_err(|_| Undecodable::Syntax)?;
    if object.exists() {
        let members = object.decode().ok_or(Undecodable::Syntax)?;
        merge(members, fields, "", &mut decoded)?;
    }
    Ok(decoded.into())
}

fn merge(
    Members(members): Members<'_>,
    fields: Fields,
    parent: &str,
    into: &mut Map<String, Value>,
) -> Result<(), Undecodable> {
    for (key, node) in members {
        // Unicode folds the long s to an s, though it is lower case already.
        let folded = key.to_lowercase().replace('ſ', "s");
        let Some(&(name, kind)) = (fields.iter()).find(|it| it.0.eq_ignore_ascii_case(&folded))
        else {
            into.insert(key, node.decode().unwrap_or_default());
            continue;
        };
        let mismatch = |expected| Undecodable::Field {
            path: format!("{parent}{name}"),
            expected,
        };
        let value = match kind {
            Type::Bool | Type::String | Type::Struct(_) if !node.exists() => continue,
            _ if !node.exists() => Ok(Value::Null),
            Type::Bool => checked::<bool>(node).ok_or("true or false"),
            Type::String => checked::<String>(node).ok_or("a string"),
            Type::Bytes => bytes(node).ok_or("base64, and not plain PEM"),
            Type::StringList => checked::<Vec<Option<String>>>(node).ok_or("a list of strings"),
            Type::StringMap => {
                checked::<BTreeMap<String, Option<String>>>(node).ok_or("a map of strings")
            }
            Type::Struct(inner) | Type::Pointer(inner) => {
                let members = node.decode().ok_or_else(|| mismatch("an object"))?;
                let mut object = match into.remove(name) {
                    Some(Value::Object(earlier)) => earlier,
                    _ => Map::new(),
                };
                merge(members, inner, &format!("{parent}{name}."), &mut object)?;
                Ok(object.into())
            }
        };
        into.insert(name.into(), value.map_err(mismatch)?);
    }
    Ok(())
}

fn checked<'a, T: Deserialize<'a>>(node: Node<'a>) -> Option<Value> {
    node.decode::<T>().and_then(|_| node.decode())
}

/// Go takes a list of numbers too, and skips line breaks in base64.
fn bytes(node: Node<'_>) -> Option<Value> {
    let bytes = match node.text() {
        Some(text) => GOS_BASE64.decode(text.replace(['\r', '\n'], "")).ok()?,
        None => node.decode()?,
    };
    Some(BASE64_STANDARD.encode(bytes).into())
}

/// An object's members in their order, repeated ones too.
struct Members<'a>(Vec<(String, Node<'a>)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
