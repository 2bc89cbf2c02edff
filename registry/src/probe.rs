//! Trying a registered member with what the hub stores for it.

use std::time::{Duration, Instant};

use fleet_client::probe::{self, Failure, Proof, Reason};
use fleet_core::{secret::Contents, version::Version};
use fleet_tools::Member;
use fleet_tools::{Cluster, ocm::ManagedCluster};
use kube::{Client, ResourceExt};

use crate::registry::Registry;

/// What a probe has learned so far. It is of use even if the probe then fails or is dropped.
#[derive(Default)]
pub struct Measured {
    /// Of connecting and signing in.
    pub latency: Option<Duration>,
    pub version: Option<String>,
    /// The connection that has proved itself, for further questions to the member.
    pub client: Option<Client>,
}

/// Signs in to the member, and checks that it is still the cluster that joined. It sets no time
/// limit of its own.
pub async fn probe(
    registry: &Registry,
    cluster: &Cluster,
    via_gateway: bool,
    measured: &mut Measured,
) -> Result<Proof, Failure> {
    let contents = cluster
        .secret()
        .map(|secret| secret.contents())
        .transpose()
        .map_err(|defect| Failure::new(Reason::Invalid, defect))?;
    let client = match (&contents, &registry.settings.gateway, cluster.managed()) {
        (Some(Contents::Direct(connection)), ..) if !via_gateway => {
            fleet_client::for_member(connection, &registry.options.member_client)?
        }
        (None, _, Some(managed)) if !via_gateway => {
            // The hub has no credential for it, so OCM's own judgement stands in.
            measured.version = Member::from(cluster).version;
            let available = managed.conditions().require(ManagedCluster::AVAILABLE);
            available.map_err(|why| Failure::new(Reason::Unavailable, why))?;
            return Ok(Proof {
                version: reported_version(managed),
                id: None,
            });
        }
        (_, Some(gateway), _) => gateway.client(
            cluster.name(),
            contents.as_ref().and_then(Contents::credential),
        ),
        (_, None, _) => {
            return Err(Failure::new(
                Reason::Invalid,
                "only KubeVela's cluster gateway can use this Secret, and the hub does not run it",
            ));
        }
    };
    let expires = || contents.as_ref()?.credential()?.expires();
    let proof = measure(&client, measured).await;
    let proof = proof.map_err(|failure| failure.with_expiry(expires()))?;
    if let (Some(recorded), Some(found)) = (cluster.id(), &proof.id)
        && recorded != found
    {
        let detail = format!(
            "the cluster there has the id {found}, not {recorded}; if it was rebuilt, join it with --replace"
        );
        return Err(Failure::new(Reason::IdentityChanged, detail));
    }
    measured.client = Some(client);
    Ok(proof)
}

/// [`probe::prove`], timed.
pub async fn measure(client: &Client, measured: &mut Measured) -> Result<Proof, Failure> {
    let started = Instant::now();
    probe::authenticate(client).await?;
    measured.latency = Some(started.elapsed());
    let proof = Proof {
        version: probe::version(client).await?,
        id: probe::cluster_id(client).await?,
    };
    measured.version = proof.version.as_ref().map(ToString::to_string);
    Ok(proof)
}

/// The version that the agent reports, where it is not the recorded one. The agent gives no platform.
fn reported_version(cluster: &ManagedCluster) -> Option<Version> {
    let reported = Version::from_git_version(cluster.kubernetes_version()?)?;
    match Version::recorded_in(cluster.annotations()) {
        Some(recorded) if recorded.git_version == reported.git_version => None,
        Some(Version { platform, .. }) => Some(Version {
            platform,
            ..reported
        }),
        None => Some(reported),
    }
}
