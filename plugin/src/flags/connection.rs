//! kubectl's connection flags. They always mean the hub.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use fleet_core::{
    kubeconfig::{self, ClusterEntry, Kubeconfig, Overrides, UserEntry},
    login::Access,
    text::shown_path,
};

use crate::ui;

/// kubectl shows its requests from this level.
const TRACE_LEVEL: u8 = 6;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection to the hub (as in kubectl)")]
pub struct ConnectionFlags {
    /// The hub's kubeconfig [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<std::ffi::OsString>,
    /// The hub's context [default: $FLEET_CONTEXT, else the current one]
    #[arg(long, global = true)]
    context: Option<String>,
    /// The registry namespace [default: $FLEET_NAMESPACE, else the policy's, the gateway's or vela-system]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// The kubeconfig's cluster entry to use
    #[arg(long, global = true)]
    cluster: Option<String>,
    /// The kubeconfig's user entry to use
    #[arg(long, global = true)]
    user: Option<String>,
    /// The address of the API server
    #[arg(short, long, global = true, value_name = "URL")]
    server: Option<String>,
    /// A bearer token
    #[arg(long, global = true)]
    token: Option<String>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE")]
    client_certificate: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, global = true, value_name = "FILE")]
    client_key: Option<PathBuf>,
    /// A user for basic authentication
    #[arg(long, global = true)]
    username: Option<String>,
    /// That user's password
    #[arg(long, global = true)]
    password: Option<String>,
    /// A user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; repeatable
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
    /// A UID to impersonate
    #[arg(long, global = true, value_name = "UID")]
    as_uid: Option<String>,
    /// The certificate authority to trust
    #[arg(long, global = true, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// Do not verify the server's certificate
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// The name to expect in the server's certificate
    #[arg(long, global = true, value_name = "HOST")]
    tls_server_name: Option<String>,
    /// How long to wait for each answer; 0 is no limit
    #[arg(long, global = true, value_name = "DURATION", value_parser = super::duration::parse)]
    request_timeout: Option<Duration>,
    /// Has no effect: answers are never compressed
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    disable_compression: Option<bool>,
    /// Has no effect: nothing is cached
    #[arg(long, global = true, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The kuberc that says which exec plugins may run [default: $KUBERC, else ~/.kube/kuberc]
    #[arg(long, global = true, value_name = "FILE")]
    kuberc: Option<std::ffi::OsString>,
    /// From 6, show each request's method, URL and status
    #[arg(short = 'v', long = "v", global = true, value_name = "LEVEL")]
    verbosity: Option<u8>,
}

/// How we reach the hub.
pub struct HubLogin {
    pub access: Access,
    /// The name of the user entry, if the login comes from one.
    pub user_name: Option<String>,
    /// Empty if it comes from none.
    pub context: String,
}

impl ConnectionFlags {
    pub fn hub_login(&self) -> Result<HubLogin> {
        let kubeconfig = self.load()?;
        let mut flags = self.overrides();
        if kubeconfig.is_empty() && flags.cluster.server.is_none() {
            flags = fleet_client::in_cluster_flags(flags).map_err(|_| {
                anyhow!("no kubeconfig names a hub; set KUBECONFIG or pass --kubeconfig")
            })?;
        }
        match kubeconfig.resolve_hub(&flags) {
            Ok(resolved) => Ok(HubLogin {
                access: resolved.access,
                user_name: resolved.user_name,
                context: resolved.context,
            }),
            Err(error @ kubeconfig::Error::SeveralContexts(_)) => {
                bail!("cannot use the hub's kubeconfig: {error}; choose one with --context")
            }
            Err(error) => Err(error).context("cannot use the hub's kubeconfig"),
        }
    }

    pub fn hub_options(&self) -> fleet_client::Options {
        fleet_client::Options {
            request_timeout: self.request_timeout.filter(|limit| !limit.is_zero()),
            ..self.member_options()
        }
    }

    pub fn member_options(&self) -> fleet_client::Options {
        let trace: fleet_client::Listener = Arc::new(|line| ui::note(line));
        fleet_client::Options {
            kuberc: self
                .kuberc
                .as_ref()
                .filter(|path| !path.is_empty())
                .map(PathBuf::from),
            on_warning: Some(Arc::new(ui::server_warning)),
            on_request: (self.verbosity >= Some(TRACE_LEVEL)).then_some(trace),
            ..fleet_client::Options::default()
        }
    }

    /// The files that kubectl would read, merged.
    pub fn load(&self) -> Result<Kubeconfig> {
        let explicit = self.kubeconfig.as_ref().filter(|path| !path.is_empty());
        let mut merged = Kubeconfig::default();
        for path in explicit.map_or_else(kubeconfig::default_paths, |path| vec![path.into()]) {
            match Kubeconfig::from_file(&path) {
                Err(kubeconfig::Error::Read(error))
                    if error.kind() == io::ErrorKind::NotFound && explicit.is_none() => {}
                file => merged.merge(file.with_context(|| {
                    format!("cannot use the hub's kubeconfig {}", shown_path(&path))
                })?),
            }
        }
        Ok(merged)
    }

    fn overrides(&self) -> Overrides {
        // Scripts pass `--context "$UNSET"`, which kubectl takes for no flag.
        let given = |flag: &Option<String>| flag.clone().filter(|value| !value.is_empty());
        Overrides {
            context: given(&self.context).or_else(|| given(&std::env::var("FLEET_CONTEXT").ok())),
            cluster_name: given(&self.cluster),
            user_name: given(&self.user),
            cluster: ClusterEntry {
                server: given(&self.server),
                certificate_authority: self.certificate_authority.clone(),
                insecure_skip_tls_verify: self.insecure_skip_tls_verify == Some(true),
                tls_server_name: given(&self.tls_server_name),
                ..ClusterEntry::default()
            },
            user: UserEntry {
                token: given(&self.token),
                client_certificate: self.client_certificate.clone(),
                client_key: self.client_key.clone(),
                username: given(&self.username),
                password: given(&self.password),
                as_user: given(&self.as_user),
                as_uid: given(&self.as_uid),
                as_groups: self.as_group.clone(),
                ..UserEntry::default()
            },
        }
    }
}
