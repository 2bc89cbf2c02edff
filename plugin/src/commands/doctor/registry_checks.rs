//! Checks of what is stored: every Secret in the registry namespace, and every ManagedCluster.

use std::collections::BTreeSet;

use fleet_core::{
    Policy,
    keys::{self, annotation, data, label},
    rules::{self, Warning},
    secret::SecretView,
};
use fleet_registry::{
    Purpose, Reservation,
    api::{reference, referenced_name},
    identity::{Identity, IdentityIndex},
};
use fleet_tools::{Cluster, ocm::ManagedCluster};
use jiff::Timestamp;

use super::finding::Finding;

pub fn all(objects: &[Cluster], policy: &Policy, hub_id: Option<&str>) -> Vec<Finding> {
    let (clusters, others): (Vec<_>, Vec<_>) = objects
        .iter()
        .partition(|cluster| cluster.secret().is_none_or(|secret| secret.is_cluster()));
    let mut findings = Vec::new();
    for cluster in &clusters {
        findings.extend(
            rules::reserved_name(cluster.name(), policy)
                .err()
                .map(|refusal| Finding::new("invalid", cluster.name(), refusal)),
        );
        match cluster {
            Cluster::Secret(secret) => findings.extend(credential(secret.as_ref().into(), policy)),
            Cluster::Managed { cluster: ocm, .. } => findings.extend(managed(cluster.name(), ocm)),
        }
    }
    findings.extend(others.iter().filter_map(|cluster| {
        reserved(cluster.secret()?).or_else(|| look_alike(cluster.secret()?))
    }));

    let marks: BTreeSet<_> = clusters
        .iter()
        .map(|cluster| reference(cluster.metadata()))
        .collect();
    let mut settled = Vec::new();
    for cluster in clusters {
        match unfinished(cluster, &marks) {
            Some(finding) => findings.push(finding),
            None => settled.push(cluster),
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
        Warning::ExpiresSoon(_) => Finding::warning("expiry", secret.name, warning),
        Warning::CaEnds(end) if end > Timestamp::now() => {
            Finding::warning("expiry", secret.name, warning)
        }
        Warning::Expired(_) | Warning::CaEnds(_) => Finding::new("expiry", secret.name, warning),
        Warning::UnusedCredentials(..) => Finding::new("invalid", secret.name, warning),
        Warning::NoTlsVerification | Warning::PlainHttp => {
            Finding::warning("transport", secret.name, warning)
        }
    };
    let mut findings: Vec<_> = rules::warnings(&contents, Timestamp::now())
        .into_iter()
        .chain(rules::ca_warning(&contents, Timestamp::now()))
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

fn managed(name: &str, cluster: &ManagedCluster) -> Option<Finding> {
    let problem = if cluster.is_accepted() {
        cluster
            .conditions()
            .require(ManagedCluster::AVAILABLE)
            .err()?
    } else {
        "the hub has not accepted it; join it again, or detach it".to_owned()
    };
    Some(Finding::new("ocm", name, problem))
}

fn reserved(secret: SecretView<'_>) -> Option<Finding> {
    let name = secret.name;
    let (command, rerun) = match Reservation::purpose_of(secret)? {
        Purpose::Join => ("join", "the same join".to_owned()),
        Purpose::Rename { from } => ("rename", format!("`kubectl fleet rename {from} {name}`")),
    };
    Some(Finding::warning(
        "reserved",
        name,
        format_args!(
            "a {command} has reserved the name; if it was cut off, finish it with {rerun}, or free the name with `kubectl fleet detach {name}`"
        ),
    ))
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
    Some(Finding::warning("unlabelled", secret.name, message))
}

/// A copy that a cut-off command left.
fn unfinished(cluster: &Cluster, marks: &BTreeSet<String>) -> Option<Finding> {
    let name = cluster.name();
    if let Some(joining) = cluster.annotation(annotation::TRIAL_FOR) {
        return Some(Finding::warning(
            "trial",
            name,
            format_args!(
                "a join of \"{joining}\" through the gateway was cut off; run it again, or detach this"
            ),
        ));
    }
    let origin = cluster.annotation(annotation::RENAMED_FROM);
    let old = referenced_name(origin.filter(|&mark| marks.contains(mark))?);
    Some(Finding::new(
        "rename",
        name,
        format_args!("a rename is half done; finish it with `kubectl fleet rename {old} {name}`"),
    ))
}

fn duplicates(clusters: &[&Cluster], hub_id: Option<&str>) -> Vec<Finding> {
    let mut seen = IdentityIndex::default();
    seen.insert(
        keys::LOCAL,
        &Identity {
            id: hub_id.map(str::to_owned),
            endpoint: None,
        },
    );
    let check = |cluster: &&Cluster| {
        let (name, identity) = (cluster.name(), Identity::of(cluster));
        let twin = seen
            .names_of(&identity)
            .find(|&other| other != name)
            .map(|twin| {
                format!("it is the same cluster as \"{twin}\"; detach one, or if that is intended, annotate it with {}=true", annotation::DUPLICATE_ALLOWED)
            });
        seen.insert(name, &identity);
        twin.map(|message| Finding::warning("duplicate", name, message))
    };
    let is_allowed =
        |cluster: &Cluster| cluster.annotation(annotation::DUPLICATE_ALLOWED) == Some("true");
    let unexpected = clusters.iter().filter(|cluster| !is_allowed(cluster));
    unexpected.filter_map(check).collect()
}
