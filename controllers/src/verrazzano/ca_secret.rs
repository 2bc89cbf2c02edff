//! The hub's copy of a workload cluster's private CA.
//!
//! The Secret belongs to the registration and goes with it, unless it has keys of someone else's.
//! Then only our key comes and goes.

use anyhow::Context as _;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};

use super::keys::OWNER;
use super::registration::{Registration, Registrations, is_for};
use crate::runtime::{Key, post_params};

const KEY: &str = "cacrt";

pub fn name(vmc: &str) -> String {
    format!("ca-secret-{vmc}")
}

/// The CA Secret of one registration, as it is on the hub.
pub struct CaSecret<'a> {
    secrets: &'a Api<Secret>,
    registration: &'a Registration,
    cluster: &'a Key,
    pub name: String,
    stored: Option<Secret>,
}

impl<'a> CaSecret<'a> {
    pub async fn read(
        secrets: &'a Api<Secret>,
        registration: &'a Registration,
        cluster: &'a Key,
    ) -> anyhow::Result<Self> {
        let name = name(&registration.name());
        let stored = secrets
            .get_opt(&name)
            .await
            .with_context(|| format!("cannot read Secret {name}"))?;
        Ok(Self {
            secrets,
            registration,
            cluster,
            name,
            stored,
        })
    }

    /// Verrazzano writes a Secret of this name itself when Rancher gives it a CA.
    pub fn is_someone_elses(&self) -> bool {
        self.stored
            .as_ref()
            .is_some_and(|secret| !is_for(secret, self.cluster))
    }

    pub async fn store(&self, ca: &[u8], registrations: &Registrations) -> anyhow::Result<()> {
        let mut secret = self.stored.clone().unwrap_or_default();
        secret.metadata.name = Some(self.name.clone());
        secret
            .annotations_mut()
            .insert(OWNER.to_owned(), self.cluster.to_string());
        let data = secret.data.get_or_insert_default();
        data.insert(KEY.to_owned(), ByteString(ca.to_vec()));
        if data.len() > 1 {
            self.registration.disown(&mut secret);
        } else if !self.registration.owns(&secret) {
            secret
                .owner_references_mut()
                .push(registrations.owner_reference(self.registration));
        }
        self.write(&secret).await
    }

    pub async fn remove(&self) -> anyhow::Result<()> {
        let Some(mut secret) = self.stored.clone().filter(|_| !self.is_someone_elses()) else {
            return Ok(());
        };
        let data = secret.data.get_or_insert_default();
        data.remove(KEY);
        if !data.is_empty() {
            secret.annotations_mut().remove(OWNER);
            self.registration.disown(&mut secret);
            return self.write(&secret).await;
        }
        // Conditional on the version, so that a key added since the read is not lost.
        let params = fleet_client::unchanged(&secret.metadata);
        let deleted = fleet_client::found(self.secrets.delete(&self.name, &params).await);
        deleted
            .map(drop)
            .with_context(|| format!("cannot delete Secret {}", self.name))
    }

    async fn write(&self, secret: &Secret) -> anyhow::Result<()> {
        let written = match &self.stored {
            Some(stored) if stored == secret => return Ok(()),
            Some(_) => {
                self.secrets
                    .replace(&self.name, &post_params(), secret)
                    .await
            }
            None => self.secrets.create(&post_params(), secret).await,
        };
        written
            .map(drop)
            .with_context(|| format!("cannot write Secret {}", self.name))
    }
}
