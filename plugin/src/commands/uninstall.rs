use anyhow::Result;
use fleet_core::keys::{self, SYSTEM_NAMESPACE};
use fleet_registry::copies::profiles;
use serde_json::json;

use crate::{
    flags::{DryRunFlag, Global},
    hub::Hub,
    install::{
        apply, hooks,
        installed::Installed,
        integrations::roles,
        manifests::{self, CONTROLLERS},
    },
    ui::output,
};

/// Remove the webhook and the controllers. Keeps the clusters, their copies and the policy
#[derive(clap::Args)]
#[command(after_help = "Example:
  kubectl fleet uninstall")]
pub struct Uninstall {
    #[command(flatten)]
    dry_run: DryRunFlag,
}

impl Uninstall {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (hub, dry_run) = (Hub::connect_to_write(global).await?, self.dry_run.mode);
        let deadline = global.long_deadline();
        let installed = deadline.run(Installed::read(&hub, "uninstall")).await?;
        // The Roles are where the hooks say, whatever has become of the policy.
        let namespace = installed.namespace.as_deref().unwrap_or(hub.namespace());
        let (configurations, mut objects): (Vec<_>, Vec<_>) =
            manifests::render(namespace, &manifests::controllers())?
                .into_iter()
                .rev()
                .partition(manifests::is_webhook_configuration);
        // The policy stays, and with it its namespace and everyone's right to read it.
        objects.retain(|object| {
            object["kind"] != "Namespace" && object["metadata"]["name"] != "fleet-policy-reader"
        });
        objects.extend([
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": SYSTEM_NAMESPACE, "name": "fleet-webhook-tls"}}),
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"namespace": SYSTEM_NAMESPACE, "name": CONTROLLERS}}),
        ]);
        let remove = async {
            objects.extend(roles::stored(&hub).await?);
            // The hooks go first: without their server they would refuse every change.
            hooks::turn_off(&hub, &configurations, dry_run).await?;
            apply::remove(&hub.client, &objects, dry_run).await?;
            // An install that ran meanwhile may have made them again.
            let again = if dry_run.is_on() {
                &[][..]
            } else {
                &configurations
            };
            apply::remove(&hub.client, again, dry_run).await?;
            // The controllers have lost their permissions, so no Pod that is still stopping undoes this.
            if !dry_run.is_on() {
                profiles::withdraw_verdicts(&hub).await?;
            }
            anyhow::Ok(())
        };
        deadline.run(remove).await?;
        output::line(output::marked(
            dry_run,
            format_args!(
                "{} uninstalled; the clusters in {namespace} and the policy are kept",
                keys::WEBHOOK
            ),
        ))
    }
}
