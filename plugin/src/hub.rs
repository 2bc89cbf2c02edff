//! The hub that the command line names.

use std::{fmt, ops::Deref, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use fleet_client::probe;
use fleet_core::{
    Policy,
    keys::{self, SYSTEM_NAMESPACE},
    name::is_dns_label,
};
use fleet_registry::{DryRun, Options, Registry, Settings};
use fleet_tools::Member;

use crate::{
    flags::Global,
    ui::{self, Notices},
};

/// The registry, with the flags that led to it.
pub struct Hub<'a> {
    pub global: &'a Global,
    /// The name of the kubeconfig's user entry, if the login comes from one.
    pub user_name: Option<String>,
    /// The kubeconfig's context, or empty.
    context: String,
    registry: Registry,
}

impl Deref for Hub<'_> {
    type Target = Registry;

    fn deref(&self) -> &Registry {
        &self.registry
    }
}

impl fmt::Display for Hub<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.context.as_str() {
            "" => self.server.endpoint.fmt(f),
            context => write!(f, "{context} ({})", self.server.endpoint),
        }
    }
}

impl<'a> Hub<'a> {
    pub async fn connect(global: &'a Global) -> Result<Self> {
        Self::connect_or_start_in(global, keys::DEFAULT_NAMESPACE).await
    }

    /// The registry is in `fallback` unless the user or the hub names another namespace.
    pub async fn connect_or_start_in(global: &'a Global, fallback: &str) -> Result<Self> {
        let chosen = chosen_namespace(global)?;
        let login = global.connection.hub_login()?;
        let client = fleet_client::connect(&login.access, &global.connection.hub_options())
            .await
            .context("cannot sign in to the hub")?;
        let (server, deadline) = (login.access.server, global.deadline());
        let settings = (deadline.run(Settings::discover(&client)).await)
            .with_context(|| format!("cannot reach the hub at {}", server.endpoint))?;
        if let Some(broken) = &settings.broken_policy {
            ui::warn(broken);
        }
        let namespace = chosen.as_deref().or(settings.namespace());
        let options = Options {
            namespace: namespace.unwrap_or(fallback).to_owned(),
            may_create_namespace: namespace_flag(global).is_none(),
            timeout: deadline.limit(),
            member_client: fleet_client::Options {
                exec_timeout: Some(deadline.limit()),
                ..global.connection.member_options()
            },
            progress: Arc::new(Notices),
        };
        Ok(Self {
            global,
            user_name: login.user_name,
            context: login.context,
            registry: Registry::new(client, server, settings, options),
        })
    }

    /// As [`Self::connect`], and says which hub that is: the current context may be a member's.
    pub async fn connect_to_write(global: &'a Global) -> Result<Self> {
        let hub = Self::connect(global).await?;
        ui::note(format_args!("hub: {hub}"));
        Ok(hub)
    }

    /// Goes by a policy that has been stored since connecting, or that a dry run would have stored.
    pub fn assume_policy(&mut self, policy: Policy) {
        self.registry.settings.policy = policy;
    }

    pub fn forget_usage(&mut self) {
        self.registry.forget_usage();
    }

    /// Call before credentials go to this cluster. If it is no hub so far, it may be the wrong
    /// context: a member of some fleet is refused, and about any other the user is asked if possible.
    pub async fn confirm_new_registry(&self, dry_run: DryRun) -> Result<()> {
        if self.refuse_a_member().await? || self.global.yes || dry_run.is_on() {
            return Ok(());
        }
        let answer = ui::ask(format_args!(
            "{self} has no clusters yet. Make it the hub, which then holds the credentials of its members?"
        ));
        ensure!(
            answer != Some(false),
            "cancelled; nothing was changed. Name the hub with --context or FLEET_CONTEXT"
        );
        Ok(())
    }

    /// The refusal of [`Self::confirm_new_registry`] alone. Says whether this is a hub already.
    pub async fn refuse_a_member(&self) -> Result<bool> {
        let deadline = self.deadline();
        if self.settings.gateway.is_some() || deadline.run(self.is_started()).await? {
            return Ok(true);
        }
        ensure!(
            !deadline.run(self.is_a_member()).await?,
            "{self} is a member of a fleet and has no clusters of its own, so nothing was stored there. Name the hub with --context or FLEET_CONTEXT, or pass --force to make this cluster a hub too"
        );
        Ok(false)
    }

    /// The hub as the cluster `local`, with its version and id.
    pub async fn as_member(&self) -> Result<Member> {
        let id = async { Ok(self.id().await?) };
        let version = async {
            let version = probe::version(&self.client).await;
            version.context("cannot read the hub's version")
        };
        let both = async { futures::try_join!(id, version) };
        let (id, version) = self.deadline().run(both).await?;
        Ok(Member {
            id: id.map(str::to_owned),
            version: version.map(|version| version.to_string()),
            ..Member::local()
        })
    }

    /// To vela, `-n` is the cluster's name. Taking it for a namespace would store a credential
    /// where nothing looks for it.
    pub fn refuse_stray_namespace_flag(&self) -> Result<()> {
        match (namespace_flag(self.global), self.settings.namespace()) {
            (Some(flag), Some(own)) if flag != own => bail!(
                "-n names the registry namespace, which on this hub is {own}; to call the cluster \"{flag}\", use --name {flag}"
            ),
            _ => Ok(()),
        }
    }
}

fn namespace_flag(global: &Global) -> Option<&str> {
    let flag = global.connection.namespace.as_deref();
    flag.filter(|flag| !flag.is_empty())
}

/// The registry namespace that the user named, by flag or environment.
pub fn chosen_namespace(global: &Global) -> Result<Option<String>> {
    let sources = [
        global.connection.namespace.clone(),
        std::env::var("FLEET_NAMESPACE").ok(),
    ];
    let Some(namespace) = sources.into_iter().flatten().find(|name| !name.is_empty()) else {
        return Ok(None);
    };
    ensure!(
        is_dns_label(&namespace),
        "\"{namespace}\" is not a legal namespace; check -n and FLEET_NAMESPACE"
    );
    ensure!(
        namespace != SYSTEM_NAMESPACE,
        "{SYSTEM_NAMESPACE} goes with the manifests, so it cannot hold clusters; choose another namespace"
    );
    Ok(Some(namespace))
}
