use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_core::{
    ClusterName,
    keys::annotation,
    rules,
    secret::{Contents, SecretView},
};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::ResourceExt;

use crate::{
    deadline::Deadline,
    exit::Misuse,
    flags::{DryRun, DryRunFlag, Global},
    hub::{Entry, Hub, NoSuchCluster, was_refused},
    output, ui,
};

/// Give a cluster that nothing uses another name. Creates before it deletes
#[derive(clap::Args)]
#[command(after_help = "Example:
  kubectl fleet rename prod prod-eu")]
pub struct Rename {
    /// The cluster
    #[arg(value_name = "OLD")]
    old: String,
    /// Its new name
    #[arg(value_name = "NEW")]
    new: String,
    #[command(flatten)]
    dry_run: DryRunFlag,
}

impl Rename {
    pub async fn run(self, global: &Global) -> Result<()> {
        ensure!(
            self.old != self.new,
            Misuse("the old and the new name are the same")
        );
        let hub = Hub::connect(global).await?;
        self.rename(&hub, global.deadline())
            .await
            .with_context(|| format!("cannot rename \"{}\"", self.old))?;
        output::line(
            self.dry_run
                .mode
                .result(&self.old, format_args!("renamed to \"{}\"", self.new)),
        )
    }

    async fn rename(&self, hub: &Hub<'_>, deadline: Deadline) -> Result<()> {
        let dry_run = self.dry_run.mode;
        let Some((old, copy)) = deadline.run(self.prepare(hub)).await? else {
            return Ok(());
        };
        let made = match copy {
            Some(copy) => deadline.run(hub.create(&copy, dry_run)).await?,
            None => None,
        };
        let refusal = match deadline.run(hub.delete_unchanged(&old, dry_run)).await {
            Ok(true) => return Ok(()),
            Ok(false) => {
                ui::warn(format_args!(
                    "a finalizer still holds the Secret {}",
                    self.old
                ));
                return Ok(());
            }
            Err(error) => error,
        };
        // Unless the old Secret certainly stands, the copy may be the only credential left.
        let copy = made.filter(|_| was_refused(&refusal) && !dry_run.is_on());
        let is_undone = match copy {
            Some(copy) => deadline
                .renewed()
                .run(self.undo(hub, &old, copy))
                .await
                .is_ok(),
            None => dry_run.is_on(),
        };
        if is_undone {
            return Err(refusal);
        }
        Err(anyhow!(
            "{}; \"{}\" may now exist beside it, so run this again",
            ui::describe(&refusal),
            self.new
        ))
    }

    /// The old entry and the copy still to be made, or `None` if an earlier run did it all.
    async fn prepare(&self, hub: &Hub<'_>) -> Result<Option<(Entry, Option<Secret>)>> {
        let new: ClusterName = self.new.parse()?;
        rules::reserved_name(new.as_str(), &hub.policy)?;
        let taken = hub.any_secret(&new).await?;
        let origin = taken
            .as_ref()
            .and_then(|secret| SecretView::from(secret).annotation(annotation::RENAMED_FROM));
        let old = match hub.entry(&self.old).await {
            Err(error)
                if error.is::<NoSuchCluster>()
                    && origin.and_then(|mark| mark.split('/').next()) == Some(&self.old) =>
            {
                return Ok(None);
            }
            other => other?,
        };
        let secret = match &old {
            Entry::Secret(secret)
                if !matches!(
                    SecretView::from(&**secret).contents(),
                    Ok(Contents::GatewayOnly(_))
                ) =>
            {
                secret
            }
            _ => bail!(
                "it joined through OCM, whose agent has the name in its certificate; give it an alias, or detach it and join again"
            ),
        };
        let copy = match &taken {
            Some(copy) if origin == Some(&old.rename_mark()) => {
                ensure!(
                    copy.data == secret.data && copy.labels() == secret.labels(),
                    "an earlier rename made \"{new}\", and the two have changed since; compare them, then detach the one that you do not want"
                );
                None
            }
            None if hub.managed_cluster(&new).await?.is_none() => {
                Some(copy_of(secret, &new, old.rename_mark()))
            }
            _ => bail!("the name \"{new}\" is taken; choose another"),
        };
        if let Some(copy) = &copy {
            rules::credential_label(copy.into(), &hub.policy)?;
        }
        hub.clear_to_delete(&old, false, self.dry_run.mode).await?;
        if !self.dry_run.mode.is_on() {
            // Learn of a refusal before there is a copy to take back.
            hub.delete(&old, DryRun::Server).await?;
        }
        Ok(Some((old, copy)))
    }

    async fn undo(&self, hub: &Hub<'_>, old: &Entry, copy: Secret) -> Result<()> {
        let standing = hub.entry(&self.old).await?;
        ensure!(
            standing.metadata().uid == old.metadata().uid
                && standing.metadata().deletion_timestamp.is_none()
        );
        hub.delete_unchanged(&Entry::Secret(copy.into()), DryRun::None)
            .await
            .map(drop)
    }
}

fn copy_of(secret: &Secret, name: &ClusterName, mark: String) -> Secret {
    let mut annotations = secret.annotations().clone();
    for key in [
        annotation::LAST_APPLIED,
        annotation::CREATED_BY,
        annotation::FORCE_DETACH_UNTIL,
    ] {
        annotations.remove(key);
    }
    annotations.insert(annotation::RENAMED_FROM.to_owned(), mark);
    let metadata = ObjectMeta {
        name: Some(name.to_string()),
        labels: secret.metadata.labels.clone(),
        annotations: Some(annotations),
        owner_references: secret.metadata.owner_references.clone(),
        ..ObjectMeta::default()
    };
    Secret {
        metadata,
        ..secret.clone()
    }
}
