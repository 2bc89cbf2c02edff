//! Where a profile's status keeps each part of a [`Member`].

use fleet_core::{keys, text::shortened};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube_core::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{Profile, Status, Version};
use crate::{Cluster, Member, copies::marks};

const CONDITION: &str = "ControlPlaneHealthy";
/// A property may have 1024.
const MAX_CHARACTERS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Property {
    name: String,
    value: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_observed_time: Option<Time>,
}

fn property_name(field: &str) -> String {
    format!("{field}.{}", keys::DOMAIN)
}

/// Puts `member` in `status`, beside the conditions and properties of others.
pub(super) fn store(member: Member, status: &mut Status) {
    let time = |time: Option<Timestamp>| time.map(|time| time.to_string());
    let fields = [
        ("type", Some(member.kind)),
        ("endpoint", member.endpoint),
        ("protected", member.protected.then(|| true.to_string())),
        ("accepted", Some(member.accepted.to_string())),
        ("id", member.id),
        ("credential-expires", time(member.credential_expires)),
        ("token-created", time(member.token_created)),
        ("role", member.role),
        ("created", time(member.created)),
        ("problem", member.problem),
    ];
    let ours = fields.into_iter().filter_map(|(field, value)| {
        let value = value.filter(|value| !value.is_empty())?;
        Some(Property {
            name: property_name(field),
            value: shortened(&value, MAX_CHARACTERS).into_owned(),
            last_observed_time: None,
        })
    });
    status
        .properties
        .retain(|it| !it.name.ends_with(&property_name("")));
    status.properties.splice(..0, ours);
    status.version = member.version.map(|kubernetes| Version { kubernetes });
    set_health(&mut status.conditions, member.health);
}

/// `None` for a profile whose status is yet to be written.
pub fn member_of(profile: &Profile) -> Option<Member> {
    let (name, status) = (profile.name_any(), profile.status.as_ref()?);
    let field = |field| {
        let (name, mut properties) = (property_name(field), status.properties.iter());
        Some(properties.find(|it| it.name == name)?.value.clone())
    };
    let time = |name| field(name)?.parse().ok();
    let (mut labels, carried) = (profile.labels().clone(), marks::carried_keys(profile));
    labels.retain(|key, _| carried.contains(key));
    let mut conditions = status.conditions.iter();
    let judged = conditions.find(|it| it.type_ == CONDITION && it.status != "Unknown");
    Some(Member {
        alias: Some(profile.spec.display_name.clone()).filter(|alias| *alias != name),
        name,
        accepted: field("accepted")? == "true",
        kind: field("type").unwrap_or_default(),
        endpoint: field("endpoint"),
        labels,
        version: status.version.as_ref().map(|it| it.kubernetes.clone()),
        id: field("id"),
        credential_expires: time("credential-expires"),
        created: time("created"),
        problem: field("problem"),
        health: judged.map(|condition| condition.reason.clone()),
        token_created: time("token-created"),
        role: field("role"),
        protected: field("protected").is_some(),
    })
}

/// The profile's conditions once no controller judges its cluster's health.
pub fn without_verdict(profile: Profile) -> Vec<Condition> {
    let mut conditions = profile.status.unwrap_or_default().conditions;
    set_health(&mut conditions, None);
    conditions
}

fn set_health(conditions: &mut Vec<Condition>, verdict: Option<String>) {
    // Anyone who edits the cluster can write the annotation, and the schema is strict about reasons.
    let is_word = |text: &String| {
        (1..64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphabetic())
    };
    let verdict = verdict.filter(is_word);
    let (status, reason, message) = match verdict.as_deref() {
        Some(reason @ Cluster::HEALTHY) => ("True", reason, "The hub's probes succeed"),
        Some(reason) => ("False", reason, "The hub's probes fail"),
        None => (
            "Unknown",
            "NotProbed",
            "The health controller is off, or has no verdict",
        ),
    };
    let earlier = conditions.extract_if(.., |it| it.type_ == CONDITION).last();
    let since = earlier
        .filter(|it| it.status == status)
        .map(|it| it.last_transition_time);
    let condition = Condition {
        type_: CONDITION.into(),
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: since.unwrap_or_else(|| Time(Timestamp::now())),
        observed_generation: None,
    };
    conditions.insert(0, condition);
}
