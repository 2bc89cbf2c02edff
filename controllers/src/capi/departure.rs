//! A member whose Cluster has gone.
//!
//! `clusterctl move` deletes a Cluster and leaves its member running. Such a member is *released*:
//! it stays in the fleet, and no longer has anything to do with a Cluster of that name. A controller
//! that missed the move goes by the member: it is released if it goes on answering, and detached
//! if it stays silent.

use std::collections::BTreeMap;

use anyhow::Result;
use fleet_client::probe::{Reason, within};
use fleet_core::keys::annotation::{JOINED_FROM, JOINED_FROM_UID, JOINED_LABELS};
use fleet_registry::detach::detach_unchanged;
use fleet_registry::edit::{Changes, edit};
use fleet_registry::probe::{Measured, probe};
use fleet_registry::{DryRun, Error};
use fleet_tools::Cluster;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::Instant;

use super::origin::Origin;
use super::outcome::{CapiContext, Outcome};
use super::source::Source;
use crate::hub::{TIMEOUT, event_subject_of};
use crate::runtime::Next;

/// How many times a member is asked while it is given time.
const PROBES: u32 = 10;

#[derive(Default)]
pub struct Departure {
    /// Whether the member was silent at the last probe, and since when each probe has found the same.
    streak: Option<(bool, Instant)>,
    /// The streak is timed anew when this changes, since a new address or credential may work.
    probed: Probed,
}

/// The Secret that a probe went by.
#[derive(Default, PartialEq)]
struct Probed {
    uid: Option<String>,
    data: Option<BTreeMap<String, ByteString>>,
}

impl Probed {
    fn of(member: &Cluster) -> Self {
        Self {
            uid: member.metadata().uid.clone(),
            data: match member {
                Cluster::Secret(secret) => secret.data.clone(),
                Cluster::Managed { .. } => None,
            },
        }
    }
}

impl Departure {
    /// Gives the member's Secret too, if that could be read.
    pub async fn reconcile(
        &mut self,
        shared: &CapiContext,
        source: &Source,
        name: &str,
        was_moved: bool,
    ) -> (Option<ObjectReference>, Outcome) {
        let registry = shared.hub.registry();
        let member = match registry.deadline().run(registry.cluster(name)).await {
            Ok(member)
                if Origin::of(member.metadata()).is_some_and(|it| it.source == *source)
                    && !member.is_terminating() =>
            {
                member
            }
            Ok(_) | Err(Error::NoSuchCluster { .. }) => {
                return (None, Outcome::silent(Next::OnChange));
            }
            Err(error) => return (None, Outcome::failed("NotDetached", &error.into())),
        };
        let about = event_subject_of(&member);
        let outcome = if was_moved {
            release(shared, source, member).await
        } else {
            let outcome = self.follow_probe(shared, source, member).await;
            outcome.unwrap_or_else(|error| {
                Outcome::failed(
                    "NotDetached",
                    &error.context("its Cluster has gone and it does not answer"),
                )
            })
        };
        (Some(about), outcome)
    }

    async fn follow_probe(
        &mut self,
        shared: &CapiContext,
        source: &Source,
        member: Cluster,
    ) -> Result<Outcome> {
        let (registry, patience) = (shared.hub.registry(), shared.settings.capi_detach_after);
        let (name, again) = (member.name().to_owned(), Next::After(patience / PROBES));
        let cluster = format!("Cluster {}/{}", source.namespace, source.name);
        if std::mem::replace(&mut self.probed, Probed::of(&member)) != self.probed {
            self.streak = None;
        }
        let mut measured = Measured::default();
        let probed = within(TIMEOUT, probe(&registry, &member, false, &mut measured)).await;
        let limit = humantime::format_duration(patience);
        let is_silent = probed.is_err_and(|failure| is_silence(failure.reason));
        self.streak
            .take_if(|(was_silent, _)| *was_silent != is_silent);
        let has_lasted = (self.streak).is_some_and(|(_, since)| since.elapsed() >= patience);
        self.streak.get_or_insert((is_silent, Instant::now()));
        match (is_silent, has_lasted) {
            (false, false) => {
                let note = format!(
                    "{cluster} has gone, but the member answers, as after a move; it stays for good if that lasts {limit}"
                );
                return Ok(Outcome::normal("Kept", note, again));
            }
            (false, true) => return Ok(release(shared, source, member).await),
            (true, false) => {
                let note = format!(
                    "{cluster} has gone and the member does not answer; it is detached if that lasts {limit}"
                );
                return Ok(Outcome::warning("Silent", note, again));
            }
            (true, true) => {}
        }
        let _permit = shared.operations.acquire().await?;
        if shared.read(source).await?.is_some() {
            return Ok(Outcome::silent(again));
        }
        // The member does not answer, so its token cannot be revoked.
        match detach_unchanged(&registry, member).await {
            // Someone wrote the Secret, perhaps to mend its address or credential. If that was
            // only a health verdict, the next probe goes on counting the same silence.
            Err(Error::Conflict) => return Ok(Outcome::silent(again)),
            other => other?,
        };
        let note = format!(
            "detached \"{name}\": {cluster} has gone, and the member has been silent for {limit}"
        );
        Ok(Outcome::normal("Detached", note, Next::OnChange))
    }
}

async fn release(shared: &CapiContext, source: &Source, member: Cluster) -> Outcome {
    let keys = [JOINED_FROM, JOINED_FROM_UID, JOINED_LABELS];
    let (registry, annotations) = (
        shared.hub.registry(),
        keys.map(|key| (key.to_owned(), None)).into(),
    );
    if let Err(error) = edit(
        &registry,
        member,
        &Changes::new(),
        &annotations,
        DryRun::Off,
    )
    .await
    {
        return Outcome::failed("NotReleased", &error.into());
    }
    let Source { namespace, name } = source;
    let note = format!(
        "Cluster {namespace}/{name} has been moved away; the member stays in the fleet, as if it had joined by hand"
    );
    Outcome::normal("Released", note, Next::OnChange)
}

/// Whether a failed probe suggests that the member is gone. One that refuses the token, or answers
/// with an error, is still there. Another cluster at its address counts as no answer.
fn is_silence(reason: Reason) -> bool {
    use Reason::{Dns, IdentityChanged, Refused, Timeout, Tls, Unreachable};
    matches!(
        reason,
        Dns | Refused | Unreachable | Timeout | Tls | IdentityChanged
    )
}
