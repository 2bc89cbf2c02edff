use std::{collections::HashSet, path::PathBuf};

use anyhow::{Context, Result, ensure};
use fleet_core::{
    keys::{INTEGRATIONS_KEY, POLICY_KEY, annotation},
    text::shown_path,
};
use fleet_registry::{
    Hooks,
    api::reference,
    backup::{self, Saver},
};
use fleet_tools::Cluster;
use jiff::Timestamp;

use crate::{
    backup_file::{Destination, keys},
    flags::Global,
    hub::Hub,
    install::{
        installed,
        integrations::{self, file},
    },
    selection::Target,
    ui::{self, Batch, Results},
};

/// Save the clusters, the policy and the integrations in a file that restores for at least 90 days
#[derive(clap::Args)]
#[command(
    after_help = "Without --recipient or --plaintext, it asks for a passphrase. `age -d` opens the file.

Examples:
  kubectl fleet backup fleet.age
  kubectl fleet backup fleet.age --recipient \"$(cat ~/.ssh/id_ed25519.pub)\""
)]
pub struct Backup {
    /// Where to write it. Only an earlier backup is replaced; an encrypted one after asking
    file: PathBuf,
    /// Encrypt to this public key of age or SSH, or to each line of several; repeatable
    #[arg(long, value_name = "KEY")]
    recipient: Vec<String>,
    /// Do not encrypt, though the file holds every credential
    #[arg(long, conflicts_with = "recipient")]
    plaintext: bool,
    #[command(flatten)]
    batch: Batch,
    #[command(flatten)]
    results: Results,
}

impl Backup {
    pub async fn run(self, global: &Global) -> Result<()> {
        let file = shown_path(&self.file);
        let cannot_write = || format!("cannot write {file}");
        let destination = Destination::check(&self.file, global.yes).with_context(cannot_write)?;
        let encryptor = (!self.plaintext)
            .then(|| keys::encryptor(&self.recipient))
            .transpose()?;
        let hub = Hub::connect_to_write(global).await?;
        let clusters = clusters_to_save(&hub, &self.results).await?;
        ensure!(
            !clusters.is_empty(),
            "there is no cluster to save in {} of {hub}, so nothing was written; check the context and the namespace",
            hub.namespace()
        );
        let saver = Saver::new(&hub).await?;
        let mut backup = hub.deadline().run(settings(&hub)).await?;
        backup.account = saver.account();
        match hub
            .deadline()
            .run(fleet_registry::protection::beyond_members(&hub))
            .await
        {
            Err(error) if error.has_code(403) => ui::warn(format_args!(
                "the protections of guarded clusters are not saved: {error}"
            )),
            protections => backup.protections = protections?,
        }

        let save = async |target: Target| {
            let Target::Listed(Cluster::Secret(secret)) = target else {
                return None;
            };
            let (saved, failure) = saver.save(*secret).await;
            let shortfall = failure.map(|failure| {
                let (name, why) = (&saved.name, ui::describe(&failure.into()));
                format!(
                    "{name} has no backup token, so it restores only until its next rotation: {why}"
                )
            });
            shortfall.iter().for_each(ui::warn);
            self.results.record(&saved.name, "saved", shortfall);
            Some(saved)
        };
        let saved = self
            .batch
            .map(clusters.into_iter().map(Target::Listed).collect(), save)
            .await;
        backup.clusters = saved.into_iter().flatten().collect();
        destination
            .write(&backup, encryptor)
            .with_context(cannot_write)?;
        let count = backup.clusters.len();
        self.results.print()?;
        self.results.line(format_args!(
            "saved {count} cluster{} in {file}",
            if count == 1 { "" } else { "s" }
        ))
    }
}

/// Each with the limits that its copies have at this moment.
async fn clusters_to_save(hub: &Hub<'_>, results: &Results) -> Result<Vec<Cluster>> {
    let mut clusters = hub.clusters(None).await?;
    let present = HashSet::<String>::from_iter(clusters.iter().map(|it| reference(it.metadata())));
    clusters.retain(|cluster| {
        let why = if cluster.annotation(annotation::TRIAL_FOR).is_some() {
            return false;
        } else if cluster
            .secret()
            .is_none_or(|it| it.belongs_to_gateway_addon())
        {
            "it joined through OCM, and has to join a new hub again"
        } else if cluster.is_terminating() {
            "it is being detached"
        } else if cluster
            .annotation(annotation::RENAMED_FROM)
            .is_some_and(|it| present.contains(it))
        {
            "its rename is half done, so it is saved under its old name"
        } else {
            return true;
        };
        ui::warn(format_args!("{} is left out: {why}", cluster.name()));
        results.record(cluster.name(), "skipped", Some(why.to_owned()));
        false
    });
    let copies = hub.deadline().run(hub.copies()).await?;
    (clusters.iter_mut()).for_each(|cluster| copies.update_record(hub.namespace(), cluster));
    Ok(clusters)
}

/// A backup of all but the clusters.
async fn settings(hub: &Hub<'_>) -> Result<backup::Backup> {
    // Without a webhook, a user may well have no right to look for a policy.
    let is_installed = Hooks::read(&hub.client).await?.are_installed();
    let stored = match file::read_config_map(&hub.client).await {
        Err(error)
            if !is_installed
                && error
                    .downcast_ref()
                    .is_some_and(|it| fleet_client::has_code(it, 403)) =>
        {
            None
        }
        read => read?,
    };
    // They are only named at a restore, so a user who may not look for them saves none.
    let mut controllers = installed::controllers(hub, hub.namespace())
        .await
        .unwrap_or_default();
    controllers.retain(|name| !integrations::is_derived(name));
    let text_of = |key| stored.as_ref().map(|it| file::text_of(it, key)).transpose();
    Ok(backup::Backup {
        created: format!("{:.0}", Timestamp::now()),
        registry_namespace: hub.namespace().to_owned(),
        integrations: text_of(INTEGRATIONS_KEY)?.unwrap_or_default(),
        policy: text_of(POLICY_KEY)?,
        controllers: is_installed.then(|| controllers.into_iter().map(str::to_owned).collect()),
        ..backup::Backup::default()
    })
}
