//! The Secret that a join is going to write, beside the one that is there.

use fleet_core::{
    Connection,
    keys::{self, annotation},
    labels::Labels,
    minted::Minted,
    rules,
    secret::{self, SecretView},
    version::Version,
};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::ResourceExt;

use super::request::{Candidate, Change, Joined};
use crate::{
    api::Revision, deadline::Deadline, dry_run::DryRun, error::Result, guard, pending_rename,
    progress::Notice, registry::Registry, reservation::Reservation, token::AccountNames,
};

pub struct Record {
    /// The cluster, if it has joined before.
    stored: Option<Secret>,
    wanted: Secret,
    /// The Secret of another member, which `wanted` is written over.
    former: Option<Secret>,
    /// The role that a backup gives for its token.
    saved_role: Option<String>,
}

impl Record {
    /// For a new cluster, which takes the place of the reservation if there is one.
    pub fn new(namespace: &str, candidate: &Candidate, reservation: Option<&Reservation>) -> Self {
        let reserved = reservation.map(Reservation::secret);
        let wanted = Secret {
            metadata: ObjectMeta {
                name: Some(candidate.name.to_string()),
                namespace: Some(namespace.to_owned()),
                uid: reserved.and_then(ResourceExt::uid),
                resource_version: reserved.and_then(ResourceExt::resource_version),
                ..ObjectMeta::default()
            },
            type_: Some("Opaque".to_owned()),
            data: Some(candidate.saved_data.clone()),
            ..Secret::default()
        };
        let mut saved = candidate.saved_annotations.clone();
        saved.retain(|key, _| key != annotation::ROLE);
        Self::of(wanted, candidate).annotated(&saved)
    }

    /// Starts from what is stored, so that its labels, alias and owners are kept.
    pub fn over(stored: Secret, candidate: &Candidate) -> Self {
        let mut wanted = stored.clone();
        pending_rename::unmark(&mut wanted);
        Self {
            stored: Some(stored),
            ..Self::of(wanted, candidate)
        }
    }

    /// Keeps what people gave `former`, and nothing that was learned about its member.
    pub fn in_place_of(former: Secret, candidate: &Candidate) -> Self {
        const KEPT: [&str; 5] = [
            annotation::COPY_LIMITS,
            annotation::CREATED_BY,
            annotation::DERIVED_KEYS,
            annotation::FIRST_UID,
            annotation::IMPORTED_FROM,
        ];
        let mut wanted = former.clone();
        wanted.annotations_mut().retain(|key, _| {
            KEPT.contains(&key.as_str())
                || !(key.starts_with(keys::DOMAIN) || key == annotation::VERSION)
        });
        Self {
            former: Some(former),
            ..Self::of(wanted, candidate)
        }
    }

    /// Tells `doctor` that another name for this member is intended.
    pub fn allow_duplicate(&mut self) {
        self.annotate(annotation::DUPLICATE_ALLOWED, Some("true".to_owned()));
    }

    /// Has the write itself lift the in-use rule.
    pub fn force(&mut self) {
        self.annotate(annotation::FORCE_DETACH_UNTIL, Some(guard::force_until()));
    }

    fn of(wanted: Secret, candidate: &Candidate) -> Self {
        let mut this = Self {
            stored: None,
            wanted,
            former: None,
            saved_role: candidate.saved_annotations.get(annotation::ROLE).cloned(),
        };
        this.wanted.labels_mut().extend(candidate.labels.clone());
        this.annotate(annotation::ALIAS, candidate.alias.clone());
        this
    }

    pub fn annotated(mut self, annotations: &Labels) -> Self {
        for (key, value) in annotations {
            self.annotate(key, Some(value.clone()));
        }
        self
    }

    pub fn stored(&self) -> Option<SecretView<'_>> {
        self.stored.as_ref().map(Into::into)
    }

    /// What has the name so far, whether it is this member or the one that is replaced.
    pub fn previous(&self) -> Option<SecretView<'_>> {
        (self.stored.as_ref().or(self.former.as_ref())).map(Into::into)
    }

    /// The tool that would write the stored token again, if that is a minted one.
    pub fn other_writer(&self) -> Option<String> {
        crate::rotate::TokenInfo::of(self.stored.as_ref()?)?.other_writer
    }

    pub fn wanted(&self) -> SecretView<'_> {
        (&self.wanted).into()
    }

    /// What the write is conditional on. There is none for a create.
    pub fn revision(&self) -> Option<Revision> {
        Revision::of(&self.wanted.metadata)
    }

    pub fn identify(&mut self, id: Option<String>, version: Option<&Version>) {
        self.annotate(annotation::CLUSTER_ID, id);
        self.annotate(annotation::VERSION, version.map(Version::to_annotation));
    }

    fn annotate(&mut self, key: &str, value: Option<String>) {
        if let Some(value) = value {
            self.wanted.annotations_mut().insert(key.to_owned(), value);
        }
    }

    /// Puts in the credential, and holds the result to the hub's rules.
    pub fn connect(&mut self, connection: &Connection, registry: &Registry) -> Result<()> {
        secret::store(&mut self.wanted, connection);
        let (new, old) = (
            Minted::of(self.wanted()),
            self.stored().and_then(Minted::of),
        );
        if new != old {
            self.wanted
                .annotations_mut()
                .remove(annotation::TOKEN_CREATED);
        }
        // A role belongs to the account, and so outlasts a token.
        if new.as_ref().map(|it| &it.account_uid) != old.as_ref().map(|it| &it.account_uid) {
            self.wanted.annotations_mut().remove(annotation::ROLE);
            self.annotate(annotation::ROLE, new.and(self.saved_role.clone()));
        }
        let (wanted, policy) = (self.wanted(), &registry.settings.policy);
        for warning in rules::secret_write(self.stored(), wanted, policy, Timestamp::now())? {
            registry.report(wanted.name, Notice::Rule(warning));
        }
        Ok(())
    }

    pub fn stamp(&mut self, account: &str, role: Option<&str>) {
        // The backup's role is that of the login, and says nothing about a new token.
        self.wanted.annotations_mut().remove(annotation::ROLE);
        AccountNames::stamp(&mut self.wanted, account, role);
    }

    pub fn change(&self) -> Change {
        match &self.stored {
            None if self.former.is_some() => Change::Replaced,
            None => Change::Joined,
            Some(stored) if stored.data != self.wanted.data => Change::Renewed,
            Some(stored) if *stored != self.wanted => Change::Relabelled,
            Some(_) => Change::Unchanged,
        }
    }

    /// One write, which fails if a rival has written since the Secret was read.
    pub async fn write(
        &self,
        registry: &Registry,
        dry_run: DryRun,
        deadline: Deadline,
    ) -> Result<()> {
        let write = async {
            match self.revision() {
                _ if self.change() == Change::Unchanged => Ok(()),
                Some(_) => registry.replace(&self.wanted, dry_run).await.map(drop),
                None => registry.create(&self.wanted, dry_run).await.map(drop),
            }
        };
        let written = deadline.run(write).await;
        written.map_err(|error| match error {
            error if dry_run.is_on() && error.is_unanswered() => error,
            error => error.of_storing("the Secret"),
        })
    }

    pub fn into_joined(self) -> Joined {
        let change = self.change();
        let Secret {
            metadata,
            data,
            type_,
            ..
        } = self.wanted;
        // The caller may apply this elsewhere, so it has nothing that the hub added.
        let own = |(key, _): &(String, String)| {
            ![
                annotation::LAST_APPLIED,
                annotation::CREATED_BY,
                annotation::HEALTH,
            ]
            .contains(&key.as_str())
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
