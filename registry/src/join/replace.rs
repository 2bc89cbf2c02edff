//! Putting a rebuilt member under its old name, in one conditional write.

use fleet_client::probe::{self, Reason};
use fleet_core::{
    keys::{annotation, data},
    minted::Minted,
    secret::SecretView,
    text::first_few,
};
use fleet_tools::{rules::ClusterEdit, usage::UsageUnknown};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;

use super::{
    reach::Reached,
    record::Record,
    register::Registration,
    request::{Candidate, Joined, Verify},
};
use crate::{
    dry_run::DryRun,
    edit::{self, Changes},
    error::{Error, Result},
    guard, pending_rename,
    probe::Measured,
    progress::Notice,
    registry::Registry,
};

pub(super) async fn replace(
    registration: &Registration<'_>,
    former: Secret,
    candidate: &Candidate,
    reached: Reached,
    id: Option<String>,
) -> Result<Joined> {
    let Registration {
        registry,
        options,
        cluster,
        deadline,
        ..
    } = *registration;
    guard::refuse_if_protected(&former.clone().into())?;
    if former.immutable == Some(true) {
        return Err(Error::Immutable);
    }
    deadline
        .run(pending_rename::stop_or_refuse(
            registry,
            &former,
            options.dry_run,
        ))
        .await?;
    if !options.force {
        refuse_if_answering(registration, &former, id.as_deref()).await?;
        deadline
            .run(refuse_if_named_by_address(registration, &former))
            .await?;
    }
    let is_forced = deadline
        .run(needs_force(
            registry,
            moved(registration, &former),
            options.dry_run,
        ))
        .await?;
    let earlier = Minted::of((&former).into());
    let mut record = Record::in_place_of(former, candidate);
    if is_forced {
        record.force();
    }
    let joined = registration.run(record, reached, id).await?;
    if let Some(earlier) = earlier {
        registry.report(cluster, Notice::FormerMemberKeeps(&earlier));
    }
    if is_forced && !options.dry_run.is_on() {
        restore_in_use_rule(registry, cluster).await;
    }
    Ok(joined)
}

/// A member that still answers was not rebuilt, so the name or the kubeconfig is probably wrong.
/// `id` is that of its successor.
async fn refuse_if_answering(
    registration: &Registration<'_>,
    former: &Secret,
    id: Option<&str>,
) -> Result<()> {
    let Registration {
        registry,
        options,
        route,
        ..
    } = *registration;
    let address = SecretView::from(former).endpoint().ok();
    // At the kubeconfig's address it is the successor that has just answered.
    let Some(address) = address.filter(|address| *address != route.for_us.endpoint) else {
        return Ok(());
    };
    let (cluster, mut measured) = (former.clone().into(), Measured::default());
    let via_gateway = options.verify == Verify::ViaGateway;
    let attempt = crate::probe::probe(registry, &cluster, via_gateway, &mut measured);
    let answers = match probe::within(registration.patience(), attempt).await {
        Ok(proof) => proof.id.is_none() || proof.id.as_deref() != id,
        // The server has passed for the former member, and only the credential has died. A
        // successor may have inherited the CA along with the address.
        Err(failure) => {
            matches!(
                failure.reason,
                Reason::Unauthorized | Reason::Anonymous | Reason::Forbidden
            ) && address != route.for_hub.endpoint
        }
    };
    if answers {
        return Err(Error::FormerMemberAnswers(address.to_string()));
    }
    Ok(())
}

/// Users that go by the cluster's name follow it to the new address. The others are left without a cluster.
async fn refuse_if_named_by_address(
    registration: &Registration<'_>,
    former: &Secret,
) -> Result<()> {
    let (registry, options) = (registration.registry, registration.options);
    let moved = moved(registration, former);
    let edit = ClusterEdit {
        before: former.into(),
        after: (&moved).into(),
    };
    let integrations = &registry.settings.integrations;
    if !edit.reaches_copies(integrations) {
        return Ok(());
    }
    let harm = async {
        let (usage, sets) = (registry.usage().await?, registry.application_sets().await?);
        Ok::<_, UsageUnknown>(edit.consequences(integrations, usage, sets)?.harm)
    };
    let why = match harm.await {
        Ok(harm) if harm.lost.is_empty() && harm.deleted.is_empty() => return Ok(()),
        Ok(harm) => {
            let users = [harm.lost, harm.deleted].concat();
            format!("the old one is named by {}", first_few(&users, 5))
        }
        // The webhook knows the users that this user may not list.
        Err(_)
            if options.dry_run != DryRun::Client && guard::webhook_enforces(registry).await? =>
        {
            match registry.replace(&moved, DryRun::Server).await {
                Err(error) if error.has_code(403) => format!("the hub objects ({error})"),
                rehearsed => return rehearsed.map(drop),
            }
        }
        Err(unknown) => format!("an Application may name the old one ({unknown})"),
    };
    Err(Error::AddressInUse(why))
}

/// The former member's Secret with its successor's address.
fn moved(registration: &Registration<'_>, former: &Secret) -> Secret {
    let address = registration.route.for_hub.endpoint.as_written();
    let mut moved = former.clone();
    (moved.data.get_or_insert_default()).insert(data::ENDPOINT.into(), ByteString(address.into()));
    moved
}

/// Whether the webhook would refuse to let the cluster go, so that only the verb lets it be replaced.
async fn needs_force(registry: &Registry, mut other: Secret, dry_run: DryRun) -> Result<bool> {
    if dry_run == DryRun::Client || !guard::webhook_enforces(registry).await? {
        return Ok(false);
    }
    // Asked as an update, which is all that a replacement takes permission to.
    other
        .annotations_mut()
        .insert(annotation::CLUSTER_ID.into(), "another".into());
    match registry.replace(&other, DryRun::Server).await {
        Err(error) if error.has_code(403) || error.has_code(503) => Ok(true),
        rehearsed => rehearsed.map(|_| false),
    }
}

/// The override ends by itself within minutes, so a failure here does not fail the join.
async fn restore_in_use_rule(registry: &Registry, name: &str) {
    let unforced = [(annotation::FORCE_DETACH_UNTIL.to_owned(), None)].into();
    if let Ok(cluster) = registry.deadline().run(registry.cluster(name)).await {
        let _ = edit::edit(registry, cluster, &Changes::new(), &unforced, DryRun::Off).await;
    }
}
