mod integration_flags;
mod plan;
pub(super) mod preflight;
mod prune;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use fleet_core::{Endpoint, keys};
use fleet_registry::copies::strays;
use fleet_tools::integrations::Integrations;
use serde_json::Value;

use self::{integration_flags::IntegrationFlags, plan::Plan};
use crate::{
    exit::Misuse,
    flags::{DryRunFlag, Global},
    hub::{self, Hub},
    install::{
        apply,
        installed::{self, Installed},
        integrations::{
            self, Entry,
            file::{self, File, Stored},
            roles,
        },
        manifests::{self, Placement},
        network::{KUBELET_PORT, Network},
    },
    ui::{
        self,
        output::{self, Format},
    },
};

/// The image that this build was released with.
const DEFAULT_IMAGE: Option<&str> = option_env!("FLEET_IMAGE");
const NO_CONTROLLERS: &str = "none";
const NO_IMAGE: Misuse =
    Misuse("this build knows no image of fleet-webhook; name yours with --image");

/// Install or upgrade the webhook and the controllers on the hub. Never overwrites the policy
#[derive(Default, clap::Args)]
#[command(after_help = "A flag that is left out keeps its installed value.

Examples:
  kubectl fleet install --image \"$IMAGE\"
  kubectl fleet install --image \"$IMAGE\" --controllers gitops,inventory
  kubectl fleet install --guard argocd --publish flux
  kubectl fleet install --host-network --port 9443
  kubectl fleet install --url https://hooks.example.com:8443")]
pub struct Install {
    /// The image of fleet-webhook [default: the one that this build was released with, unless one from another repository is installed]
    #[arg(long)]
    image: Option<String>,
    /// The address of a server that runs outside the hub; makes no Deployment or Service
    #[arg(long, conflicts_with_all = ["image", "port", "host_network"])]
    url: Option<String>,
    /// The controllers to run besides those that the integrations need; others are removed [default: those already installed]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = PossibleValuesParser::new(manifests::controllers().into_iter().chain([NO_CONTROLLERS])))]
    controllers: Option<Vec<String>>,
    #[command(flatten)]
    integrations: IntegrationFlags,
    /// The port at which the API server reaches the webhook's Pods [default: 8443 at first]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1024..65535))]
    port: Option<u16>,
    /// Run the webhook on its nodes' network, with probes and metrics on the port after --port
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    host_network: Option<bool>,
    /// Turn the hooks on at once, and wait for nothing. Clusters cannot change until the webhook answers
    #[arg(long)]
    no_wait: bool,
    /// Print the objects instead, without contacting the hub
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    dry_run: DryRunFlag,
}

/// The flags of a command that installs what its change of `integrations.yaml` needs.
#[derive(clap::Args)]
pub struct InstallFlags {
    /// The image of fleet-webhook, as for `install`
    #[arg(long)]
    image: Option<String>,
    /// Wait neither for the servers nor for any copy
    #[arg(long)]
    pub no_wait: bool,
}

/// An install that has been planned, and may yet be called off.
pub struct Installation {
    install: Install,
    plan: Plan,
}

impl InstallFlags {
    /// `edit` is given the hub's `integrations.yaml`. All else stays as it is installed.
    pub async fn plan(
        &self,
        hub: &Hub<'_>,
        dry_run: DryRunFlag,
        edit: impl Fn(&Stored) -> Result<File>,
    ) -> Result<Installation> {
        let install = Install {
            image: self.image.clone(),
            no_wait: self.no_wait,
            dry_run,
            ..Install::default()
        };
        let planned = install.plan(hub, install.chosen_placement()?, edit);
        let plan = hub.global.long_deadline().run(planned).await?;
        Ok(Installation { install, plan })
    }
}

impl Installation {
    pub async fn carry_out(&self, hub: &Hub<'_>) -> Result<()> {
        Box::pin(self.install.carry_out(hub, &self.plan)).await
    }
}

impl Install {
    pub async fn run(self, global: &Global) -> Result<()> {
        let chosen = self.chosen_placement()?;
        if let Some(format) = self.output {
            let placement = chosen.map_or_else(|| default_placement(None), Ok)?;
            return self.print(global, &placement, format);
        }
        let (hub, dry_run) = (Hub::connect_to_write(global).await?, self.dry_run.mode);
        let edit = |stored: &Stored| self.integrations.apply_to(stored);
        let plan = global
            .long_deadline()
            .run(self.plan(&hub, chosen, edit))
            .await?;
        if self.integrations.prune {
            let checked = prune::require_lasting(&hub, plan.integrations());
            global.long_deadline().run(checked).await?;
        }
        self.carry_out(&hub, &plan).await?;
        if self.integrations.prune {
            prune::copies(&hub, plan.integrations(), dry_run).await?;
        }
        output::line(output::marked(
            dry_run,
            format_args!(
                "{} installed for the clusters in {}",
                keys::WEBHOOK,
                hub.namespace()
            ),
        ))
    }

    async fn carry_out(&self, hub: &Hub<'_>, plan: &Plan) -> Result<()> {
        let (deadline, dry_run) = (hub.global.long_deadline(), self.dry_run.mode);
        if !dry_run.is_on() {
            deadline.run(strays::record_all(hub)).await?;
        }
        if self.no_wait || dry_run.is_on() {
            plan.apply_at_once(hub, dry_run, deadline).await
        } else {
            plan.roll_out(hub, deadline).await
        }
    }

    /// Reads and refuses; writes nothing. `edit` is given the hub's `integrations.yaml`.
    async fn plan(
        &self,
        hub: &Hub<'_>,
        chosen: Option<Placement>,
        edit: impl Fn(&Stored) -> Result<File>,
    ) -> Result<Plan> {
        preflight::refuse_broken_policy(hub)?;
        let installed = Installed::read(hub, "upgrade").await?;
        let placement = chosen.map_or_else(|| default_placement(installed.placement()), Ok)?;
        let former_namespace = installed.namespace.as_deref().unwrap_or(hub.namespace());
        preflight::check_registry(hub, former_namespace).await?;

        let (stored, stored_roles) =
            futures::try_join!(file::read(&hub.client), roles::stored(hub))?;
        let has_lost_its_file =
            stored.is_none() && installed.namespace.is_some() && !stored_roles.is_empty();
        ensure!(
            !has_lost_its_file || self.integrations.replace_the_file(),
            "the policy was deleted with its integrations, which this would turn off; restore it, or pass --integrations FILE"
        );
        let stored = stored.unwrap_or_default();
        let file = edit(&stored)?;
        let known = stored.parse().ok().filter(|_| !has_lost_its_file);
        let known = known.map(|it| it.integrations);

        if self.integrations.may_add() {
            file.require_roles_for_teams(hub.namespace(), |new| match &known {
                Some(known) => (known.publishing(new.kind, &new.namespace))
                    .is_some_and(|old| old.cluster_role.is_none()),
                // The file is broken or lost, so the roles must show which entries it had.
                None => stored_roles
                    .iter()
                    .any(|role| role["metadata"]["namespace"] == *new.namespace),
            })?;
        }

        let controllers = match self.chosen_controllers() {
            Some(chosen) => chosen,
            None => {
                let mut kept = installed::controllers(hub, former_namespace).await?;
                kept.retain(|name| !integrations::is_derived(name));
                kept
            }
        };
        let wanted = self.render(
            hub.namespace(),
            &controllers,
            &file.integrations,
            &placement,
            Some(&installed),
        )?;
        preflight::require_namespaces(hub, &wanted, &file.integrations).await?;
        preflight::refuse_others_roles(hub, &wanted).await?;
        if self.integrations.replace_the_file() && !self.integrations.prune {
            let loses_a_role = (stored_roles.iter()).any(|it| !manifests::is_among(it, &wanted));
            prune::refuse_to_drop(known.as_ref(), &file.integrations, loses_a_role)?;
        }
        let mut unwanted = manifests::render(former_namespace, &manifests::controllers())?;
        unwanted.extend(stored_roles);
        unwanted.retain(|manifest| !manifests::is_among(manifest, &wanted));
        // What a later install makes while this one waits is not this one's to remove.
        let unwanted = apply::existing(&hub.client, unwanted).await?;
        let has_hooks_in_force = installed.namespace.is_some();
        Ok(Plan::new(
            wanted,
            unwanted,
            file,
            stored,
            has_hooks_in_force,
        ))
    }

    fn render(
        &self,
        namespace: &str,
        chosen: &[&str],
        file: &Integrations,
        placement: &Placement,
        installed: Option<&Installed>,
    ) -> Result<Vec<Value>> {
        // In a fixed order, so that the order of the flag changes nothing.
        let mut controllers = manifests::controllers();
        controllers.retain(|&name| {
            chosen.contains(&name)
                || Entry::all(file).any(|entry| entry.needs().controller.as_deref() == Some(name))
        });
        let mut objects = manifests::render(namespace, &controllers)?;
        integrations::configure(&mut objects, file);
        manifests::place(&mut objects, placement);
        if let Placement::Url(_) = placement {
            ensure!(
                self.port.is_none() && self.host_network.is_none(),
                Misuse(
                    "the webhook runs outside the hub, so it has no Pods for --port and --host-network; add --image to move it in"
                )
            );
            if !controllers.is_empty() {
                ui::warn(
                    "with --url the controllers get their rights but no Pods; run `fleet-webhook reconcile` yourself",
                );
            }
            return Ok(objects);
        }
        let pod = installed.and_then(|installed| installed.pod.as_ref());
        let before = pod.map(Network::of).unwrap_or_default();
        let network = Network {
            port: self.port.unwrap_or(before.port),
            is_hosts: self.host_network.unwrap_or(before.is_hosts),
        };
        if network.is_hosts && network.port == KUBELET_PORT {
            ui::warn(format_args!(
                "on the host network, port {KUBELET_PORT} is the kubelet's unless that was moved; if the Pods cannot listen, choose another --port"
            ));
        }
        network.configure(&mut objects, pod);
        Ok(objects)
    }

    fn chosen_placement(&self) -> Result<Option<Placement>> {
        if let Some(url) = &self.url {
            let url: Endpoint = url.parse().context("--url")?;
            ensure!(
                url.is_https(),
                Misuse("the API server calls webhooks over https only; correct --url")
            );
            return Ok(Some(Placement::Url(url)));
        }
        let is_blank = |image: &String| image.trim().is_empty();
        ensure!(
            !self.image.as_ref().is_some_and(is_blank),
            Misuse("--image is empty; name an image of fleet-webhook")
        );
        Ok(self.image.clone().map(Placement::Image))
    }

    fn chosen_controllers(&self) -> Option<Vec<&str>> {
        let chosen = self.controllers.as_ref()?;
        Some(chosen.iter().map(String::as_str).collect())
    }

    fn print(&self, global: &Global, placement: &Placement, format: Format) -> Result<()> {
        let namespace =
            hub::chosen_namespace(global)?.unwrap_or_else(|| keys::DEFAULT_NAMESPACE.to_owned());
        let controllers = self.chosen_controllers().unwrap_or_default();
        let file = self.integrations.apply_to(&Stored::default())?;
        file.require_roles_for_teams(&namespace, |_| false)?;
        let mut objects = self.render(
            &namespace,
            &controllers,
            &file.integrations,
            placement,
            None,
        )?;
        let policy = objects.iter_mut().find(|one| manifests::is_policy(one));
        if let Some(policy) = policy.filter(|_| !file.text.is_empty()) {
            policy["data"][keys::INTEGRATIONS_KEY] = file.text.into();
        }
        ui::note(format_args!(
            "create the namespace {namespace} first; it is left out so that deleting these objects keeps the clusters"
        ));
        if format == Format::Json {
            return output::document(
                &serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects}),
                format,
            );
        }
        objects.iter().try_for_each(|object| {
            output::text("---\n").and_then(|()| output::document(object, format))
        })
    }
}

/// Where the server runs if no flag says. This build's image replaces an earlier release's, but
/// not one that the operator keeps elsewhere, since the nodes may be unable to pull ours.
fn default_placement(installed: Option<Placement>) -> Result<Placement> {
    let released = DEFAULT_IMAGE.filter(|image| !image.trim().is_empty());
    Ok(match (installed, released) {
        (Some(Placement::Image(image)), Some(ours)) if repository(&image) == repository(ours) => {
            Placement::Image(ours.to_owned())
        }
        (Some(Placement::Image(image)), _) => {
            ui::note(format_args!(
                "keeping the image {image}; --image changes it"
            ));
            Placement::Image(image)
        }
        (Some(url), _) => url,
        (None, ours) => Placement::Image(ours.ok_or(NO_IMAGE)?.to_owned()),
    })
}

/// An image's name without its tag and digest.
fn repository(image: &str) -> &str {
    let name = image.split_once('@').map_or(image, |(name, _)| name);
    match name.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => repository,
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_no_tag() {
        for suffix in ["", ":v1", "@sha256:0a", ":v1@sha256:0a"] {
            let image = format!("registry.example:5000/fleet{suffix}");
            assert_eq!(repository(&image), "registry.example:5000/fleet");
        }
    }
}
