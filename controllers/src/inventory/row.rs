//! A cluster's row, as Stolostron's search API reads it, and what it is made from.

use fleet_core::labels::Labels;
use fleet_core::quantity::Quantity;
use fleet_tools::Member;
use fleet_tools::ocm::ManagedCluster;
use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde_json::{Map, Value, json};

use super::foreign::ManagedClusterInfo;

/// A cluster's row has this and its name as `uid`.
pub const UID_PREFIX: &str = "cluster__";

/// Marks a Secret's row while a ManagedCluster has the same name. Other writers' rows may then be
/// that one's, and must outlast the removal of its CRD.
pub const HIDES_MANAGED_CLUSTER: &str = "_hidesManagedCluster";

/// In a Secret's row, its namespace unless that is the default. A cluster that a change of the
/// registry namespace leaves behind is looked for there.
pub const REGISTRY: &str = "_registryNamespace";

/// The id of the hub that wrote the row. Stolostron's indexer and other hubs write such rows too.
pub const HUB: &str = "_hubId";

const ADDON_LABEL: &str = "feature.open-cluster-management.io/addon-";
pub const SEARCH_ADDON: &str = "search-collector";
const ADDONS: [&str; 9] = [
    "application-manager",
    "cert-policy-controller",
    "cluster-proxy",
    "config-policy-controller",
    "governance-policy-framework",
    "iam-policy-controller",
    "observability-controller",
    SEARCH_ADDON,
    "work-manager",
];

const INFO_KEYS: [&str; 3] = ["consoleURL", "nodes", "apiEndpoint"];
/// Keys that a condition may not take even where a row lacks them. Search authorises by `namespace`.
const OPTIONAL_KEYS: [&str; 6] = [
    "label",
    "addon",
    "namespace",
    "alias",
    "credentialExpires",
    "joinedBy",
];

pub type Row = Map<String, Value>;

/// What is kept of a ManagedCluster.
#[derive(Debug, Default, PartialEq)]
pub struct Cluster {
    created: Option<Timestamp>,
    labels: Labels,
    /// `None` if it cannot be decoded. The cluster exists all the same.
    status: Option<Status>,
}

#[derive(Debug, PartialEq)]
struct Status {
    capacity: Capacity,
    version: Option<String>,
    /// The type and status of each.
    conditions: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Capacity {
    cpu: Quantity,
    memory: Quantity,
}

/// What is kept of a ManagedClusterInfo.
#[derive(Debug, PartialEq)]
pub struct Info {
    console_url: String,
    nodes: usize,
    endpoint: String,
}

/// Whether a ManagedCluster with these labels is the hub itself.
pub fn is_hub(labels: &Labels) -> bool {
    labels
        .get("local-cluster")
        .is_some_and(|value| value == "true")
}

/// Whether the labels say that the search add-on is installed, in whatever health.
pub fn claims_search(labels: &Labels) -> bool {
    has_addon(labels, SEARCH_ADDON)
}

fn has_addon(labels: &Labels, addon: &str) -> bool {
    labels.contains_key(&format!("{ADDON_LABEL}{addon}"))
}

/// Logs a part of an object that could not be decoded.
fn decoded<T>(object: &ObjectMeta, part: &str, outcome: Result<T, &str>) -> Option<T> {
    let log = |error: &&str| {
        let cluster = object.name.as_deref();
        tracing::warn!(
            cluster,
            part,
            error,
            "cannot decode an object; what it gave the row stays as it is"
        );
    };
    outcome.inspect_err(log).ok()
}

impl Status {
    fn read(cluster: &ManagedCluster) -> Result<Self, &str> {
        let status = cluster.status.get()?;
        let capacity =
            |resource: &str| match status.capacity.as_ref().and_then(|all| all.get(resource)) {
                Some(written) => Quantity::parse(&written.0).ok_or("a capacity is not a quantity"),
                None => Ok(Quantity::default()),
            };
        let conditions = status.conditions.iter();
        Ok(Self {
            capacity: Capacity {
                cpu: capacity("cpu")?,
                memory: capacity("memory")?,
            },
            version: cluster.kubernetes_version().map(str::to_owned),
            conditions: conditions
                .map(|each| (each.kind.clone(), each.status.clone()))
                .collect(),
        })
    }
}

impl Cluster {
    pub fn read(cluster: ManagedCluster) -> Self {
        Self {
            status: decoded(&cluster.metadata, "status", Status::read(&cluster)),
            created: cluster.metadata.creation_timestamp.map(|time| time.0),
            labels: cluster.metadata.labels.unwrap_or_default(),
        }
    }

    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// Its row, with the keys of its [`Info`]; `None` if it could not be decoded.
    pub fn row(&self, name: &str, info: Row) -> Option<Row> {
        let status = self.status.as_ref()?;
        let version = status.version.as_deref();
        let mut row = common(name, self.created, &self.labels, version, status.capacity);
        row.extend(info);
        for (key, status) in &status.conditions {
            let is_taken = key.starts_with('_')
                || INFO_KEYS
                    .iter()
                    .chain(&OPTIONAL_KEYS)
                    .any(|taken| taken == key);
            if !is_taken {
                let is_known = status == "True" || status == "False";
                row.entry(storable(key)).or_insert(json!(if is_known {
                    status
                } else {
                    "Unknown"
                }));
            }
        }
        Some(row)
    }
}

impl Info {
    /// `None` if it cannot be decoded.
    pub fn read(info: &ManagedClusterInfo) -> Option<Self> {
        let spec = decoded(&info.metadata, "spec", info.spec.get())?;
        let status = decoded(&info.metadata, "status", info.status.get())?;
        Some(Self {
            console_url: status.console_url.clone().unwrap_or_default(),
            nodes: status.node_list.as_ref().map_or(0, Vec::len),
            endpoint: spec.master_endpoint.clone().unwrap_or_default(),
        })
    }

    pub fn keys(&self) -> Row {
        let values = [
            json!(storable(&self.console_url)),
            json!(self.nodes),
            json!(storable(&self.endpoint)),
        ];
        INFO_KEYS
            .map(String::from)
            .into_iter()
            .zip(values)
            .collect()
    }

    /// The keys that an `Info` once gave to a stored row.
    pub fn keys_in(stored: Option<&Row>) -> Row {
        let stored = stored.filter(|row| !is_joined_by_secret(row));
        let kept = |key: &str| Some((key.to_owned(), stored?.get(key)?.clone()));
        INFO_KEYS.into_iter().filter_map(kept).collect()
    }
}

/// The row of a cluster that a Secret stands for.
pub fn of_member(member: &Member) -> Row {
    let version = member.version.as_deref();
    let mut row = common(
        &member.name,
        member.created,
        &member.labels,
        version,
        Capacity::default(),
    );
    let keys = [
        ("joinedBy", Some("Secret".to_owned())),
        (
            "apiEndpoint",
            Some(member.endpoint.clone().unwrap_or_default()),
        ),
        ("alias", member.alias.clone()),
        (
            "credentialExpires",
            member.credential_expires.map(whole_seconds),
        ),
    ];
    row.extend(
        keys.into_iter()
            .filter_map(|(key, value)| Some((key.into(), storable(&value?).into()))),
    );
    row
}

/// Whether the row is a ManagedCluster's, or that of a Secret which hides one.
pub fn has_managed_cluster(row: &Row) -> bool {
    !is_joined_by_secret(row) || row.contains_key(HIDES_MANAGED_CLUSTER)
}

pub fn is_joined_by_secret(row: &Row) -> bool {
    row.get("joinedBy").is_some_and(|value| value == "Secret")
}

fn common(
    name: &str,
    created: Option<Timestamp>,
    labels: &Labels,
    version: Option<&str>,
    capacity: Capacity,
) -> Row {
    let mut keys = vec![
        ("kind", json!("Cluster")),
        ("kind_plural", json!("managedclusterinfos")),
        ("apigroup", json!("internal.open-cluster-management.io")),
        ("_hubClusterResource", json!(true)),
        ("name", json!(name)),
        (
            "created",
            json!(created.map(whole_seconds).unwrap_or_default()),
        ),
        ("cpu", json!(capacity.cpu.whole())),
        ("memory", json!(capacity.memory.to_string())),
        (
            "kubernetesVersion",
            json!(storable(version.unwrap_or_default())),
        ),
    ];
    if !labels.is_empty() {
        let addons = ADDONS.map(|addon| (addon, has_addon(labels, addon).to_string()));
        keys.extend([
            ("label", json!(labels)),
            ("addon", Value::from_iter(addons)),
        ]);
    }
    keys.into_iter()
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

fn whole_seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// PostgreSQL has no way to store NUL. Names and labels cannot hold one.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(status: Value) -> Option<Row> {
        let object = json!({"metadata": {"name": "east"}, "status": status});
        Cluster::read(serde_json::from_value(object).unwrap()).row("east", Row::new())
    }

    #[test]
    fn no_condition_takes_a_key_that_any_row_can_have() {
        let member = Member {
            alias: Some("a".into()),
            labels: [("a".into(), "b".into())].into(),
            credential_expires: Some(Timestamp::UNIX_EPOCH),
            ..Member::default()
        };
        let conditions: Vec<_> = (of_member(&member).keys().map(String::as_str))
            .chain(INFO_KEYS)
            .map(|key| json!({"type": key, "status": "True"}))
            .collect();
        assert_eq!(row(json!({"conditions": conditions})), row(Value::Null));
    }

    #[test]
    fn an_odd_condition_is_stored_as_unknown_and_without_nul() {
        let row = row(json!({"conditions": [{"type": "a\0", "status": "maybe"}]})).unwrap();
        assert_eq!(row["a\u{fffd}"], "Unknown");
    }

    #[test]
    fn a_capacity_may_be_written_as_a_number() {
        let row = row(json!({"capacity": {"cpu": 4, "memory": 17_179_869_184_u64}})).unwrap();
        assert_eq!(
            (&row["cpu"], &row["memory"]),
            (&json!(4), &json!("17179869184"))
        );
    }

    #[test]
    fn a_status_of_the_wrong_shape_gives_no_row() {
        for status in [
            json!("up"),
            json!({"conditions": 3}),
            json!({"capacity": {"cpu": "lots"}}),
        ] {
            assert_eq!(row(status), None);
        }
    }
}
