//! Taking Argo CD's clusters into the fleet, in four writes:
//!
//! 1. join the cluster with Argo CD's credential, unless the fleet has its server already;
//! 2. label Argo CD's Secret as its copy, and mark it as being imported;
//! 3. record on the cluster what it is to Argo CD, on condition that the cluster is unchanged;
//! 4. take the mark off.
//!
//! A copy without a cluster is deleted, but one with the mark is given back to Argo CD. A run that
//! was cut off is finished by the next. Nothing that Argo CD goes by changes, here or when the
//! controller follows, except a credential that the member refuses.

mod adopter;
mod argo_secret;
mod error;
mod followed;

use std::collections::HashMap;

use fleet_client::probe::{self, Reason};
use fleet_core::{ClusterName, Connection, Endpoint, labels, rules, secret::store};
use fleet_tools::{
    Cluster, Tool,
    argocd::{
        origin::{self, Origin},
        secret::{self, Unreadable},
    },
    copies::{cluster_of, marks},
    integrations::{Publish, carried_labels},
};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use self::adopter::{Adopter, Keep};
pub(crate) use self::followed::require_followed;
pub use self::{argo_secret::ArgoSecret, error::ImportError};
use crate::{
    error::Error,
    join::{Candidate, JoinOptions, Joiner},
    registry::Registry,
    session::Session,
};

pub enum Imported {
    /// The cluster of this name is new, and Argo CD's Secret is its copy.
    Joined(String),
    /// It was in the fleet already, and keeps its own credential.
    Adopted(String),
    /// Its stored credential had died, and Argo CD's has taken its place.
    Renewed(String),
    /// The member refuses Argo CD's credential, so the controller is to write the fleet's.
    Superseded(String),
    Unchanged(String),
    IsTheHub,
}

/// Imports from one Argo CD, any number at once.
pub struct Importer<'a> {
    registry: &'a Registry,
    options: &'a JoinOptions,
    joiner: Joiner<'a>,
    adopter: Adopter<'a>,
    /// The fleet when the batch began.
    clusters: HashMap<String, Cluster>,
    by_endpoint: HashMap<Endpoint, Vec<String>>,
    /// The names of Argo CD's Secrets.
    secrets_at: HashMap<Endpoint, Vec<String>>,
    /// The Secret that gets each name, where several of Argo CD's names come to the same.
    named: HashMap<ClusterName, String>,
}

impl<'a> Importer<'a> {
    /// `all` is every cluster of the Argo CD in `namespace`, chosen or not.
    pub async fn new(
        registry: &'a Registry,
        options: &'a JoinOptions,
        namespace: &str,
        all: &[ArgoSecret],
    ) -> Result<Self, ImportError> {
        let settings = &registry.settings;
        if let Some(broken) = &settings.broken_integrations {
            return Err(broken.clone().into());
        }
        let mut entries = settings.integrations.published(Tool::ArgoCd);
        let entry = entries.find(|entry| entry.namespace == namespace).cloned();
        let mut this = Self {
            registry,
            options,
            joiner: Joiner::new(registry, options)?,
            adopter: Adopter {
                registry,
                entry: entry.unwrap_or_else(|| Publish::new(Tool::ArgoCd, namespace.into())),
                dry_run: options.dry_run,
            },
            clusters: HashMap::new(),
            by_endpoint: HashMap::new(),
            secrets_at: HashMap::new(),
            named: HashMap::new(),
        };
        for cluster in registry.clusters(None).await? {
            let name = cluster.name().to_owned();
            if let Some(endpoint) = cluster.secret().and_then(|it| it.endpoint().ok()) {
                this.by_endpoint
                    .entry(endpoint)
                    .or_default()
                    .push(name.clone());
            }
            this.clusters.insert(name, cluster);
        }
        for theirs in all {
            let secret = theirs.0.name_any();
            if let Ok(endpoint) = secret::endpoint(&theirs.0) {
                let secrets = this.secrets_at.entry(endpoint).or_default();
                secrets.push(secret.clone());
            }
            if let Some(name) = theirs.fleet_name()
                && (name.as_str() == theirs.name() || !this.named.contains_key(&name))
            {
                this.named.insert(name, secret);
            }
        }
        Ok(this)
    }

    pub async fn import(&self, theirs: &ArgoSecret) -> Result<Imported, ImportError> {
        let secret = &theirs.0;
        let endpoint = secret::endpoint(secret).map_err(Unreadable::from)?;
        if secret::is_hub(&endpoint) {
            return Ok(Imported::IsTheHub);
        }
        let labelled = cluster_of(secret).and_then(|name| self.clusters.get(name));
        if let Some(cluster) = labelled.filter(|cluster| origin::belongs_to(secret, cluster)) {
            return self.import_again(secret, cluster).await;
        }
        self.require_adoptable(secret, &endpoint)?;
        let known = self.by_endpoint.get(&endpoint).into_iter().flatten();
        let known = known.filter_map(|name| self.clusters.get(name));
        let Some(cluster) = origin::likeliest(secret, known) else {
            return self.join(theirs).await;
        };
        self.adopter.preview(secret, cluster)?;
        let name = cluster.name().to_owned();
        let is_renewed = self.renew_if_dead(secret, cluster).await?;
        if !is_renewed && self.is_refused(secret).await {
            self.adopter.adopt(secret, &name, Keep::Fleets).await?;
            return Ok(Imported::Superseded(name));
        }
        let keep = match cluster_of(secret) {
            Some(_) if !is_renewed => Keep::AsBefore,
            _ => Keep::ArgoCds,
        };
        self.adopter.adopt(secret, &name, keep).await?;
        Ok(Imported::Adopted(name))
    }

    fn require_adoptable(&self, secret: &Secret, endpoint: &Endpoint) -> Result<(), ImportError> {
        let mut twins = self.secrets_at.get(endpoint).into_iter().flatten();
        let mut owners = secret.owner_references().iter();
        if let Some(twin) = twins.find(|&other| *other != secret.name_any()) {
            Err(ImportError::ListedTwice(twin.clone()))
        } else if let Some(owner) = owners.find(|owner| owner.controller == Some(true)) {
            Err(ImportError::Owned(format!("{} {}", owner.kind, owner.name)))
        } else if secret.immutable == Some(true) || secret.metadata.deletion_timestamp.is_some() {
            Err(ImportError::Unchangeable)
        } else {
            Ok(())
        }
    }

    async fn join(&self, theirs: &ArgoSecret) -> Result<Imported, ImportError> {
        let secret = &theirs.0;
        let access = secret::access(secret)?;
        let name = self.free_name(theirs)?;
        let mut labels = carried_labels(secret.labels(), None);
        labels.extend(carried_labels(
            secret.labels(),
            self.adopter.entry.labels.as_ref(),
        ));
        labels.retain(|key, value| labels::check(key, value).is_ok());

        // Nothing is stored for a Secret that could not be adopted afterwards.
        let mut predicted = Secret::default();
        predicted.metadata.name = Some(name.to_string());
        predicted.metadata.labels = Some(labels.clone());
        let (credential, _) = access.login.storable().map_err(Error::Unstorable)?;
        let server = access.server.clone();
        store(&mut predicted, &Connection { server, credential });
        self.adopter.preview(secret, &predicted.into())?;

        let candidate = Candidate {
            labels,
            ..Candidate::new(name.clone(), access)
        };
        match self.joiner.join(candidate).await {
            Err(Error::IsTheHub) => return Ok(Imported::IsTheHub),
            Err(Error::Duplicate(twin)) => return Err(ImportError::OtherAddress(twin)),
            joined => joined?,
        };
        self.adopter
            .adopt(secret, name.as_str(), Keep::ArgoCds)
            .await?;
        Ok(Imported::Joined(name.to_string()))
    }

    fn free_name(&self, theirs: &ArgoSecret) -> Result<ClusterName, ImportError> {
        let Some(name) = theirs.fleet_name() else {
            let cause = "no cluster name can be made of its name";
            return Err(ImportError::NoName(cause.into()));
        };
        if rules::reserved_name(name.as_str(), &self.registry.settings.policy).is_err() {
            let cause = format!("its name in the fleet, \"{name}\", is reserved");
            return Err(ImportError::NoName(cause));
        }
        let rival = self.named.get(&name);
        let holder = match rival.filter(|&secret| *secret != theirs.0.name_any()) {
            _ if self.clusters.contains_key(name.as_str()) => "a cluster at another address".into(),
            Some(secret) => format!("Argo CD's Secret {secret}"),
            None => return Ok(name),
        };
        let cause = format!("its name in the fleet, \"{name}\", goes to {holder}");
        Err(ImportError::NoName(cause))
    }

    /// `argocd cluster rotate-auth` revokes the token that an earlier import stored.
    async fn import_again(
        &self,
        secret: &Secret,
        cluster: &Cluster,
    ) -> Result<Imported, ImportError> {
        let name = cluster.name().to_owned();
        let has_argocds_config = secret.annotations().contains_key(marks::ADOPTED_AT);
        if has_argocds_config && self.renew_if_dead(secret, cluster).await? {
            self.adopter.adopt(secret, &name, Keep::ArgoCds).await?;
            Ok(Imported::Renewed(name))
        } else if has_argocds_config && self.is_refused(secret).await {
            self.adopter.adopt(secret, &name, Keep::Fleets).await?;
            Ok(Imported::Superseded(name))
        } else if marks::is_importing(secret)
            || origin::is_imported(secret) && Origin::naming(cluster, secret).is_none()
        {
            // An import was cut off, or the cluster has been detached and joined again.
            self.adopter.adopt(secret, &name, Keep::AsBefore).await?;
            Ok(Imported::Adopted(name))
        } else {
            Ok(Imported::Unchanged(name))
        }
    }

    /// Whether the member refuses Argo CD's credential. A login or a proxy that works only in
    /// Argo CD's Pods cannot be tried from here, and is taken to work.
    async fn is_refused(&self, secret: &Secret) -> bool {
        let Ok(access) = secret::access(secret) else {
            return false;
        };
        let attempt = async {
            let session = Session::sign_in(&access, &self.registry.options.member_client).await?;
            Ok::<_, Error>(probe::authenticate(&session.client).await)
        };
        let answer = self.registry.deadline().run(attempt).await;
        matches!(answer, Ok(Err(failure)) if failure.reason == Reason::Unauthorized)
    }

    /// Stores Argo CD's credential if the member refuses the fleet's, and says whether it did.
    async fn renew_if_dead(&self, secret: &Secret, cluster: &Cluster) -> Result<bool, ImportError> {
        let (registry, stored) = (self.registry, Session::stored(self.registry, cluster)?);
        let attempt = async { Ok::<_, Error>(probe::authenticate(&stored.client).await) };
        let failure = match registry.deadline().run(attempt).await? {
            Ok(()) => return Ok(false),
            Err(failure) => failure,
        };
        let access = secret::access(secret).ok();
        let Some(access) = access.filter(|_| failure.reason == Reason::Unauthorized) else {
            return Err(Error::from(failure).context("cannot sign in to it").into());
        };
        let options = JoinOptions {
            overwrite: true,
            dry_run: self.options.dry_run,
            ..JoinOptions::default()
        };
        let candidate = Candidate::new(cluster.name().parse().map_err(Error::from)?, access);
        Joiner::new(registry, &options)?.join(candidate).await?;
        Ok(true)
    }
}
