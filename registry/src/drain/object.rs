//! Reading, orphaning and deleting one user of a cluster.

use std::collections::BTreeMap;

use fleet_client::{found, has_code};
use fleet_core::json::Node;
use fleet_tools::{
    drain::{Blocker, Step},
    usage::{Kind, ObjectId, Source, Use},
    workloads::Target,
};
use kube::{
    Client,
    api::{Patch, Preconditions},
    core::{Request, request},
};
use serde_json::json;

use super::{DrainError, Facts, Fate, Result};
use crate::{
    api::if_unchanged,
    dry_run::DryRun,
    error::{Context, Error},
    usage::{Collection, tracked_clusters},
};

/// Where the hub serves each known kind of user.
pub(super) struct Objects(BTreeMap<&'static str, (&'static Kind, Collection)>);

impl Objects {
    pub async fn locate(client: &Client, users: &[Use]) -> Result<Self> {
        let mut all = BTreeMap::new();
        for (_, kind) in users.iter().filter_map(|it| it.object.known_kind()) {
            if !all.contains_key(kind.name) {
                let collection = Collection::locate(&Source::within(kind, None), client).await?;
                all.extend(collection.map(|it| (kind.name, (kind, it))));
            }
        }
        Ok(Self(all))
    }
}

/// How far one user has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Present,
    Deleted,
    Gone,
    /// It went, or had begun to, without this drain's doing.
    GoneByOthers,
}

impl State {
    pub fn is_gone(self) -> bool {
        matches!(self, Self::Gone | Self::GoneByOthers)
    }
}

type Judged = std::result::Result<Step, Blocker>;

struct Object<'a> {
    facts: &'a Facts<'a>,
    kind: &'static Kind,
    user: &'a ObjectId,
    requests: Request,
}

impl<'a> Object<'a> {
    fn of(facts: &'a Facts<'a>, user: &'a ObjectId) -> Option<Self> {
        let (kind, collection) = facts.objects.0.get(&*user.kind)?;
        Some(Self {
            facts,
            kind,
            user,
            requests: Request::new(collection.path_in(user.namespace.as_deref())),
        })
    }

    async fn send(
        &self,
        request: std::result::Result<http::Request<Vec<u8>>, request::Error>,
    ) -> kube::Result<String> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        self.facts.registry.client.request_text(request).await
    }

    async fn get(&self) -> Result<Option<String>> {
        let read = self.send(self.requests.get(&self.user.name, &Default::default()));
        Ok(found(read.await).context(format!("cannot read {}", self.user))?)
    }

    fn judge(&self, text: &str) -> Judged {
        let object = Node::parse(text.as_bytes()).unwrap_or_default();
        self.facts.retirement().step(self.kind, object)
    }

    /// Gives the object as it is then, or `None` if it had changed.
    async fn orphan(
        &self,
        step: &Step,
        dry_run: DryRun,
    ) -> std::result::Result<Option<String>, Error> {
        let mut patch = step
            .workloads
            .keep_workloads_patch
            .clone()
            .unwrap_or_default();
        patch["metadata"]["resourceVersion"] = json!(step.version);
        let request =
            (self.requests).patch(&self.user.name, &dry_run.patch(), &Patch::Merge(patch));
        match self.send(request).await {
            // An object that is being deleted takes no new finalizer.
            Err(error) if step.is_terminating && has_code(&error, 422) => Ok(None),
            patched => if_unchanged(patched)
                .context(format!("cannot tell {} to leave its workloads", self.user)),
        }
    }

    /// Says whether it was still as `step` has it.
    async fn delete(&self, step: &Step, dry_run: DryRun) -> Result<bool> {
        let params = dry_run.delete().preconditions(Preconditions {
            uid: Some(step.uid.clone()),
            resource_version: Some(step.version.clone()).filter(|_| !dry_run.is_on()),
        });
        let deleted = if_unchanged(
            self.send(self.requests.delete(&self.user.name, &params))
                .await,
        );
        Ok(deleted
            .context(format!("cannot delete {}", self.user))?
            .is_some())
    }
}

/// `None` if it has gone.
pub(super) async fn judge(facts: &Facts<'_>, user: &ObjectId) -> Result<Option<Judged>> {
    let Some(object) = Object::of(facts, user) else {
        let reason =
            "what its deletion does is not known; take the cluster out of it, or delete it";
        return Ok(Some(Err(Blocker::new(user, reason))));
    };
    Ok(match object.get().await?.map(|text| object.judge(&text)) {
        Some(Ok(step))
            if step
                .workloads
                .targets
                .contains(&Target::Tracked(user.clone())) =>
        {
            let tracked = tracked_clusters(&facts.registry.client, user).await?;
            Some(step.require_tracked_only(&facts.name, &tracked))
        }
        judged => judged,
    })
}

pub(super) async fn rehearse(facts: &Facts<'_>, step: &Step, workloads: Fate) -> Result<()> {
    let Some(object) = Object::of(facts, &step.user).filter(|_| !step.follows) else {
        return Ok(());
    };
    if workloads == Fate::Kept {
        object.orphan(step, DryRun::Server).await?;
    }
    object.delete(step, DryRun::Server).await.map(drop)
}

/// Takes the planned user one step on.
pub(super) async fn advance(
    facts: &Facts<'_>,
    planned: &Step,
    state: State,
    workloads: Fate,
) -> Result<State> {
    let changed = || DrainError::Changed(planned.user.clone());
    let object = Object::of(facts, &planned.user).ok_or_else(changed)?;
    let Some(text) = object.get().await? else {
        let is_expected = state == State::Deleted || planned.follows;
        return Ok(if is_expected {
            State::Gone
        } else {
            State::GoneByOthers
        });
    };
    let uid = Node::parse(text.as_bytes())
        .unwrap_or_default()
        .get("metadata")
        .get("uid")
        .text();
    if uid.as_deref() != Some(&planned.uid) {
        return Err(DrainError::CameBack(planned.user.clone()));
    }
    if state == State::Deleted || planned.follows {
        return Ok(state);
    }

    let mut step = object.judge(&text).map_err(|_| changed())?;
    if workloads == Fate::Kept {
        let Some(orphaned) = object.orphan(&step, DryRun::Off).await? else {
            return Ok(state);
        };
        step = object.judge(&orphaned).map_err(|_| changed())?;
        // Its tool has yet to take note.
        if step.workloads.why_kept.is_none() {
            return Ok(state);
        }
    } else if !step.is_terminating
        && step.workloads.why_kept.is_some() != planned.workloads.why_kept.is_some()
    {
        return Err(changed());
    }
    let is_deleted = !step.is_terminating && object.delete(&step, DryRun::Off).await?;
    Ok(if is_deleted { State::Deleted } else { state })
}
