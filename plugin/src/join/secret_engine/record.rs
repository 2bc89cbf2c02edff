//! The Secret that a join is going to write, beside the one that is there.

use anyhow::{Context, Result};
use fleet_core::{
    Connection, Policy,
    client::has_code,
    keys::annotation,
    labels::Labels,
    rules,
    secret::{self, SecretView},
    version::Version,
};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::ResourceExt;

use crate::{
    account::OwnNames,
    flags::DryRun,
    hub::Hub,
    join::{Candidate, Change, Joined},
    ui,
};

pub struct Record {
    stored: Option<Secret>,
    wanted: Secret,
}

impl Record {
    /// Starts from what is stored, so that its labels, alias and owners are kept.
    pub fn new(namespace: &str, candidate: &Candidate, stored: Option<Secret>) -> Self {
        let mut wanted = stored.clone().unwrap_or_else(|| Secret {
            metadata: ObjectMeta {
                name: Some(candidate.name.to_string()),
                namespace: Some(namespace.to_owned()),
                ..ObjectMeta::default()
            },
            type_: Some("Opaque".to_owned()),
            ..Secret::default()
        });
        wanted.labels_mut().extend(candidate.labels.clone());
        let mut record = Self { stored, wanted };
        record.annotate(annotation::ALIAS, candidate.alias.clone());
        record
    }

    pub fn stored(&self) -> Option<SecretView<'_>> {
        self.stored.as_ref().map(Into::into)
    }

    pub fn identify(&mut self, id: Option<String>, version: Option<Version>) {
        self.annotate(annotation::CLUSTER_ID, id);
        self.annotate(
            annotation::VERSION,
            version.map(|version| version.to_annotation()),
        );
    }

    fn annotate(&mut self, key: &str, value: Option<String>) {
        if let Some(value) = value {
            self.wanted.annotations_mut().insert(key.to_owned(), value);
        }
    }

    /// Puts in the credential, and holds the result to the hub's rules.
    pub fn connect(&mut self, connection: &Connection, policy: &Policy) -> Result<()> {
        secret::store(&mut self.wanted, connection);
        let wanted = SecretView::from(&self.wanted);
        for warning in rules::secret_write(self.stored(), wanted, policy, Timestamp::now())? {
            ui::warn_about(wanted.name, warning);
        }
        Ok(())
    }

    /// The Secret as it is to be.
    pub fn wanted(&self) -> SecretView<'_> {
        (&self.wanted).into()
    }

    pub fn stamp(&mut self, account: &str) {
        OwnNames::stamp(&mut self.wanted, account);
    }

    fn change(&self) -> Change {
        match &self.stored {
            None => Change::Joined,
            Some(stored) if stored.data != self.wanted.data => Change::Renewed,
            Some(stored) if *stored != self.wanted => Change::Relabelled,
            Some(_) => Change::Unchanged,
        }
    }

    /// One write, which a rival's write since the Secret was read makes fail.
    pub async fn write(&self, hub: &Hub<'_>, dry_run: DryRun) -> Result<()> {
        let written = match self.change() {
            Change::Unchanged => Ok(()),
            Change::Joined => hub.create(&self.wanted, dry_run).await.map(drop),
            _ => hub.replace(&self.wanted, dry_run).await,
        };
        let context = match written
            .as_ref()
            .err()
            .and_then(|error| error.downcast_ref())
        {
            Some(error) if has_code(error, 409) => {
                "someone else wrote that name just now, so run this again"
            }
            Some(error) if has_code(error, 403) => {
                "the hub refuses the Secret (ask its administrator)"
            }
            _ => "cannot store the Secret",
        };
        written.context(context)
    }

    pub fn into_joined(self) -> Joined {
        let change = self.change();
        let Secret {
            metadata,
            data,
            type_,
            ..
        } = self.wanted;
        // What `-o` prints can be applied elsewhere, so it has nothing that the hub added.
        let own = |(key, _): &(String, String)| {
            ![annotation::LAST_APPLIED, annotation::CREATED_BY].contains(&key.as_str())
        };
        let annotations: Labels = metadata
            .annotations
            .into_iter()
            .flatten()
            .filter(own)
            .collect();
        let metadata = ObjectMeta {
            name: metadata.name,
            namespace: metadata.namespace,
            labels: metadata.labels,
            annotations: (!annotations.is_empty()).then_some(annotations),
            ..ObjectMeta::default()
        };
        let secret = Secret {
            metadata,
            data,
            type_,
            ..Secret::default()
        };
        Joined {
            name: secret.name_any(),
            change,
            labels: secret.labels().clone(),
            secret: Some(secret),
        }
    }
}
