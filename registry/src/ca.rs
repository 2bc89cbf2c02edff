//! Following a member through the rotation of its CA.

use fleet_client::probe;
use fleet_core::{
    Trust,
    connection::CaBundle,
    keys::{annotation::RENAMING_TO, data},
    minted::DEFAULT_NAMESPACE,
    secret::{self, Contents, SecretView},
};
use fleet_tools::Cluster;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};

use crate::{
    dry_run::DryRun, endpoint::require_same_member, error::Result, pending_rename,
    registry::Registry, rotate::other_writer, session::Session,
};

/// The CAs that the member tells its own Pods to trust. `member` must have verified the server.
pub async fn published(member: &Client) -> Option<CaBundle> {
    let config_maps = Api::<ConfigMap>::namespaced(member.clone(), DEFAULT_NAMESPACE);
    let roots = config_maps.get("kube-root-ca.crt").await.ok()?;
    CaBundle::new(roots.data?.get(data::CA)?.as_bytes()).ok()
}

/// Stores `bundle` if it is news, once the member has passed with it at the stored address.
/// `probed` is the cluster as it was when `bundle` was learned.
pub async fn follow(registry: &Registry, probed: &Cluster, bundle: CaBundle) -> Result<()> {
    let Some(Ok(Contents::Direct(before))) = probed.secret().map(|it| it.contents()) else {
        return Ok(());
    };
    if !before
        .server
        .ca()
        .is_some_and(|stored| bundle.succeeds(stored))
    {
        return Ok(());
    }
    let mut after = before.clone();
    after.server.trust = Trust::Ca(bundle);
    // A load balancer in front of the member may have a CA of its own, which must then stay.
    let Ok(proof) =
        probe::prove(&Session::new(&after, &registry.options.member_client)?.client).await
    else {
        return Ok(());
    };
    require_same_member(probed.id(), proof.id.as_deref(), &after.credential)?;

    let Cluster::Secret(mut stored) = registry.reread(probed).await? else {
        return Ok(());
    };
    let view = SecretView::from(&*stored);
    if !matches!(view.contents(), Ok(Contents::Direct(now)) if now == before)
        || stored.immutable == Some(true)
        || other_writer(&stored, &[data::CA, data::LEGACY_CA]).is_some()
        || view.annotation(RENAMING_TO).is_some()
    {
        return Ok(());
    }
    pending_rename::stop_or_refuse(registry, &stored, DryRun::Client).await?;
    secret::store(&mut stored, &after);
    registry.replace(&stored, DryRun::Off).await.map(drop)
}
