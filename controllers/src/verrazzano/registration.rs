//! The VerrazzanoManagedCluster (VMC) of a Cluster, and the names that follow from it.
//!
//! A VMC is named like its Cluster. If a Cluster in another namespace has that name already, it
//! gets a suffix made from its own namespace and name. A VMC that is not marked with [`OWNER`] is
//! never touched.

use anyhow::{Context as _, bail};
use aws_lc_rs::digest::{SHA256, digest};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DeleteParams, Patch, PatchParams, Preconditions, Request};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::keys::{NAMESPACE, OWNER};
use super::progress::Readiness;
use super::vmc::Vmc;
use crate::runtime::{FIELD_MANAGER, Key, post_params};

/// The hub's VMCs.
pub struct Registrations {
    pub api: Api<Vmc>,
    pub resource: ApiResource,
}

/// A VMC that belongs to a given Cluster.
pub struct Registration {
    vmc: Vmc,
}

/// The names that the VMC of `cluster` can have, in order of preference.
pub fn names(cluster: &Key) -> [String; 2] {
    let hash = digest(&SHA256, cluster.to_string().as_bytes());
    let suffix: String = hash
        .as_ref()
        .iter()
        .take(4)
        .map(|byte| format!("{byte:02x}"))
        .collect();
    // Verrazzano puts the name in labels, which hold 63 characters.
    let stem = cluster.name[..cluster.name.floor_char_boundary(54)].trim_end_matches(['-', '.']);
    [cluster.name.clone(), format!("{stem}-{suffix}")]
}

pub fn manifest_secret(vmc: &str) -> String {
    format!("verrazzano-cluster-{vmc}-manifest")
}

impl Registrations {
    pub async fn find(&self, cluster: &Key) -> anyhow::Result<Option<Registration>> {
        for name in names(cluster) {
            if let Some(vmc) = self.get(&name).await?
                && is_for(&vmc, cluster)
            {
                return Ok(Some(Registration { vmc }));
            }
        }
        Ok(None)
    }

    pub async fn find_or_create(&self, cluster: &Key) -> anyhow::Result<Registration> {
        if let Some(registration) = self.find(cluster).await? {
            return Ok(registration);
        }
        for name in names(cluster) {
            match self.get(&name).await? {
                None => return self.create(&name, cluster).await,
                Some(vmc) if vmc.annotations().contains_key(OWNER) => {}
                // It may be for this same cluster, and two VMCs would overwrite each other there.
                Some(_) => bail!(
                    "VerrazzanoManagedCluster {NAMESPACE}/{name} was made by someone else; delete it, or hand it over with the annotation {OWNER}={cluster}"
                ),
            }
        }
        bail!(
            "other Clusters have both {}; delete the VerrazzanoManagedCluster that is not needed",
            names(cluster).join(" and ")
        )
    }

    /// Sets or clears `spec.caSecret`, and no other field.
    pub async fn set_ca_secret(
        &self,
        registration: &Registration,
        secret: Option<&str>,
    ) -> anyhow::Result<()> {
        if registration.ca_secret() == secret {
            return Ok(());
        }
        let name = registration.name();
        let patch =
            json!({"metadata": {"uid": registration.vmc.uid()}, "spec": {"caSecret": secret}});
        let patched = self
            .api
            .patch(
                &name,
                &PatchParams::apply(FIELD_MANAGER),
                &Patch::Merge(patch),
            )
            .await;
        patched
            .map(drop)
            .with_context(|| format!("cannot update VerrazzanoManagedCluster {name}"))
    }

    /// The garbage collector then removes the account and the Secrets that Verrazzano made for it.
    pub async fn delete(&self, registration: &Registration) -> anyhow::Result<()> {
        let name = registration.name();
        let params = DeleteParams::background().preconditions(Preconditions {
            uid: registration.vmc.uid(),
            resource_version: None,
        });
        let deleted = fleet_client::found(self.api.delete(&name, &params).await);
        deleted
            .map(drop)
            .with_context(|| format!("cannot delete VerrazzanoManagedCluster {name}"))
    }

    pub fn owner_reference(&self, registration: &Registration) -> OwnerReference {
        OwnerReference {
            api_version: self.resource.api_version.clone(),
            kind: self.resource.kind.clone(),
            name: registration.name(),
            uid: registration.vmc.uid().unwrap_or_default(),
            ..OwnerReference::default()
        }
    }

    async fn get(&self, name: &str) -> anyhow::Result<Option<Vmc>> {
        self.api
            .get_opt(name)
            .await
            .with_context(|| format!("cannot read VerrazzanoManagedCluster {name}"))
    }

    async fn create(&self, name: &str, cluster: &Key) -> anyhow::Result<Registration> {
        let body = json!({
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "metadata": {"name": name, "annotations": {OWNER: cluster.to_string()}},
            "spec": {"description": format!("Cluster API cluster {cluster}")},
        });
        // `Api::create` takes only the type that it returns, and ours cannot be serialised.
        let request = Request::new(self.api.resource_url())
            .create(&post_params(), body.to_string().into_bytes())?;
        let created = self.api.clone().into_client().request(request).await;
        let vmc =
            created.with_context(|| format!("cannot create VerrazzanoManagedCluster {name}"))?;
        Ok(Registration { vmc })
    }
}

impl Registration {
    pub fn name(&self) -> String {
        self.vmc.name_any()
    }

    pub fn ca_secret(&self) -> Option<&str> {
        self.vmc.ca_secret()
    }

    pub fn is_deleting(&self) -> bool {
        self.vmc.metadata.deletion_timestamp.is_some()
    }

    pub fn readiness(&self) -> Readiness {
        self.vmc.readiness()
    }

    /// Whether `object` belongs to this VMC, rather than to an earlier one of the same name.
    pub fn owns(&self, object: &impl ResourceExt) -> bool {
        let uid = self.vmc.metadata.uid.as_ref();
        object
            .owner_references()
            .iter()
            .any(|owner| Some(&owner.uid) == uid)
    }

    /// Keeps the garbage collector from deleting `object` with the VMC.
    pub fn disown(&self, object: &mut impl ResourceExt) {
        let uid = self.vmc.metadata.uid.as_ref();
        if let Some(owners) = &mut object.meta_mut().owner_references {
            owners.retain(|owner| Some(&owner.uid) != uid);
        }
    }
}

pub fn is_for(object: &impl ResourceExt, cluster: &Key) -> bool {
    object.annotations().get(OWNER) == Some(&cluster.to_string())
}

#[cfg(test)]
mod tests {
    use fleet_core::name::is_dns_subdomain;

    use super::*;

    #[test]
    fn the_second_name_is_stable_and_differs_by_namespace() {
        assert_eq!(
            names(&Key::namespaced("a", "east")),
            ["east", "east-7cee5d2a"]
        );
        assert_ne!(
            names(&Key::namespaced("a", "east"))[1],
            names(&Key::namespaced("b", "east"))[1]
        );
    }

    #[test]
    fn the_second_name_is_legal_and_fits_a_label_wherever_the_first_is_cut() {
        for length in 50..60 {
            let [_, name] = names(&Key::namespaced(
                "a",
                format!("{}.b-c.d", "a".repeat(length)),
            ));
            assert!(name.len() <= 63 && is_dns_subdomain(&name), "{name}");
        }
    }
}
