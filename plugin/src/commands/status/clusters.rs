//! The clusters of `status`: the hub, the members, and those that are only guarded.

use anyhow::Result;
use fleet_core::{
    keys::annotation,
    labels::{LabelSelector, Labels},
};
use fleet_registry::{guarded::Guarded, protection, usage::application_sets};
use fleet_tools::{Member, Tool, integrations::ConfigSection};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    commands::list,
    health::Verdicts,
    hub::Hub,
    ui::{self, output::cell},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    name: String,
    /// Whether it is another tool's, and has not joined.
    guarded: bool,
    labels: Labels,
    health: Option<String>,
    role: Option<String>,
    token_created: Option<Timestamp>,
    protected: bool,
    /// `None` if that is unknown.
    users: Option<usize>,
}

/// What cannot be read is left out, and added to `warnings`.
pub async fn all(
    hub: &Hub<'_>,
    selector: Option<&LabelSelector>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Item>> {
    let mut members = list::members(hub, selector.map(ToString::to_string).as_deref()).await?;
    if selector.is_none() {
        let protected = protection::of_hub(&hub.client).await?.is_some()
            && protection::holds_for_hub(hub).await?;
        members.insert(
            0,
            Member {
                protected,
                ..Member::local()
            },
        );
    }
    Verdicts::discount(hub, &mut members).await?;
    let read_usage = async {
        let usage = hub.usage().await?;
        let sets = match hub
            .settings
            .integrations
            .entries()
            .any(|(_, tool, _)| tool == Tool::ArgoCd)
        {
            true => application_sets(&hub.client).await?,
            false => Vec::new(),
        };
        anyhow::Ok((usage, sets))
    };
    let usage = hub.deadline().run(read_usage).await;
    let usage = usage.as_ref().map_err(|error| {
        warnings.push(format!("the users are unknown: {}", ui::describe(error)));
    });

    let mut items = Vec::from_iter(members.into_iter().map(|member| {
        let users = usage.ok().and_then(|(usage, sets)| {
            fleet_tools::rules::all_uses(&member.name, *usage, sets).ok()
        });
        Item {
            name: member.name,
            guarded: false,
            labels: member.labels,
            health: member.health,
            role: member.role,
            token_created: member.token_created,
            protected: member.protected,
            users: users.map(|users| users.len()),
        }
    }));
    for (list, tool, namespace) in hub.settings.integrations.entries() {
        if (list, tool) != (ConfigSection::Guard, Tool::ArgoCd) {
            continue;
        }
        let listed = Guarded::list(hub, namespace).await;
        let listed = listed.map_err(|error| warnings.push(ui::describe(&error.into())));
        for guarded in listed.iter().flatten() {
            let secret = &guarded.secret;
            if selector.is_some_and(|it| !it.matches(secret.labels())) {
                continue;
            }
            let users = (usage.ok()).and_then(|(usage, sets)| guarded.uses_in(usage, sets).ok());
            items.push(Item {
                name: guarded.name.to_string(),
                guarded: true,
                labels: secret.labels().clone(),
                protected: secret.annotations().contains_key(annotation::PROTECTED),
                users: users.map(|users| users.len()),
                ..Item::default()
            });
        }
    }
    Ok(items)
}

impl Item {
    pub const COLUMNS: [&str; 6] = ["NAME", "HEALTH", "ROLE", "TOKEN-AGE", "PROTECTED", "USERS"];

    pub fn row(&self, now: Timestamp) -> Vec<String> {
        let seconds_since = |then| now.duration_since(then).as_secs();
        vec![
            self.name.clone(),
            cell(self.health.as_ref()),
            cell(self.role.as_ref()),
            cell(self.token_created.map(seconds_since).map(age)),
            if self.protected { "yes" } else { "no" }.to_owned(),
            (self.users).map_or("unknown".to_owned(), |count| count.to_string()),
        ]
    }
}

/// In the largest unit that fits.
fn age(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let fitting = units.into_iter().find(|&(size, _)| seconds >= size);
    let (size, unit) = fitting.unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_has_one_unit_and_is_never_negative() {
        let ages = [-5, 59, 60, 86_399, 40 * 86_400].map(age);
        assert_eq!(ages, ["0s", "59s", "1m", "23h", "40d"]);
    }
}
