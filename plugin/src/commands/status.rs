mod clusters;

use anyhow::Result;
use fleet_core::labels::LabelSelector;
use fleet_registry::{Hooks, Registry};
use fleet_tools::integrations::Integrations;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use self::clusters::Item;
use crate::{
    flags::Global,
    hub::Hub,
    install::{
        enforcement::{Enforcement, try_forbidden_write},
        integrations::Entry,
    },
    ui::{
        self,
        output::{self, Format},
    },
};

/// Show on one screen what the hub enforces, its integrations, and every cluster, guarded ones too
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl fleet status
  kubectl fleet status -l env=prod -o json")]
pub struct Status {
    /// Only the clusters with these labels
    #[arg(short = 'l', long)]
    selector: Option<LabelSelector>,
    /// Print data instead of a table
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Overview<'a> {
    hub: String,
    registry_namespace: &'a str,
    rules: Rules,
    integrations: &'a Integrations,
    items: Vec<Item>,
    /// Where the rest is incomplete, or promises more than holds.
    warnings: Vec<String>,
}

/// What becomes of a write that breaks a rule.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Rules {
    Enforced,
    Warn,
    NotInstalled,
    NotEnforced,
    Failing,
    Unknown,
}

impl Status {
    pub async fn run(self, global: &Global) -> Result<()> {
        let hub = Hub::connect(global).await?;
        let hooks = hub.deadline().run(Hooks::read(&hub.client)).await?;
        let mut warnings = lapses(&hub, &hooks);
        let (rules, items) = futures::try_join!(
            hub.deadline().run(Rules::of(&hub, &hooks)),
            clusters::all(&hub, self.selector.as_ref(), &mut warnings),
        )?;
        let overview = Overview {
            hub: hub.server.endpoint.to_string(),
            registry_namespace: hub.namespace(),
            rules,
            integrations: &hub.settings.integrations,
            items,
            warnings,
        };
        match self.output {
            Some(format) => output::document(&overview, format)?,
            None => overview.print(&hub)?,
        }
        overview.warnings.iter().for_each(ui::warn);
        Ok(())
    }
}

impl Overview<'_> {
    fn print(&self, hub: &Hub<'_>) -> Result<()> {
        let mut fields = vec![
            ("Hub", hub.to_string()),
            ("Rules", self.rules.words().to_owned()),
        ];
        fields.extend(entries(self.integrations));
        let row = |(title, value)| vec![format!("{title}:"), value];
        output::table(fields.into_iter().map(row))?;
        output::line("")?;
        let now = Timestamp::now();
        let rows = self.items.iter().map(|item| item.row(now));
        output::table([output::header(&Item::COLUMNS)].into_iter().chain(rows))
    }
}

impl Rules {
    /// Goes by a dry run of a forbidden write, since hooks that are installed may not work.
    async fn of(hub: &Registry, hooks: &Hooks) -> Result<Self> {
        Ok(match try_forbidden_write(hub).await? {
            Enforcement::Refused => Self::Enforced,
            Enforcement::Warned => Self::Warn,
            _ if !hooks.are_installed() => Self::NotInstalled,
            Enforcement::Allowed => Self::NotEnforced,
            Enforcement::Unclear(_) => Self::Failing,
            Enforcement::Unauthorized => Self::Unknown,
        })
    }

    fn words(self) -> &'static str {
        match self {
            Self::Enforced => "enforced",
            Self::Warn => "not enforced: the policy's mode is warn",
            Self::NotInstalled => "not enforced; `kubectl fleet install` adds the webhook",
            Self::NotEnforced => "not enforced; run `kubectl fleet doctor`",
            Self::Failing => "the webhook does not answer; run `kubectl fleet doctor`",
            Self::Unknown => "unknown, since you may not try a write to the registry",
        }
    }
}

/// The integrations that are not in force.
fn lapses(hub: &Registry, hooks: &Hooks) -> Vec<String> {
    let broken = hub.settings.broken_integrations.iter();
    let unhooked = Entry::all(&hub.settings.integrations).filter_map(|entry| {
        let mut needed = entry.needs().hooks.iter();
        let missing = needed.find(|name| hooks.get(name).is_none())?;
        Some(format!(
            "{entry} lacks the hook {missing}; run `kubectl fleet doctor`"
        ))
    });
    broken.map(ToString::to_string).chain(unhooked).collect()
}

/// A title and a line for each entry, with its fields as the file spells them.
fn entries(integrations: &Integrations) -> Vec<(&'static str, String)> {
    let file = json!(integrations);
    let lists = [
        ("Guard", "guard"),
        ("Publish", "publish"),
        ("Auto-join", "autoJoin"),
    ];
    let of_list = |(title, key): (_, &str)| {
        let list = file[key].as_array().into_iter().flatten();
        list.map(move |entry| (title, entry_words(entry)))
    };
    lists.into_iter().flat_map(of_list).collect()
}

fn entry_words(entry: &Value) -> String {
    let mut words = plain(&entry["kind"]);
    if let Some(namespace) = entry["namespace"].as_str() {
        words += &format!(" in {namespace}");
    }
    for (key, value) in entry.as_object().into_iter().flatten() {
        if !["kind", "namespace"].contains(&key.as_str()) {
            words += &format!("; {key} {}", plain(value));
        }
    }
    words
}

fn plain(value: &Value) -> String {
    match value {
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(","),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_entry_is_one_line_with_all_its_fields() {
        let file = "
guard: [{kind: argocd, namespace: gitops}]
publish: [{kind: flux, namespace: a, selector: team=a, clusterRole: edit, memberNamespaces: [x, z]}]
autoJoin: [{kind: capi, namespace: c, labels: []}]";
        let lines = entries(&Integrations::parse(file).unwrap());
        assert_eq!(lines[0], ("Guard", "argocd in gitops".to_owned()));
        for field in ["flux in a; ", "selector team=a", "memberNamespaces x,z"] {
            assert!(lines[1].1.contains(field), "{lines:?}");
        }
        assert_eq!(lines[2], ("Auto-join", "capi in c; labels none".to_owned()));
    }
}
