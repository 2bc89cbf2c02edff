use anyhow::{Context, Result};
use fleet_core::{
    Trust,
    keys::{self, annotation},
    labels::Labels,
    minted::Minted,
    rules,
    secret::SecretView,
};
use fleet_registry::{copies::strays, guarded::Guarded, protection};
use fleet_tools::{
    Cluster, Member,
    usage::{ObjectId, Use},
    workloads::Marks,
};
use futures::TryFutureExt;
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::protect::enforcement_warning;
use crate::{
    copies,
    flags::Global,
    health::Verdicts,
    hub::Hub,
    selection::Target,
    ui::output::{self, Format, cell},
};

/// Show all that is known of one cluster, and everything that uses it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl fleet describe prod
  kubectl fleet describe prod -o json
  kubectl fleet describe argocd/cluster-prod")]
pub struct Describe {
    /// The cluster
    #[arg(value_name = "NAME")]
    name: String,
    /// Print data: the cluster's item in `list`, with its users, copies and warnings
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
}

type Fields = Vec<(&'static str, String)>;

const COPY: &str = "Copy";
const WARNING: &str = "Warning";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    #[serde(flatten)]
    item: Member,
    /// `None` if that is unknown.
    used_by: Option<Vec<&'a ObjectId>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage_unknown: Option<String>,
    copies: Vec<&'a str>,
    warnings: Vec<&'a str>,
}

impl Describe {
    pub async fn run(self, global: &Global) -> Result<()> {
        let hub = Hub::connect(global).await?;
        let cannot = || format!("cannot describe \"{}\"", self.name);
        let target = Target::Named(self.name.clone());
        let (item, mut fields, uses) = match target.guarded(&hub).await.with_context(cannot)? {
            Some(guarded) => {
                let uses = hub.deadline().run(guarded.uses(&hub).err_into()).await;
                let (item, fields) = of_guarded(&guarded);
                (item, fields, uses)
            }
            None => {
                let (item, fields, through_strays) = match self.name.as_str() {
                    keys::LOCAL => of_hub(&hub).await?,
                    _ => of_member(&hub, target.cluster(&hub).await.with_context(cannot)?).await?,
                };
                let uses = hub.uses_of_one(&self.name).err_into::<anyhow::Error>();
                let uses = hub.deadline().run(uses).await;
                (
                    item,
                    fields,
                    uses.map(|uses| [uses, through_strays].concat()),
                )
            }
        };
        if item.protected {
            fields.extend(enforcement_warning(&hub).map(|it| (WARNING, it.to_owned())));
        }

        if let Some(format) = self.output {
            let mut items = [item];
            Verdicts::discount(&hub, &mut items).await?;
            let [item] = items;
            let titled = |wanted| {
                fields
                    .iter()
                    .filter(|(title, _)| *title == wanted)
                    .map(|(_, text)| text.as_str())
                    .collect()
            };
            let document = Document {
                item,
                used_by: (uses.as_ref().ok())
                    .map(|uses| uses.iter().map(|it| &*it.object).collect()),
                usage_unknown: uses.as_ref().err().map(ToString::to_string),
                copies: titled(COPY),
                warnings: titled(WARNING),
            };
            return output::document(&document, format);
        }
        match uses {
            Ok(users) if users.is_empty() => fields.push(("Used by", "nothing".to_owned())),
            Ok(users) => fields.extend(users.iter().map(|user| ("Used by", user.to_string()))),
            Err(unknown) => fields.push(("Used by", format!("unknown: {unknown}"))),
        }
        output::table(
            fields
                .into_iter()
                .map(|(title, value)| vec![format!("{title}:"), value]),
        )
    }
}

async fn of_hub(hub: &Hub<'_>) -> Result<(Member, Fields, Vec<Use>)> {
    let mut member = hub.as_member().await?;
    let reason = hub.deadline().run(protection::of_hub(&hub.client)).await?;
    member.protected =
        reason.is_some() && hub.deadline().run(protection::holds_for_hub(hub)).await?;
    let mut fields = summary(&member);
    if member.protected {
        fields.extend(protected(reason.as_deref()));
    } else if reason.is_some() {
        let warning = "nothing enforces its protection; run `kubectl fleet install --guard workloads`, or `kubectl fleet unprotect local`";
        fields.push((WARNING, warning.to_owned()));
    }
    Ok((member, fields, Vec::new()))
}

/// Also gives the users of the copies that no entry covers.
async fn of_member(hub: &Hub<'_>, cluster: Cluster) -> Result<(Member, Fields, Vec<Use>)> {
    // A failure to read the copies shows among the details.
    let through_strays = hub.deadline().run(strays::uses(hub, &cluster, false)).await;
    let fields = details(hub, &cluster).await?;
    Ok((
        Member::from(&cluster),
        fields,
        through_strays.unwrap_or_default(),
    ))
}

fn of_guarded(guarded: &Guarded) -> (Member, Fields) {
    let member = Member::guarded(&guarded.secret, &guarded.cluster);
    let mut fields = summary(&member);
    fields.retain(|(_, value)| !value.is_empty());
    fields.extend(marked(guarded.secret.annotations()));
    (member, fields)
}

fn protected(reason: Option<&str>) -> Option<(&'static str, String)> {
    let reason = reason.map(|reason| if reason.is_empty() { "yes" } else { reason });
    reason.map(|reason| ("Protected", reason.to_owned()))
}

/// The fields for a cluster's protection and for a drain that has not lapsed.
fn marked(annotations: &Labels) -> Fields {
    let marks = Marks::of(annotations);
    let mut fields = Vec::from_iter(protected(marks.protection.as_deref()));
    if let Some(until) = marks.draining_until.filter(|&it| it > Timestamp::now()) {
        let warning = format!(
            "it is being drained; unless `detach --drain` still runs, that lapses at {until}"
        );
        fields.push((WARNING, warning));
    }
    fields
}

async fn details(hub: &Hub<'_>, cluster: &Cluster) -> Result<Fields> {
    let mut fields = summary(&Member::from(cluster));
    if let Some(secret) = cluster.secret() {
        fields.extend(secret_details(secret, hub.namespace()));
    }
    fields.extend(cluster.role().map(|role| ("Role", role.to_owned())));
    fields.extend(cluster.metadata().annotations.iter().flat_map(marked));
    fields.extend(upkeep(hub, cluster).await?);
    let conditions = cluster
        .managed()
        .into_iter()
        .flat_map(|managed| managed.conditions().iter());
    fields.extend(conditions.map(|condition| ("Condition", condition.to_string())));
    let copies = copies::describe(hub, cluster).await;
    fields.extend(copies.into_iter().map(|copy| (COPY, copy)));
    Ok(fields)
}

fn summary(member: &Member) -> Fields {
    vec![
        ("Name", member.name.clone()),
        ("Alias", cell(member.alias.as_ref())),
        ("Type", member.kind.clone()),
        ("Endpoint", cell(member.endpoint.as_ref())),
        ("Accepted", member.accepted.to_string()),
        ("Labels", output::labels_cell(&member.labels)),
        ("Version", cell(member.version.as_ref())),
        ("Id", cell(member.id.as_ref())),
        ("Created", cell(member.created)),
    ]
}

/// What the controllers have recorded.
async fn upkeep(hub: &Hub<'_>, cluster: &Cluster) -> Result<Fields> {
    let recorded = cluster.health();
    let verdicts = Verdicts::check(hub, [recorded]).await?;
    let health = recorded.map(|verdict| match verdicts.shown(verdict) {
        current if verdicts.are_current => current.to_owned(),
        unknown => format!("{unknown}: no health controller keeps it up to date; it was {verdict}"),
    });
    let fields = [
        (
            "Token created",
            cluster.token_created().map(|at| at.to_string()),
        ),
        (
            "Joined from",
            cluster
                .annotation(annotation::JOINED_FROM)
                .map(str::to_owned),
        ),
        ("Health", health),
    ];
    let known = fields
        .into_iter()
        .filter_map(|(title, value)| Some((title, value?)));
    Ok(known.collect())
}

fn secret_details(secret: SecretView<'_>, namespace: &str) -> Fields {
    let mut fields = vec![
        (
            "Created by",
            cell(secret.annotation(annotation::CREATED_BY)),
        ),
        ("Secret", format!("{namespace}/{}", secret.name)),
    ];
    let contents = match secret.contents() {
        Ok(contents) => contents,
        Err(defect) => {
            fields.push(("Invalid", defect.to_string()));
            return fields;
        }
    };
    if let Some(server) = contents.server() {
        let trust = match server.trust {
            Trust::Ca(_) => "the stored CA",
            Trust::SystemRoots => "the system's roots",
            Trust::Insecure => "anyone: TLS is not verified",
        };
        fields.push(("Trusts", trust.to_owned()));
        fields.extend(
            server
                .tls_server_name
                .as_ref()
                .map(|name| ("TLS server name", name.to_str().into_owned())),
        );
        fields.extend(
            server
                .proxy
                .as_ref()
                .map(|proxy| ("Proxy", proxy.to_string())),
        );
    }
    fields.push(("Expires", cell(secret.credential_expires())));
    fields.extend(
        Minted::of(secret).map(|minted| ("Account", format!("{}, made by join", minted.account))),
    );
    fields.extend(
        rules::warnings(&contents, Timestamp::now())
            .iter()
            .map(|warning| (WARNING, warning.to_string())),
    );
    fields
        .extend(rules::ca_warning(&contents, Timestamp::now()).map(|it| (WARNING, it.to_string())));
    fields.extend(rules::unused_credentials(secret).map(|it| (WARNING, it.to_string())));
    fields
}
