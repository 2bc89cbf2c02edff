//! Checks of what is stored: every Secret in the registry namespace, and every ManagedCluster.

use std::collections::BTreeSet;

use fleet_core::{
    Policy,
    keys::{self, annotation, data, label},
    rules::{self, Warning},
    secret::SecretView,
};
use jiff::Timestamp;

use super::Finding;
use crate::{
    condition,
    hub::Entry,
    identity::{Identity, IdentityIndex},
};

pub fn all(entries: &[Entry], policy: &Policy, hub_id: Option<&str>) -> Vec<Finding> {
    let (clusters, others): (Vec<_>, Vec<_>) = entries
        .iter()
        .partition(|entry| entry.secret().is_none_or(|secret| secret.is_cluster()));
    let mut findings = Vec::new();
    for entry in &clusters {
        findings.extend(
            rules::reserved_name(entry.name(), policy)
                .err()
                .map(|refusal| Finding::new("invalid", entry.name(), refusal)),
        );
        match entry {
            Entry::Secret(secret) => findings.extend(credential(secret.as_ref().into(), policy)),
            Entry::Managed(cluster) => findings.extend(managed(entry.name(), &cluster.data)),
        }
    }
    findings.extend(
        others
            .iter()
            .filter_map(|entry| look_alike(entry.secret()?)),
    );

    let marks: BTreeSet<_> = clusters.iter().map(|entry| entry.rename_mark()).collect();
    let mut settled = Vec::new();
    for entry in clusters {
        match unfinished(entry, &marks) {
            Some(finding) => findings.push(finding),
            None => settled.push(entry),
        }
    }
    findings.extend(duplicates(&settled, hub_id));
    findings
}

fn credential(secret: SecretView<'_>, policy: &Policy) -> Vec<Finding> {
    let contents = match rules::credential_label(secret, policy) {
        Ok(contents) => contents,
        Err(refusal) => return vec![Finding::new("invalid", secret.name, refusal)],
    };
    let finding = |warning| match warning {
        Warning::Expired(_) | Warning::ExpiresSoon(_) => {
            Finding::new("expiry", secret.name, warning)
        }
        Warning::NoTlsVerification | Warning::PlainHttp => {
            Finding::new("transport", secret.name, warning)
        }
    };
    let mut findings: Vec<_> = rules::warnings(&contents, Timestamp::now())
        .into_iter()
        .map(finding)
        .collect();
    if contents
        .server()
        .is_some_and(|server| server.endpoint.path().ends_with(":443"))
    {
        findings.push(Finding::new("invalid", secret.name, "its endpoint has the port after the path, as vela stores some; correct the key endpoint"));
    }
    findings
}

fn managed(name: &str, cluster: &serde_json::Value) -> Option<Finding> {
    let problem = if cluster["spec"]["hubAcceptsClient"] == true {
        condition::require(cluster, condition::OCM_AVAILABLE).err()?
    } else {
        "the hub has not accepted it; join it again, or detach it".to_owned()
    };
    Some(Finding::new("ocm", name, problem))
}

fn look_alike(secret: SecretView<'_>) -> Option<Finding> {
    let has = |key| secret.value(key).is_some();
    let message = if secret.asks_to_join() {
        "it asks to be a cluster, but no webhook completed it; apply it again with the webhook installed".to_owned()
    } else if has(data::ENDPOINT) && [data::TOKEN, data::KEY, data::EXEC].into_iter().any(has) {
        format!(
            "it looks like a cluster but has no label {}; label it, or delete it",
            label::CREDENTIAL_TYPE
        )
    } else {
        return None;
    };
    Some(Finding::new("unlabelled", secret.name, message))
}

/// A copy that a cut-off command left.
fn unfinished(entry: &Entry, marks: &BTreeSet<String>) -> Option<Finding> {
    let name = entry.name();
    if let Some(cluster) = entry.annotation(annotation::TRIAL_FOR) {
        return Some(Finding::new(
            "trial",
            name,
            format_args!(
                "a join of \"{cluster}\" through the gateway was cut off; run it again, or detach this"
            ),
        ));
    }
    let (old, _) = entry
        .annotation(annotation::RENAMED_FROM)
        .filter(|&mark| marks.contains(mark))?
        .split_once('/')?;
    Some(Finding::new(
        "rename",
        name,
        format_args!("a rename is half done; finish it with `kubectl fleet rename {old} {name}`"),
    ))
}

fn duplicates(entries: &[&Entry], hub_id: Option<&str>) -> Vec<Finding> {
    let mut seen = IdentityIndex::default();
    seen.insert(
        keys::LOCAL,
        &Identity {
            id: hub_id.map(str::to_owned),
            endpoint: None,
        },
    );
    let check = |entry: &&Entry| {
        let (name, identity) = (entry.name(), Identity::of(entry));
        let twin = seen
            .names_of(&identity)
            .find(|&other| other != name)
            .map(|twin| {
                format!("it is the same cluster as \"{twin}\"; detach one, unless that is intended")
            });
        seen.insert(name, &identity);
        twin.map(|message| Finding::new("duplicate", name, message))
    };
    entries.iter().filter_map(check).collect()
}
