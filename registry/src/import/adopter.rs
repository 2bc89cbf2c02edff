//! Making one of Argo CD's Secrets the copy of a cluster: the writes of an import after its join.

use fleet_client::found;
use fleet_core::{
    Connection,
    keys::{annotation, label},
    text::printable,
};
use fleet_tools::{
    Cluster,
    argocd::{ArgoCopy, Limits, origin::Origin},
    copies::{ClusterToCopy, CopyRecords, Format, cluster_of, marks},
    integrations::Publish,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::error::ImportError;
use crate::{
    api::if_unchanged,
    dry_run::DryRun,
    error::{Context, Error},
    pending_rename,
    registry::Registry,
};

/// Whose credential Argo CD's Secret is to hold, until the fleet's next changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    ArgoCds,
    Fleets,
    /// Whichever an earlier import chose.
    AsBefore,
}

pub(super) struct Adopter<'a> {
    pub registry: &'a Registry,
    /// The entry that will keep the copies, or one such as `install --publish argocd` would add.
    pub entry: Publish,
    pub dry_run: DryRun,
}

impl Adopter<'_> {
    /// `secret` as the copy of `cluster`, which is what the controller would make of it too.
    /// It writes nothing, and fails if anything that Argo CD goes by would change.
    pub fn preview(&self, secret: &Secret, cluster: &Cluster) -> Result<Secret, ImportError> {
        if let Some(selector) = &self.entry.selector
            && !selector.matches(cluster.labels())
        {
            return Err(ImportError::NotSelected(selector.to_string()));
        }
        let connection: Connection = ArgoCopy.express(cluster)?;
        let mut marked = secret.clone();
        let annotations = marked.annotations_mut();
        annotations.insert(marks::ADOPTED_AT.into(), marks::digest(&connection));
        let rendering = ClusterToCopy {
            format: &ArgoCopy,
            entry: &self.entry,
            registry: self.registry.namespace(),
            cluster,
            connection: &connection,
        };
        let adopted = rendering.over(marked);
        let (before, after) = (secret.labels(), adopted.labels());
        let mut keys = before.keys().chain(after.keys());
        let differs = |key: &&String| *key != label::COPY_OF && before.get(*key) != after.get(*key);
        let what = match keys.find(differs) {
            Some(key) => format!("the label {}", printable(key)),
            None if adopted.data != secret.data => "the data".to_owned(),
            None => return Ok(adopted),
        };
        let cluster = cluster.name().to_owned();
        Err(ImportError::WouldChange { cluster, what })
    }

    /// Fails if the Secret's data is no longer that of `listed`.
    pub async fn adopt(&self, listed: &Secret, name: &str, keep: Keep) -> Result<(), ImportError> {
        if self.dry_run.is_on() {
            return Ok(());
        }
        let writes = async {
            let (labelled, cluster) = self.label(listed, name, keep).await?;
            self.record(&labelled, cluster).await?;
            self.confirm(&labelled, name).await
        };
        let written = self
            .registry
            .deadline()
            .run(async { Ok::<_, Error>(writes.await) });
        let cause = match written.await.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => return Ok(()),
            Err(ImportError::Failed(Error::NoSuchCluster { .. } | Error::NameBeingDetached)) => {
                ImportError::Departed(name.to_owned())
            }
            Err(ImportError::Failed(cause)) => ImportError::Failed(cause.context(format!(
                "it is in the fleet as \"{name}\", but Argo CD's Secret is not yet its copy"
            ))),
            Err(refusal) => refusal,
        };
        let undone = self.registry.deadline().run(self.give_back(listed, name));
        let stays = format!(
            "{cause}; Argo CD's Secret may still have the label {}",
            label::COPY_OF
        );
        undone.await.context(stays)?;
        Err(cause)
    }

    /// Gives the Secret as it is stored then, and the cluster that it was labelled for.
    async fn label(
        &self,
        listed: &Secret,
        name: &str,
        keep: Keep,
    ) -> Result<(Secret, Cluster), ImportError> {
        loop {
            let secret = self.secrets().get(&listed.name_any()).await;
            let secret = secret.map_err(Error::from)?;
            if secret.uid() != listed.uid() || secret.data != listed.data {
                return Err(Error::Conflict.into());
            }
            let cluster = self.registry.cluster(name).await?;
            let mut adopted = self.preview(&secret, &cluster)?;
            let annotations = adopted.annotations_mut();
            if keep != Keep::ArgoCds {
                annotations.remove(marks::ADOPTED_AT);
            }
            if keep == Keep::AsBefore {
                let mark = secret.annotations().get_key_value(marks::ADOPTED_AT);
                annotations.extend(mark.map(|(key, at)| (key.clone(), at.clone())));
            }
            if cluster_of(&secret).is_none() {
                annotations.insert(marks::IMPORTING.into(), "true".into());
            }
            if let Some(labelled) = self.replace(&adopted).await? {
                return Ok((labelled, cluster));
            }
        }
    }

    /// A detach or an edit that was judged before the label has missed this Secret's users. Either
    /// it has landed and is found here, or this write makes it fail.
    async fn record(&self, labelled: &Secret, mut cluster: Cluster) -> Result<(), ImportError> {
        let (registry, dry_run) = (self.registry, self.dry_run);
        loop {
            if cluster.is_terminating() {
                return Err(Error::NameBeingDetached.into());
            }
            if let Cluster::Secret(stored) = &cluster {
                pending_rename::stop_or_refuse(registry, stored, dry_run).await?;
            }
            let mut records = CopyRecords::of(&cluster)?;
            let record = records.entry(self.entry.kind, &self.entry.namespace);
            (record.published, record.limits) = (true, Limits::of(labelled));
            let mut changes = json!({"annotations": {
                annotation::IMPORTED_FROM: Origin::record(&cluster, labelled),
                annotation::COPY_LIMITS: records.to_string(),
            }});
            // A protection moves from Argo CD's Secret to the cluster, and `confirm` ends the move.
            let protection = labelled.annotations().get(annotation::PROTECTED);
            if let Some(reason) = protection.filter(|_| cluster.protection().is_none()) {
                changes["annotations"][annotation::PROTECTED] = json!(reason);
            }
            match registry.patch(&mut cluster, changes, dry_run).await {
                Err(Error::Conflict) => {}
                patched => return Ok(patched?),
            }
            cluster = match registry.reread(&cluster).await {
                Err(Error::Conflict) => return Err(ImportError::Departed(cluster.name().into())),
                now => now?,
            };
            self.preview(labelled, &cluster)?;
        }
    }

    /// The controller may have written the Secret since it was labelled, or given it back.
    async fn confirm(&self, labelled: &Secret, name: &str) -> Result<(), ImportError> {
        if !marks::is_importing(labelled) {
            return Ok(());
        }
        while let Some(mut secret) =
            found(self.secrets().get(&labelled.name_any()).await).map_err(Error::from)?
            && cluster_of(&secret).is_some()
        {
            let was_marked = secret.annotations_mut().remove(marks::IMPORTING).is_some();
            secret.annotations_mut().remove(annotation::PROTECTED);
            if !was_marked || self.replace(&secret).await?.is_some() {
                return Ok(());
            }
        }
        Err(ImportError::Departed(name.to_owned()))
    }

    /// Takes our marks off a Secret whose import has not ended.
    async fn give_back(&self, listed: &Secret, name: &str) -> Result<(), Error> {
        while let Some(mut secret) = found(self.secrets().get(&listed.name_any()).await)?
            && cluster_of(&secret) == Some(name)
            && marks::is_importing(&secret)
        {
            marks::disown(&mut secret);
            if self.replace(&secret).await?.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// `None` if the Secret has changed since it was read.
    async fn replace(&self, secret: &Secret) -> Result<Option<Secret>, Error> {
        let (name, params) = (secret.name_any(), self.dry_run.post());
        Ok(if_unchanged(
            self.secrets().replace(&name, &params, secret).await,
        )?)
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.registry.client.clone(), &self.entry.namespace)
    }
}
