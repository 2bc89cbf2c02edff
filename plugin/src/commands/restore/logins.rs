//! `--credentials`: other logins on the members, each known by the cluster that it leads to.

use std::{fmt, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use fleet_client::probe;
use fleet_core::{login::Access, text::shown_path};
use fleet_registry::{backup::SavedCluster, deadline::Deadline, identity::Identity};

use crate::{
    flags::member,
    hub::Hub,
    ui::{self, Batch},
};

/// A kubeconfig often has contexts of clusters that are long gone.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Login {
    context: String,
    access: Access,
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "context \"{}\"", self.context)
    }
}

/// The contexts of a kubeconfig, the current one first.
pub fn read(path: &Path) -> Result<Vec<Login>> {
    let unusable = || format!("cannot use the kubeconfig {}", shown_path(path));
    let (kubeconfig, mut logins) = (member::read(path).with_context(unusable)?, Vec::new());
    for context in member::by_precedence(&kubeconfig) {
        match member::resolve(&kubeconfig, Some(context)) {
            Ok(resolved) => logins.push(Login {
                context: context.to_owned(),
                access: resolved.access,
            }),
            Err(error) => ui::warn(format_args!(
                "skipping context \"{context}\": {}",
                ui::describe(&error)
            )),
        }
    }
    ensure!(
        !logins.is_empty(),
        "{}: it has no usable context",
        unusable()
    );
    Ok(logins)
}

pub struct Logins(Vec<(Identity, Access)>);

impl Logins {
    /// Signs in with each, to learn its cluster's id.
    pub async fn identify(hub: &Hub<'_>, logins: Vec<Login>, batch: Batch) -> Self {
        let identify = async |login: Login| {
            let sign_in = async {
                let member =
                    fleet_client::connect(&login.access, &hub.options.member_client).await?;
                anyhow::Ok(probe::prove(&member).await?.id)
            };
            let patience = hub.global.explicit_timeout().unwrap_or(PATIENCE);
            let id = Deadline::after(patience).run(sign_in).await;
            let id = id.inspect_err(|error| {
                ui::warn(format_args!("skipping {login}: {}", ui::describe(error)))
            });
            let endpoint = Some(login.access.server.endpoint.clone());
            Some((
                Identity {
                    id: id.ok()?,
                    endpoint,
                },
                login.access,
            ))
        };
        Self(
            batch
                .map(logins, identify)
                .await
                .into_iter()
                .flatten()
                .collect(),
        )
    }

    pub fn of(&self, cluster: &SavedCluster) -> Option<&Access> {
        let saved = Identity::of_secret(cluster.view());
        let found = self.0.iter().find(|(identity, _)| identity.is_same(&saved));
        found.map(|(_, access)| access)
    }
}
