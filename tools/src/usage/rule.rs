//! The policy's usage rules: a JSONPath that finds clusters in objects which no tool here knows.

use fleet_core::{json::Node, policy::patterns};
use serde_json::Value;
use serde_json_path::JsonPath;

use super::References;

/// A rule needs its object as a tree, in which each map takes over 600 bytes.
const MAX_CONTAINERS: usize = 50_000;
/// A query holds a list of all that it selects, and may select each value many times.
const MAX_VALUES: usize = 100_000;

/// Adds the strings, and the lists of strings, that `path` selects.
pub(super) fn select(
    path: &JsonPath,
    object: Node<'_>,
    names: &mut References,
) -> Result<(), String> {
    let counts = object.counts();
    if counts.containers > MAX_CONTAINERS {
        return Err(format!("it has more than {MAX_CONTAINERS} maps and lists"));
    }
    if counts.values > MAX_VALUES {
        return Err(format!("it has more than {MAX_VALUES} values"));
    }
    let object: Value = object.decode().ok_or("it is nested too deeply")?;
    for found in patterns::query(path, &object)? {
        let values = found
            .as_array()
            .map_or(std::slice::from_ref(found), Vec::as_slice);
        values
            .iter()
            .filter_map(Value::as_str)
            .for_each(|name| names.add_cluster(name));
    }
    Ok(())
}
