//! An object's `status.conditions`, written only when they change.
//!
//! The list is kept as JSON, so conditions of other writers keep fields that we do not know. A
//! write replaces the whole list, and so is conditional on the version that was read.

use std::fmt::Debug;

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::CustomObject;
use super::field_manager::FIELD_MANAGER;

/// The most that the standard schema admits.
const MESSAGE_BYTES: usize = 32_768;

/// A condition to set on an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub kind: &'static str,
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Condition {
    pub fn yes(kind: &'static str, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            kind,
            holds: true,
            reason,
            message: message.into(),
        }
    }

    pub fn no(kind: &'static str, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            kind,
            holds: false,
            reason,
            message: message.into(),
        }
    }
}

/// An object whose conditions we write.
pub trait HasConditions: Resource {
    /// Every writer's conditions, each with all its fields.
    fn stored_conditions(&self) -> &[Value];
}

/// A status of which we use only the conditions, and write some.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConditionsStatus {
    conditions: Vec<Value>,
}

impl<Spec> HasConditions for CustomObject<Spec, ConditionsStatus> {
    fn stored_conditions(&self) -> &[Value] {
        self.status.get().map_or(&[], |status| &status.conditions)
    }
}

/// What came of [`Conditions::save`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    Written,
    Unchanged,
}

/// The conditions of one object, as read and as wanted.
pub struct Conditions<'a, K> {
    object: &'a K,
    wanted: Vec<Value>,
    like_flux: bool,
}

impl<'a, K: HasConditions> Conditions<'a, K> {
    /// The transition time moves only with the status, and new conditions go last.
    pub fn of(object: &'a K) -> Self {
        Self {
            object,
            wanted: object.stored_conditions().to_vec(),
            like_flux: false,
        }
    }

    /// As Flux keeps them: with `observedGeneration`, a transition time that also moves with the
    /// reason and message, and `Ready` first, then the rest by name.
    pub fn like_flux(object: &'a K) -> Self {
        Self {
            like_flux: true,
            ..Self::of(object)
        }
    }

    pub fn get(&self, kind: &str) -> Option<&Value> {
        self.wanted
            .iter()
            .find(|condition| condition["type"] == kind)
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.get(kind)
            .is_some_and(|condition| condition["status"] == "True")
    }

    pub fn set(&mut self, condition: &Condition) {
        let message = &condition.message[..condition.message.floor_char_boundary(MESSAGE_BYTES)];
        let mut entry = json!({
            "type": condition.kind,
            "status": if condition.holds { "True" } else { "False" },
            "reason": condition.reason,
            "message": message,
        });
        let compared: &[&str] = if self.like_flux {
            &["status", "reason", "message"]
        } else {
            &["status"]
        };
        let since = self
            .get(condition.kind)
            .filter(|old| compared.iter().all(|field| old[field] == entry[field]))
            .and_then(|old| old.get("lastTransitionTime").cloned());
        entry["lastTransitionTime"] =
            since.unwrap_or_else(|| format!("{:.0}", Timestamp::now()).into());
        if let (true, Some(generation)) = (self.like_flux, self.object.meta().generation) {
            entry["observedGeneration"] = generation.into();
        }
        match self
            .wanted
            .iter_mut()
            .find(|old| old["type"] == condition.kind)
        {
            Some(old) => *old = entry,
            None => self.wanted.push(entry),
        }
        if self.like_flux {
            self.wanted
                .sort_by_cached_key(|c| (c["type"] != "Ready", c["type"].to_string()));
        }
    }

    pub fn remove(&mut self, kind: &str) {
        self.wanted.retain(|condition| condition["type"] != kind);
    }

    pub fn changed(&self) -> bool {
        self.wanted != self.object.stored_conditions()
    }

    /// Writes them if they changed. Needs `patch` on the status.
    pub async fn save(&self, api: &Api<K>) -> kube::Result<Saved>
    where
        K: Clone + DeserializeOwned + Debug,
    {
        if !self.changed() {
            return Ok(Saved::Unchanged);
        }
        let metadata = self.object.meta();
        let patch = json!({
            "metadata": {"resourceVersion": metadata.resource_version},
            "status": {"conditions": self.wanted},
        });
        let name = metadata.name.as_deref().unwrap_or_default();
        api.patch_status(
            name,
            &PatchParams::apply(FIELD_MANAGER),
            &Patch::Merge(patch),
        )
        .await?;
        Ok(Saved::Written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG_AGO: &str = "2020-01-01T00:00:00Z";

    fn object(conditions: Value) -> CustomObject<(), ConditionsStatus> {
        let object = json!({"metadata": {"generation": 7}, "status": {"conditions": conditions}});
        serde_json::from_value(object).unwrap()
    }

    fn ready() -> Value {
        json!({"type": "Ready", "status": "True", "reason": "A", "message": "m", "lastTransitionTime": LONG_AGO})
    }

    #[test]
    fn setting_what_is_stored_changes_nothing() {
        let object = object(json!([ready()]));
        let mut conditions = Conditions::of(&object);
        conditions.set(&Condition::yes("Ready", "A", "m"));
        conditions.remove("Absent");
        assert!(!conditions.changed());
    }

    #[test]
    fn the_transition_time_moves_only_with_the_status_and_other_conditions_stay_whole() {
        let foreign = json!({"type": "Other", "status": "False", "severity": "Error"});
        let object = object(json!([foreign, ready()]));
        let mut conditions = Conditions::of(&object);
        conditions.set(&Condition::yes("Ready", "B", "n"));
        assert!(conditions.changed());
        assert_eq!(conditions.wanted[1]["lastTransitionTime"], LONG_AGO);
        conditions.set(&Condition::no("Ready", "B", "n"));
        assert_ne!(conditions.wanted[1]["lastTransitionTime"], LONG_AGO);
        assert_eq!(conditions.wanted[0], foreign);
    }

    #[test]
    fn flux_conditions_are_stamped_ordered_and_move_with_the_message() {
        let object = object(json!([ready()]));
        let mut conditions = Conditions::like_flux(&object);
        for kind in ["Zebra", "Apple", "Ready"] {
            conditions.set(&Condition::yes(kind, "A", "another"));
        }
        let kinds: Vec<_> = conditions
            .wanted
            .iter()
            .map(|c| c["type"].clone())
            .collect();
        assert_eq!(kinds, ["Ready", "Apple", "Zebra"]);
        assert_eq!(conditions.wanted[0]["observedGeneration"], 7);
        assert_ne!(conditions.wanted[0]["lastTransitionTime"], LONG_AGO);
    }
}
