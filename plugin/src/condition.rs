//! Status conditions of other systems' objects.

use fleet_core::resources;
use serde_json::Value;

/// OCM's word on whether it hears from a member.
pub const OCM_AVAILABLE: &str = "ManagedClusterConditionAvailable";

/// `Type=Status (Reason: message)`.
pub fn describe(condition: &Value) -> String {
    let field = |name| condition[name].as_str().unwrap_or_default();
    let why: Vec<_> = [field("reason"), field("message")]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect();
    let state = format!("{}={}", field("type"), field("status"));
    if why.is_empty() {
        state
    } else {
        format!("{state} ({})", why.join(": "))
    }
}

/// Succeeds if the object's condition of that type is `True`, and otherwise describes it.
pub fn require(object: &Value, kind: &str) -> Result<(), String> {
    match resources::condition(object, kind) {
        Some(condition) if condition["status"] == "True" => Ok(()),
        Some(condition) => Err(describe(condition)),
        None => Err(format!("it has no {kind} condition yet")),
    }
}
