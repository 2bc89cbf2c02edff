//! The mutation: completing a cluster Secret from what its author wrote.
//!
//! Every key is either the author's or derived, and the `derived-keys` annotation lists the derived
//! ones. The author's are never touched, so GitOps tools see no drift. The derived ones are thrown
//! away and worked out again on each write, so none outlives its source and completing twice changes
//! nothing.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::credential::CredentialType;
use crate::keys::{annotation, data, label};
use crate::labels::Labels;
use crate::rules::{self, Refusal, Rule};
use crate::secret::{Data, SecretView, data_for};
use crate::{Policy, kubeconfig};

/// What commands have learned about a cluster, and completion cannot work out again.
const RECORDED: [&str; 13] = [
    annotation::CLUSTER_ID,
    annotation::VERSION,
    annotation::ACCOUNT,
    annotation::TRIAL_FOR,
    annotation::RENAMED_FROM,
    annotation::TOKEN_CREATED,
    annotation::JOINED_FROM,
    annotation::JOINED_FROM_UID,
    annotation::JOINED_LABELS,
    annotation::IMPORTED_FROM,
    annotation::ROLE,
    annotation::COPY_LIMITS,
    annotation::FIRST_UID,
];
/// Carried over with [`RECORDED`]. Commands remove these, so their absence alone shows nothing.
const MARKS: [&str; 3] = [
    annotation::RENAMING_TO,
    annotation::FENCE,
    annotation::PROTECTED,
];

/// The parts of a Secret that completion can change. Not `Debug`: it holds a credential.
#[derive(Clone, PartialEq)]
pub struct Completed {
    pub labels: Labels,
    pub annotations: Labels,
    pub data: Data,
}

impl Completed {
    fn unchanged(secret: SecretView<'_>) -> Self {
        Self {
            labels: secret.labels.clone(),
            annotations: secret.annotations.clone(),
            data: secret.data.clone(),
        }
    }

    pub fn view<'a>(&'a self, name: &'a str) -> SecretView<'a> {
        SecretView {
            name,
            labels: &self.labels,
            annotations: &self.annotations,
            data: &self.data,
        }
    }

    fn annotate(&mut self, key: &str, value: Option<String>) {
        match value {
            Some(value) => self.annotations.insert(key.to_owned(), value),
            None => self.annotations.remove(key),
        };
    }
}

/// What `new` should be stored as, when `requester` creates it or updates it from `old`.
pub fn complete(
    old: Option<SecretView<'_>>,
    new: SecretView<'_>,
    requester: &str,
    policy: &Policy,
    now: Timestamp,
) -> Completed {
    if !new.is_guarded() {
        return Completed::unchanged(new);
    }
    let old = old.filter(SecretView::is_guarded);
    let mut completed = derive(old, new);

    // An edit that leaves the credential alone must pass, even on a Secret that completes to an invalid one.
    let credential_untouched = old.is_some_and(|old| {
        old.data == new.data
            && old.label(label::CREDENTIAL_TYPE) == new.label(label::CREDENTIAL_TYPE)
    });
    if credential_untouched
        && rules::secret_write(old, completed.view(new.name), policy, now).is_err()
    {
        completed = Completed::unchanged(new);
    }

    if let Some(old) = old.filter(|&old| is_written_afresh(old, new)) {
        for key in RECORDED.into_iter().chain(MARKS) {
            if !new.annotations.contains_key(key) {
                completed.annotate(key, old.annotation(key).map(str::to_owned));
            }
        }
    }

    let creator = old.map_or(Some(requester), |old| {
        old.annotation(annotation::CREATED_BY)
    });
    completed.annotate(annotation::CREATED_BY, creator.map(str::to_owned));
    let expires = completed.view(new.name).credential_expires();
    completed.annotate(
        annotation::CREDENTIAL_EXPIRES,
        expires.map(|at| at.to_string()),
    );
    completed
}

/// Whether `new` was written without a look at `old`, as by `kubectl replace`. A review does not
/// tell a PUT from a patch, but an edit of the stored Secret would have kept `created-by`. One that
/// is older than the webhook lacks that, and an edit would have kept something else of ours.
fn is_written_afresh(old: SecretView<'_>, new: SecretView<'_>) -> bool {
    let has_record = |secret: SecretView<'_>| {
        let mut keys = RECORDED.into_iter();
        keys.any(|key| secret.annotations.contains_key(key))
    };
    if old.annotation(annotation::CREATED_BY).is_some() {
        !new.annotations.contains_key(annotation::CREATED_BY)
    } else {
        has_record(old) && !has_record(new)
    }
}

/// A Secret whose kubeconfig is unusable is refused for lacking keys. This names the real cause.
pub fn blame_kubeconfig(secret: SecretView<'_>, refusal: Refusal) -> Refusal {
    let incomplete = secret.value(data::ENDPOINT).is_none() || type_of(secret).is_none();
    let source =
        kubeconfig_in(secret).filter(|_| incomplete && refusal.rule == Rule::CredentialLabel);
    let Some((key, Err(cause))) = source.map(|(key, text)| (key, kubeconfig::stored(text))) else {
        return refusal;
    };
    let name = secret.name;
    let message = format!(
        "Secret \"{name}\" is not a valid cluster: the kubeconfig under the key {key} cannot be used: {cause}"
    );
    Refusal { message, ..refusal }
}

fn derive(old: Option<SecretView<'_>>, new: SecretView<'_>) -> Completed {
    let connection = kubeconfig_in(new).and_then(|(_, text)| kubeconfig::stored(text).ok());
    let offered = (connection.as_ref()).map_or_else(|| default_trust(old, new), data_for);
    let mut completed = Completed::unchanged(new);
    let mut derived = BTreeSet::new();

    // A listed key is ours only while it holds what we put there; once edited, it is the author's.
    let is_ours = |key: &str| {
        let value = new.data.get(key);
        let is_unedited =
            old.is_some_and(|old| old.lists_as_derived(key) && old.data.get(key) == value);
        new.lists_as_derived(key) && (is_unedited || offered.get(key) == value)
    };
    let own_credential = data::CREDENTIALS
        .iter()
        .any(|key| new.value(key).is_some() && !is_ours(key));
    // When the author replaces the kubeconfig with a credential, the derived server becomes theirs.
    // They cannot claim it by writing it, since a patch leaves out a value that has not changed.
    let adopts_server = kubeconfig_in(new).is_none() && own_credential && is_ours(data::ENDPOINT);
    for key in data::CONNECTION {
        if is_ours(key) && (data::CREDENTIALS.contains(&key) || !adopts_server) {
            completed.data.remove(key);
        }
    }

    let has_server =
        connection.is_some() || completed.view(new.name).value(data::ENDPOINT).is_some();
    for (key, value) in offered.iter().filter(|_| has_server) {
        let authored = completed.data.contains_key(key)
            || own_credential && data::CREDENTIALS.contains(&key.as_str())
            || key == data::CA && completed.data.contains_key(data::LEGACY_CA);
        if !authored {
            completed.data.insert(key.clone(), value.clone());
            derived.insert(key.as_str());
        }
    }

    if let Some(connection) = connection.filter(|_| derived.contains(data::ENDPOINT)) {
        let spelling = new.written_endpoint_for(&connection.server.endpoint);
        completed.annotate(annotation::WRITTEN_ENDPOINT, spelling);
    }

    let key = label::CREDENTIAL_TYPE;
    let (current, fitting) = (
        new.label(key),
        type_of(completed.view(new.name)).map(CredentialType::as_str),
    );
    let is_unedited = old.is_some_and(|old| old.lists_as_derived(key) && old.label(key) == current);
    let is_ours =
        current.is_none() || new.lists_as_derived(key) && (is_unedited || current == fitting);
    // With no credential left the label stays, so that the write is refused and not taken for a detach.
    if is_ours && let Some(kind) = fitting.or(current) {
        completed.labels.insert(key.to_owned(), kind.to_owned());
        derived.insert(key);
    }

    let derived = Vec::from_iter(derived).join(",");
    completed.annotate(
        annotation::DERIVED_KEYS,
        Some(derived).filter(|keys| !keys.is_empty()),
    );
    completed
}

/// In KubeVela's format, a Secret without a CA key is not verified. One that asks to be completed
/// gets an empty key, which means the system's roots, unless it is an unverified cluster already.
fn default_trust(old: Option<SecretView<'_>>, new: SecretView<'_>) -> Data {
    let has_ca = |secret: SecretView<'_>| {
        secret.data.contains_key(data::CA) || secret.data.contains_key(data::LEGACY_CA)
    };
    // A rename writes the cluster's data as it was under the old name.
    let earlier = old.or(new.annotation(annotation::RENAMED_FROM).map(|_| new));
    let was_unverified = earlier.is_some_and(|it| it.is_cluster() && !has_ca(it));
    let is_asked = new.asks_to_join() || new.lists_as_derived(data::CA);
    let applies = is_asked && !was_unverified;
    Data::from_iter(applies.then(|| (data::CA.to_owned(), Default::default())))
}

/// The kubeconfig in the Secret, and its key.
fn kubeconfig_in(secret: SecretView<'_>) -> Option<(&'static str, &[u8])> {
    data::KUBECONFIGS
        .into_iter()
        .find_map(|key| Some((key, secret.value(key)?)))
}

/// Half a key pair still gets its type, so that the refusal names the missing half.
fn type_of(secret: SecretView<'_>) -> Option<CredentialType> {
    let types = [
        (data::TOKEN, CredentialType::ServiceAccountToken),
        (data::CERTIFICATE, CredentialType::X509Certificate),
        (data::KEY, CredentialType::X509Certificate),
        (data::EXEC, CredentialType::Dynamic),
    ];
    types
        .into_iter()
        .find_map(|(key, kind)| secret.value(key).map(|_| kind))
}
