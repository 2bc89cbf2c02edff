//! Making sure of a namespace, on the hub or on a member.

use fleet_client::has_code;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};

use crate::{
    api::optional,
    dry_run::DryRun,
    error::{Context, Error, Result},
};

pub async fn ensure_on_hub(hub: &Client, name: &str, dry_run: DryRun) -> Result<()> {
    let ensured = ensure(hub, name, dry_run).await;
    ensured.context(format!("cannot create the namespace {name}"))
}

pub async fn ensure_on_member(member: &Client, name: &str, dry_run: DryRun) -> Result<()> {
    let ensured = ensure(member, name, dry_run).await;
    ensured.map_err(|cause| Error::MemberNamespace {
        name: name.to_owned(),
        cause: Box::new(cause.into()),
    })
}

/// Looks first, since a user who may not create namespaces may still have this one.
async fn ensure(client: &Client, name: &str, dry_run: DryRun) -> kube::Result<()> {
    let namespaces = Api::<Namespace>::all(client.clone());
    if optional(namespaces.get_metadata(name).await)?.is_some() {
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
}
