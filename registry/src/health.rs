//! The `health` controller's verdicts: where they are stored, and whether they still count.
//!
//! A verdict is written only when it changes, so its age says nothing. Instead the controller marks
//! the Lease that it renews anyway, for as long as it keeps every verdict up to date.

use fleet_core::{
    keys::{self, SYSTEM_NAMESPACE, annotation},
    secret::SecretView,
    version::Version,
};
use fleet_tools::Cluster;
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use kube::{Client, Resource, ResourceExt, client::Body};
use serde_json::json;

use crate::{
    dry_run::DryRun,
    error::{Context, Error, Result},
    registry::Registry,
};

/// What is shown in place of a verdict that no controller keeps up to date.
pub const UNKNOWN: &str = "Unknown";

/// What [`record`] writes, and what the `publish` controller records of the copies.
const OBSERVED: [&str; 3] = [
    annotation::HEALTH,
    annotation::VERSION,
    annotation::COPY_LIMITS,
];

/// Stores a verdict, and the version that the member gave.
///
/// It is no edit: it stops no rename, and the command whose conditional write it spoils starts over.
pub async fn record(
    registry: &Registry,
    mut cluster: Cluster,
    verdict: &str,
    version: Option<&Version>,
) -> Result<()> {
    let mut changes = json!({"annotations": {annotation::HEALTH: verdict}});
    if let Some(version) = version {
        changes["annotations"][annotation::VERSION] = json!(version.to_annotation());
    }
    cluster.forget_version();
    let write = registry.patch(&mut cluster, changes, DryRun::Off);
    registry.deadline().run(write).await
}

/// If an operation that read `before` has lost to a new observation, the Secret as it is now. The
/// operation has undone its work, so it can start over as a user would.
pub(crate) async fn overtook<T>(
    registry: &Registry,
    before: Option<&Secret>,
    outcome: &Result<T>,
) -> Option<Secret> {
    let (before, Error::Conflict | Error::HalfRenamed { .. }) =
        (before?, outcome.as_ref().err()?.root())
    else {
        return None;
    };
    let name = before.name_any().parse().ok()?;
    let now = registry
        .deadline()
        .run(registry.secret(&name))
        .await
        .ok()??;
    let (old, new) = (SecretView::from(before), SecretView::from(&now));
    let is_observed = |key| old.annotation(key) != new.annotation(key);
    let is_same = now.uid() == before.uid() && old.data == new.data && old.labels == new.labels;
    (is_same && OBSERVED.into_iter().any(is_observed)).then_some(now)
}

/// Whether a controller vouches for the verdicts now. A user who may not read its Lease cannot
/// tell, and gets `false`.
pub async fn is_current(hub: &Client) -> Result<bool> {
    const DOING: &str = "cannot read the controllers' Lease";
    let leases = Lease::url_path(&(), Some(SYSTEM_NAMESPACE));
    let request = http::Request::get(format!("{leases}/{}", keys::CONTROLLERS));
    let request = request.body(Body::empty());
    let answer = hub.send(request.map_err(kube::Error::HttpError)?).await;
    let (head, body) = answer.context(DOING)?.into_parts();
    if !head.status.is_success() {
        return Ok(false);
    }
    let body = body.collect_bytes().await.context(DOING)?;
    let lease = serde_json::from_slice(&body).map_err(kube::Error::SerdeError);
    // The Lease has the API server's time of its last write, so our own clock plays no part.
    let date = head.headers.get(http::header::DATE);
    let now = date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
    Ok(vouches(
        &lease.context(DOING)?,
        now.unwrap_or_else(Timestamp::now),
    ))
}

fn vouches(lease: &Lease, now: Timestamp) -> bool {
    let spec = lease.spec.clone().unwrap_or_default();
    let writes = lease.managed_fields().iter();
    let renewals = writes.filter(|write| write.manager.as_deref() == Some(keys::CONTROLLERS));
    let renewed = renewals
        .filter_map(|write| Some(write.time.as_ref()?.0))
        .max();
    let lasts = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or(0).into());
    lease.annotations().contains_key(annotation::HEALTH_CURRENT)
        && spec
            .holder_identity
            .is_some_and(|holder| !holder.is_empty())
        && renewed
            .or(spec.renew_time.map(|time| time.0))
            .is_some_and(|renewed| now.duration_since(renewed) <= lasts)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    #[test]
    fn a_secret_that_has_become_dynamic_has_no_verdict() {
        for (kind, verdict) in [
            ("ServiceAccountToken", Some(Cluster::HEALTHY)),
            ("Dynamic", None),
        ] {
            let secret = json!({
                "metadata": {
                    "labels": {keys::label::CREDENTIAL_TYPE: kind},
                    "annotations": {annotation::HEALTH: Cluster::HEALTHY},
                },
                "data": {"endpoint": "eA=="},
            });
            let cluster = Cluster::from(from_value::<Secret>(secret).unwrap());
            assert_eq!(cluster.health(), verdict);
        }
    }

    #[test]
    fn only_a_marked_lease_that_is_held_and_renewed_vouches() {
        let lease = json!({
            "metadata": {
                "annotations": {annotation::HEALTH_CURRENT: "true"},
                "managedFields": [
                    {"manager": keys::CONTROLLERS, "time": "2030-01-01T00:00:00Z"},
                    {"manager": "kubectl-label", "time": "2030-01-01T00:00:16Z"},
                ],
            },
            // The holder's own clock is an hour ahead.
            "spec": {"holderIdentity": "a", "leaseDurationSeconds": 15, "renewTime": "2030-01-01T01:00:00.000000Z"},
        });
        let at = |lease: &Value, second: u8| {
            let now = format!("2030-01-01T00:00:{second}Z").parse().unwrap();
            vouches(&from_value(lease.clone()).unwrap(), now)
        };
        assert!(at(&lease, 15) && !at(&lease, 16));
        for field in ["/metadata/annotations", "/spec/holderIdentity"] {
            let mut without = lease.clone();
            without.pointer_mut(field).unwrap().take();
            assert!(!at(&without, 15), "{field}");
        }
    }
}
