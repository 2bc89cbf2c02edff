//! Decoding the parts of an object apart.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};

use super::{Conditions, ConditionsStatus};

/// One part of an object, such as its `status`, decoded apart from the rest.
///
/// One object that cannot be decoded fails a whole list. kube's `DeserializeGuard` prevents that
/// by giving up the object; this keeps its other parts.
#[derive(Clone, Debug, PartialEq)]
pub struct Guarded<T>(Result<T, String>);

impl<T> Guarded<T> {
    /// The part, or why it cannot be decoded. One that is missing or null is the default.
    pub fn get(&self) -> Result<&T, &str> {
        self.0.as_ref().map_err(String::as_str)
    }
}

impl Guarded<ConditionsStatus> {
    /// None if the status cannot be decoded.
    pub fn conditions(&self) -> &Conditions {
        self.get()
            .map_or(Conditions::NONE, |status| &status.conditions)
    }
}

impl<T: Default> Default for Guarded<T> {
    fn default() -> Self {
        Self(Ok(T::default()))
    }
}

impl<'de, T: DeserializeOwned + Default> Deserialize<'de> for Guarded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let part = Option::<T>::deserialize(serde_json::Value::deserialize(deserializer)?);
        Ok(Self(
            part.map(Option::unwrap_or_default)
                .map_err(|error| error.to_string()),
        ))
    }
}
