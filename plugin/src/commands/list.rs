mod style;

use anyhow::{Result, ensure};
use fleet_core::{keys, text::printable};
use fleet_registry::{Error, copies::profiles};
use fleet_tools::{Member, integrations::ConfigSection};
use futures::future::join_all;
use serde_json::{Value, json};

use self::style::Style;
use crate::{
    flags::Global,
    health::Verdicts,
    hub::Hub,
    selection::{Filter, Selector, Target},
    ui::{
        self, Reported, columns,
        jsonpath::Path,
        output::{self, Items, cell},
    },
};

/// Show the fleet, the hub first
#[derive(clap::Args)]
#[command(after_help = "Paths are into the items of -o json.

Examples:
  kubectl fleet list
  kubectl fleet list -l env=prod -o wide --sort-by .version
  kubectl fleet list -o custom-columns=NAME:.name,REGION:.labels.region
  kubectl fleet list -o jsonpath='{range .items[*]}{.name} {.endpoint}{\"\\n\"}{end}'")]
pub struct List {
    #[command(flatten)]
    filter: Filter,
    /// How to print them; as in kubectl, there are jsonpath-file= and custom-columns-file= too
    #[arg(short, long, value_name = "FORMAT", value_parser = style::Parser)]
    output: Option<Style>,
    /// Leave out a table's header
    #[arg(long)]
    no_headers: bool,
    /// Sort by this field, such as .created
    #[arg(long, value_name = "PATH", value_parser = Path::relaxed)]
    sort_by: Option<Path>,
    /// Add a column for each of these labels
    #[arg(short = 'L', long, value_name = "K,...", value_delimiter = ',')]
    label_columns: Vec<String>,
}

const COLUMNS: [&str; 11] = [
    "NAME", "ALIAS", "TYPE", "ENDPOINT", "ACCEPTED", "LABELS", "VERSION", "EXPIRES", "CREATED",
    "ID", "HEALTH",
];
const NARROW_COLUMNS: usize = 6;

impl List {
    pub async fn run(self, global: &Global) -> Result<()> {
        let hub = Hub::connect(global).await?;
        let is_detailed =
            self.sort_by.is_some() || !matches!(self.output, None | Some(Style::Name));
        let (mut items, is_whole) = self.items(&hub, is_detailed).await?;
        if is_detailed {
            Verdicts::discount(&hub, &mut items).await?;
        }
        if let Some(path) = &self.sort_by {
            items = sorted(items, path)?;
        }
        self.print(&items)?;
        ensure!(is_whole, Reported);
        Ok(())
    }

    /// Also says whether every name was found. As in kubectl, a wrong one does not hide the rest.
    async fn items(&self, hub: &Hub<'_>, is_detailed: bool) -> Result<(Vec<Member>, bool)> {
        let local = async || {
            if is_detailed {
                hub.as_member().await
            } else {
                Ok(Member::local())
            }
        };
        if self.filter.names.is_empty() {
            let selector = self.filter.selector.as_ref().map(Selector::as_str);
            let mut items = members(hub, selector).await?;
            match selector {
                None => {
                    let mut entries = hub.settings.integrations.entries();
                    if items.is_empty()
                        && entries.any(|(section, ..)| section == ConfigSection::Guard)
                    {
                        ui::note("`kubectl fleet status` also shows guarded clusters");
                    }
                    items.insert(0, local().await?);
                }
                Some(selector) if items.is_empty() => {
                    ui::note(format_args!("no cluster matches {selector}"));
                }
                Some(_) => {}
            }
            return Ok((items, true));
        }
        let read = async |target: Target| {
            let what = format!("cannot list {target}");
            let item = if target.name() == keys::LOCAL {
                local().await
            } else {
                member(hub, target).await
            };
            item.map_err(|error| ui::error(&error.context(what))).ok()
        };
        let items = join_all(Target::named(&self.filter.names).into_iter().map(read)).await;
        let is_whole = items.iter().all(Option::is_some);
        Ok((items.into_iter().flatten().collect(), is_whole))
    }

    fn print(&self, items: &[Member]) -> Result<()> {
        match &self.output {
            None => self.table(items, NARROW_COLUMNS),
            Some(Style::Wide) => self.table(items, COLUMNS.len()),
            Some(Style::Name) => output::table(items.iter().map(|item| vec![item.name.clone()])),
            Some(Style::Document(format)) => output::document(&Items { items }, *format),
            Some(Style::JsonPath(template)) => {
                let list = json!({"items": Vec::from_iter(items.iter().map(without_nulls))});
                output::text(&template.render(&list, |text| printable(text).into()))
            }
            Some(Style::Columns(columns)) => {
                let header = (!self.no_headers).then(|| columns.header());
                let rows = items.iter().map(|item| columns.row(&without_nulls(item)));
                output::text(&output::aligned(header.into_iter().chain(rows))?)
            }
        }
    }

    fn table(&self, items: &[Member], columns: usize) -> Result<()> {
        let keys = || self.label_columns.iter();
        let mut header = output::header(&COLUMNS[..columns]);
        header.extend(keys().map(|key| key.rsplit('/').next().unwrap_or(key).to_uppercase()));
        let rows = items.iter().map(|item| {
            let labels = keys().map(|key| cell(item.labels.get(key)));
            row(item).into_iter().take(columns).chain(labels).collect()
        });
        output::table((!self.no_headers).then_some(header).into_iter().chain(rows))?;
        for member in items {
            if let Some(problem) = &member.problem {
                ui::warn(format_args!("{} is invalid: {problem}", member.name));
            }
        }
        Ok(())
    }
}

/// From the registry or, for a user who may not list that, from the ClusterProfiles.
pub async fn members(hub: &Hub<'_>, selector: Option<&str>) -> Result<Vec<Member>> {
    let forbidden = match hub.members(selector).await {
        Err(error) if error.has_code(403) => error,
        listed => return Ok(listed?),
    };
    let published = hub.deadline().run(profiles::members(hub, selector)).await?;
    let published = published.ok_or(forbidden)?;
    ui::note(
        "you may not list the registry, so these are the clusters that are published as ClusterProfiles",
    );
    Ok(published)
}

/// As [`members`], for one name.
async fn member(hub: &Hub<'_>, target: Target) -> Result<Member> {
    let name = target.name().to_owned();
    match target.cluster(hub).await {
        Err(error) if error.has_code(403) => {
            let published = hub.deadline().run(profiles::members(hub, None)).await?;
            let mut published = published.ok_or(error)?.into_iter();
            let namespace = "the ClusterProfiles".to_owned();
            Ok(published
                .find(|item| item.name == name)
                .ok_or(Error::NoSuchCluster { namespace })?)
        }
        found => Ok(Member::from(&found?)),
    }
}

/// Kubernetes' objects lack a field that is unset, and paths written for kubectl count on that.
fn without_nulls(item: &Member) -> Value {
    let mut item = json!(item);
    if let Some(fields) = item.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    item
}

fn sorted(items: Vec<Member>, path: &Path) -> Result<Vec<Member>> {
    let with_key = |item| {
        (
            path.find(&json!(&item)).first().map(|&key| key.clone()),
            item,
        )
    };
    let mut keyed = Vec::from_iter(items.into_iter().map(with_key));
    ensure!(
        keyed.is_empty() || keyed.iter().any(|(key, _)| key.is_some()),
        "no item has the field of --sort-by; `kubectl fleet list -o json` shows those that they have"
    );
    let or_null = |key: &Option<Value>| key.clone().unwrap_or_default();
    keyed.sort_by(|(a, _), (b, _)| columns::compare(&or_null(a), &or_null(b)));
    Ok(keyed.into_iter().map(|(_, item)| item).collect())
}

fn row(member: &Member) -> Vec<String> {
    vec![
        member.name.clone(),
        cell(member.alias.as_ref()),
        if member.problem.is_some() {
            format!("{}(invalid)", member.kind)
        } else {
            member.kind.clone()
        },
        cell(member.endpoint.as_ref()),
        member.accepted.to_string(),
        output::labels_cell(&member.labels),
        cell(member.version.as_ref()),
        cell(member.credential_expires),
        cell(member.created),
        cell(member.id.as_ref()),
        cell(member.health.as_ref()),
    ]
}
