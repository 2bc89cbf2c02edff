//! Making sure of a namespace, on the hub or on a member.

use anyhow::{Context, Result};
use fleet_core::client::has_code;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};

use crate::{flags::DryRun, hub::visible};

pub async fn exists(client: &Client, name: &str) -> Result<bool> {
    let namespace = Api::<Namespace>::all(client.clone())
        .get_metadata_opt(name)
        .await;
    Ok(namespace
        .with_context(|| format!("cannot read the namespace {name}"))?
        .is_some())
}

/// Looks first, since a user who may not create namespaces may still have this one.
pub async fn ensure(client: &Client, name: &str, dry_run: DryRun) -> Result<()> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let create = async {
        if visible(namespaces.get_metadata(name).await)?.is_some() {
            return Ok(());
        }
        let mut namespace = Namespace::default();
        namespace.metadata.name = Some(name.to_owned());
        match dry_run
            .send(namespaces.create(&dry_run.post(), &namespace))
            .await
        {
            Err(error) if !has_code(&error, 409) => Err(error),
            _ => Ok(()),
        }
    };
    create
        .await
        .with_context(|| format!("cannot create the namespace {name}"))
}
