use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use fleet_core::{
    Server,
    keys::annotation,
    kubeconfig::{Export, MemberExtension},
    secret::Contents,
    text::first_few,
};
use fleet_registry::Gateway;
use fleet_tools::{Cluster, Member};

use crate::{
    flags::Global,
    hub::Hub,
    selection::Filter,
    ui::{
        self,
        output::{self, Format},
    },
};

/// Print a kubeconfig with a context for each member
#[derive(clap::Args)]
#[command(
    after_help = "Without --direct, the contexts go through KubeVela's cluster gateway and hold no
credential: they name your user on the hub, so list the file after your own kubeconfig.

Examples:
  kubectl fleet export-config > fleet.yaml
  KUBECONFIG=~/.kube/config:fleet.yaml kubectl --context prod get nodes
  kubectl fleet export-config --direct prod > prod.kubeconfig"
)]
pub struct ExportConfig {
    #[command(flatten)]
    filter: Filter,
    /// Embed the stored credentials, which work until their next rotation; `join --all-contexts` takes the file
    #[arg(long)]
    direct: bool,
}

impl ExportConfig {
    pub async fn run(self, global: &Global) -> Result<()> {
        let hub = Hub::connect(global).await?;
        let mut clusters = self.filter.clusters(&hub).await?;
        clusters.retain(|cluster| cluster.annotation(annotation::TRIAL_FOR).is_none());
        ensure!(
            !clusters.is_empty(),
            "there is no cluster to export in {} of {hub}; check the context, the namespace and any selector",
            hub.namespace()
        );
        if self.direct {
            let copies = hub.deadline().run(hub.copies()).await?;
            for cluster in &mut clusters {
                copies.update_record(hub.namespace(), cluster);
            }
            backup(&clusters)
        } else {
            through_gateway(&hub, &clusters)
        }
    }
}

fn through_gateway(hub: &Hub<'_>, clusters: &[Cluster]) -> Result<()> {
    if hub.settings.gateway.is_none() {
        ui::warn(
            "the hub does not seem to run KubeVela's cluster gateway, which these contexts need; --direct needs none",
        );
    }
    let own = &hub.server;
    // A proxy's printed form has no password.
    let proxy = own
        .proxy
        .as_ref()
        .map(|proxy| proxy.to_string().parse())
        .transpose()?;
    let mut export = Export::default();
    for cluster in clusters {
        let endpoint = own.endpoint.with_path(&format!(
            "{}{}",
            own.endpoint.path(),
            Gateway::path(cluster.name())
        ))?;
        export.add_borrowing_context(
            cluster.name(),
            &Server {
                endpoint,
                proxy: proxy.clone(),
                ..own.clone()
            },
            hub.user_name.as_deref(),
        );
    }
    output::document(&export.finish(None), Format::Yaml)?;
    let own_file = hub.global.connection.load()?;
    let taken: BTreeSet<_> = own_file.context_names().collect();
    let hidden: Vec<_> = clusters
        .iter()
        .map(Cluster::name)
        .filter(|name| taken.contains(name))
        .collect();
    if !hidden.is_empty() {
        ui::warn(format_args!(
            "your kubeconfig has contexts of its own called {}, and kubectl takes the first of a name",
            first_few(&hidden, 10)
        ));
    }
    ui::note(
        "these contexts hold no credential: list the file after the hub's kubeconfig in KUBECONFIG",
    );
    Ok(())
}

fn backup(clusters: &[Cluster]) -> Result<()> {
    let (mut export, mut saved, mut lost) = (Export::default(), 0, 0);
    for cluster in clusters {
        let name = cluster.name();
        let why = match cluster.secret().map(|secret| secret.contents()) {
            Some(Ok(Contents::Direct(connection))) => {
                let member = Member::from(cluster);
                let mut annotations = cluster.metadata().annotations.clone().unwrap_or_default();
                annotations.retain(|key, _| MemberExtension::ANNOTATIONS.contains(&key.as_str()));
                export.add_user(name, &connection.credential);
                export.add_context(
                    name,
                    &connection.server,
                    Some(name),
                    Some(&MemberExtension {
                        alias: member.alias,
                        labels: member.labels,
                        id: member.id,
                        annotations,
                    }),
                );
                saved += 1;
                continue;
            }
            None | Some(Ok(Contents::GatewayOnly(_))) => {
                ui::note(format_args!(
                    "{name} is left out: the hub does not reach it directly"
                ));
                continue;
            }
            Some(Ok(Contents::Dynamic(_))) => "its credential is a command".to_owned(),
            Some(Err(defect)) => defect.to_string(),
        };
        ui::warn(format_args!("{name} is left out: {why}"));
        lost += 1;
    }
    ensure!(
        saved > 0,
        "no cluster has a credential that a backup can hold, so none was written"
    );
    output::make_private()?;
    output::document(&export.finish(None), Format::Yaml)?;
    ensure!(
        lost == 0,
        "the backup lacks {lost} of the cluster Secrets; save those with `kubectl get secret -o yaml`"
    );
    Ok(())
}
