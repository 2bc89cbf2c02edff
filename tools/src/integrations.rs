//! What the hub does for other tools: key `integrations.yaml` of the policy's ConfigMap.

use std::{collections::BTreeSet, fmt};

use fleet_core::{
    keys,
    labels::{self, LabelSelector, Labels},
    name::{is_dns_label, is_dns_subdomain, is_role_name},
    policy, yaml,
};
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};

use crate::Tool;

const MAX_BYTES: usize = 64 << 10;
/// Each entry is a few watches.
const MAX_ENTRIES: usize = 64;

/// Everything is off by default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Integrations {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub guard: Vec<Guard>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<Publish>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub auto_join: Vec<AutoJoin>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "WrittenGuard", into = "WrittenGuard")]
pub enum Guard {
    /// Another tool's own registry, held to the in-use and selector rules.
    Clusters { kind: Tool, namespace: String },
    /// The workloads of protected clusters, whichever tool deployed them.
    Workloads,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct WrittenGuard {
    kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
}

impl Guard {
    /// The kind of [`Self::Workloads`].
    pub const WORKLOADS: &str = "workloads";

    pub fn new(kind: &str, namespace: Option<String>) -> Result<Self, String> {
        if kind == Self::WORKLOADS {
            let everywhere = "workloads are guarded in every namespace, so name none";
            return namespace.map_or(Ok(Self::Workloads), |_| Err(everywhere.to_owned()));
        }
        Ok(Self::Clusters {
            kind: ConfigSection::Guard.tool(kind)?,
            namespace: namespace.ok_or("missing field `namespace`")?,
        })
    }
}

impl TryFrom<WrittenGuard> for Guard {
    type Error = String;

    fn try_from(written: WrittenGuard) -> Result<Self, String> {
        Self::new(&written.kind, written.namespace)
    }
}

impl From<Guard> for WrittenGuard {
    fn from(guard: Guard) -> Self {
        let (kind, namespace) = match guard {
            Guard::Clusters { kind, namespace } => (kind.to_string(), Some(namespace)),
            Guard::Workloads => (Guard::WORKLOADS.to_owned(), None),
        };
        Self { kind, namespace }
    }
}

/// A namespace that gets a copy of each chosen cluster.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Publish {
    #[serde(deserialize_with = "published_tool")]
    pub kind: Tool,
    pub namespace: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// See [`carried_labels`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeSet<String>>,
    /// With a role, the copies hold tokens of a [team account](crate::copies::team), and not the hub's credential.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_role: Option<String>,
    /// Where on each member that role is bound. Without these, throughout the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member_namespaces: Option<BTreeSet<String>>,
}

/// A namespace whose clusters are joined as they come up.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AutoJoin {
    #[serde(deserialize_with = "auto_joined_tool")]
    pub kind: Tool,
    pub namespace: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// See [`carried_labels`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeSet<String>>,
    /// The cluster's name, with `{name}` and `{namespace}` filled in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_role: Option<String>,
    /// The member's namespace for the hub's account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account_namespace: Option<String>,
}

/// One of the three lists in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ConfigSection {
    Guard,
    Publish,
    AutoJoin,
}

impl ConfigSection {
    /// The tool called `kind`, if this list may name it.
    pub fn tool(self, kind: &str) -> Result<Tool, String> {
        let mut tools = Tool::ALL.to_vec();
        tools.retain(|tool| tool.description().config_sections.contains(&self));
        let found = tools.iter().find(|tool| tool.to_string() == kind);
        found.copied().ok_or_else(|| {
            let mut names = Vec::from_iter(tools.iter().map(Tool::to_string));
            names.extend((self == Self::Guard).then(|| Guard::WORKLOADS.to_owned()));
            format!("the kind must be {}, not {kind:?}", names.join(" or "))
        })
    }
}

/// As the file spells it.
impl fmt::Display for ConfigSection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

fn published_tool<'de, D: Deserializer<'de>>(kind: D) -> Result<Tool, D::Error> {
    (ConfigSection::Publish.tool(&String::deserialize(kind)?)).map_err(D::Error::custom)
}

fn auto_joined_tool<'de, D: Deserializer<'de>>(kind: D) -> Result<Tool, D::Error> {
    (ConfigSection::AutoJoin.tool(&String::deserialize(kind)?)).map_err(D::Error::custom)
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key} is broken: {0}", key = keys::INTEGRATIONS_KEY)]
pub struct BrokenIntegrations(String);

impl From<policy::BinaryFile> for BrokenIntegrations {
    fn from(binary: policy::BinaryFile) -> Self {
        Self(binary.to_string())
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SharedAutoJoin {
    #[error(
        "autoJoin has several entries, and a Cluster in {0} could give itself any label, and so draw others' workloads; list the keys that each entry may set under `labels`, or write `labels: []`"
    )]
    AnyLabel(String),
    #[error(
        "autoJoin could give a Cluster in {} the name that is meant for one in {}; give each entry `name: \"{{name}}.{{namespace}}\"`, which renames no member",
        .0[1], .0[0]
    )]
    SameName([String; 2]),
}

impl AutoJoin {
    /// The member's name for the Cluster `cluster`.
    pub fn member_name(&self, cluster: &str) -> String {
        let pattern = self.name.as_deref().unwrap_or("{name}");
        let pattern = pattern.replace("{namespace}", &self.namespace);
        pattern.replace("{name}", cluster)
    }

    /// Two entries keep their names apart if those must begin, or end, with different text.
    fn may_name_alike(&self, other: &Self) -> bool {
        let patterns = [self, other].map(|entry| entry.member_name("*"));
        let [first, second] = patterns
            .each_ref()
            .map(|it| it.split('*').next().unwrap_or(it));
        let may_begin_alike = first.starts_with(second) || second.starts_with(first);
        let [first, second] = patterns
            .each_ref()
            .map(|it| it.rsplit('*').next().unwrap_or(it));
        may_begin_alike && (first.ends_with(second) || second.ends_with(first))
    }
}

impl Integrations {
    pub fn from_config_map(config_map: &ConfigMap) -> Result<Self, BrokenIntegrations> {
        let text = policy::file_in(config_map, keys::INTEGRATIONS_KEY)?;
        Self::parse(text.unwrap_or_default())
    }

    pub fn parse(text: &str) -> Result<Self, BrokenIntegrations> {
        if text.len() > MAX_BYTES {
            let cause = "it is larger than the limit of 64 KiB";
            return Err(BrokenIntegrations(cause.into()));
        }
        let integrations: Self = yaml::settings(text).map_err(BrokenIntegrations)?;
        integrations.check()?;
        Ok(integrations)
    }

    pub fn guards_workloads(&self) -> bool {
        self.guard.contains(&Guard::Workloads)
    }

    /// Whether a `guard` entry names the tool's own clusters in `namespace`.
    pub fn guards(&self, tool: Tool, namespace: &str) -> bool {
        self.entries()
            .any(|it| it == (ConfigSection::Guard, tool, namespace))
    }

    /// The list, the kind and the namespace of each entry for a tool.
    pub fn entries(&self) -> impl Iterator<Item = (ConfigSection, Tool, &str)> {
        let guard = self.guard.iter().filter_map(|it| match it {
            Guard::Clusters { kind, namespace } => {
                Some((ConfigSection::Guard, *kind, &**namespace))
            }
            Guard::Workloads => None,
        });
        let publish =
            (self.publish.iter()).map(|it| (ConfigSection::Publish, it.kind, &*it.namespace));
        let joined =
            (self.auto_join.iter()).map(|it| (ConfigSection::AutoJoin, it.kind, &*it.namespace));
        guard.chain(publish).chain(joined)
    }

    /// For a value that was built or edited; [`Self::parse`] has done it already.
    pub fn check(&self) -> Result<(), BrokenIntegrations> {
        let mut seen = BTreeSet::new();
        for entry @ (list, _, namespace) in self.entries() {
            let cause = if !is_dns_label(namespace) {
                format!("{list} names {namespace:?}, which is not a legal namespace")
            } else if namespace == keys::SYSTEM_NAMESPACE {
                format!("{list} names {namespace}, which goes with the manifests; choose another")
            } else if !seen.insert(entry) {
                format!("{list} has two entries of one kind for {namespace}; keep one")
            } else if seen.len() > MAX_ENTRIES {
                format!("it has more than {MAX_ENTRIES} entries")
            } else {
                continue;
            };
            return Err(BrokenIntegrations(cause));
        }
        for AutoJoin {
            name, cluster_role, ..
        } in &self.auto_join
        {
            let sample = |name: &&String| name.replace("{name}", "x").replace("{namespace}", "x");
            if let Some(name) = name
                .as_ref()
                .filter(|name| !is_dns_subdomain(&sample(name)))
            {
                return Err(BrokenIntegrations(format!(
                    "autoJoin's name {name:?} makes no legal name; it takes {{name}} and {{namespace}}"
                )));
            }
            if cluster_role.as_deref() == Some("") {
                return Err(BrokenIntegrations(
                    "autoJoin's clusterRole is empty; leave it out".into(),
                ));
            }
        }
        for entry in &self.publish {
            entry.check_access().map_err(|cause| {
                BrokenIntegrations(format!(
                    "publish {}={} {cause}",
                    entry.kind, entry.namespace
                ))
            })?;
        }
        let mut for_accounts = self
            .auto_join
            .iter()
            .flat_map(|it| &it.service_account_namespace);
        if let Some(namespace) = for_accounts.find(|it| !is_dns_label(it)) {
            return Err(BrokenIntegrations(format!(
                "autoJoin's serviceAccountNamespace {namespace:?} is not a legal namespace"
            )));
        }
        let listed = self.publish.iter().map(|entry| &entry.labels);
        let listed = listed.chain(self.auto_join.iter().map(|entry| &entry.labels));
        for key in listed.flatten().flatten() {
            labels::check(key, "").map_err(|bad| BrokenIntegrations(bad.to_string()))?;
        }
        Ok(())
    }

    /// With several `autoJoin` namespaces, the authors in one must be able to take neither the
    /// names of another nor whatever labels they like. A file that is stored still opens without this.
    pub fn require_separate_auto_joins(&self) -> Result<(), SharedAutoJoin> {
        for (index, first) in self.auto_join.iter().enumerate() {
            for second in &self.auto_join[index + 1..] {
                if let Some(open) = [first, second].iter().find(|it| it.labels.is_none()) {
                    return Err(SharedAutoJoin::AnyLabel(open.namespace.clone()));
                }
                if first.may_name_alike(second) {
                    let namespaces = [first, second].map(|it| it.namespace.clone());
                    return Err(SharedAutoJoin::SameName(namespaces));
                }
            }
        }
        Ok(())
    }

    pub fn published(&self, kind: Tool) -> impl Iterator<Item = &Publish> {
        self.publish.iter().filter(move |entry| entry.kind == kind)
    }

    /// The `publish` entry of that kind for that namespace.
    pub fn publishing(&self, kind: Tool, namespace: &str) -> Option<&Publish> {
        self.published(kind)
            .find(|entry| entry.namespace == namespace)
    }

    /// The namespaces of the entries for `tool`, in any list.
    pub fn namespaces_of(&self, tool: Tool) -> BTreeSet<&str> {
        let entries = self.entries().filter(|&(_, kind, _)| kind == tool);
        entries.map(|(.., namespace)| namespace).collect()
    }
}

impl Publish {
    /// Of every cluster, with the default labels.
    pub fn new(kind: Tool, namespace: String) -> Self {
        Self {
            kind,
            namespace,
            selector: None,
            labels: None,
            cluster_role: None,
            member_namespaces: None,
        }
    }

    /// The error goes on a sentence that begins with the entry.
    pub fn check_access(&self) -> Result<(), &'static str> {
        let (role, namespaces) = (
            self.cluster_role.as_deref(),
            self.member_namespaces.as_ref(),
        );
        Err(match (role, namespaces) {
            (None, Some(_)) => "has memberNamespaces, which limit nothing without a clusterRole",
            (Some(_), _) if self.kind.format().is_none() => {
                "holds no credential, so it takes no clusterRole"
            }
            (Some(role), _) if !is_role_name(role) => "has a clusterRole that is not a legal name",
            (_, Some(all)) if all.is_empty() => {
                "has no memberNamespaces in its list; name some, or leave the list out"
            }
            (_, Some(all)) if !all.iter().all(|it| is_dns_label(it)) => {
                "has memberNamespaces that are not legal names"
            }
            _ => return Ok(()),
        })
    }

    /// Whether it gives the hub's own credential to a namespace that is presumably a team's. The
    /// `registry` namespace has that credential anyway.
    pub fn exposes_the_hubs_credential(&self, registry: &str) -> bool {
        let tool = self.kind.description();
        let is_the_tools = [tool.usual_namespace, Some(registry)].contains(&Some(&self.namespace));
        tool.is_multi_tenant && !is_the_tools && self.cluster_role.is_none()
    }

    /// What a copy may do on its member, in words.
    pub fn access(&self) -> String {
        match (&self.cluster_role, &self.member_namespaces) {
            (None, _) if self.kind.format().is_none() => "no credential".to_owned(),
            (None, _) => "the hub's own credential".to_owned(),
            (Some(role), None) => format!("the role {role} throughout the cluster"),
            (Some(role), Some(all)) => {
                format!(
                    "the role {role} in {}",
                    Vec::from_iter(all.iter().cloned()).join(", ")
                )
            }
        }
    }

    /// Who gets that access, and on which clusters.
    pub fn grant(&self) -> String {
        let chosen = self
            .selector
            .as_ref()
            .map_or("joins".to_owned(), |it| format!("has {it}"));
        format!(
            "whoever reads the copies in {} gets {} on each cluster that {chosen}",
            self.namespace,
            self.access()
        )
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        let selector = self.selector.as_ref();
        selector.is_none_or(|selector| selector.matches(labels))
    }
}

/// The labels that go from one object to another: the `listed` keys, or without a list all but
/// ours and those by which other tools track what they own.
pub fn carried_labels(labels: &Labels, listed: Option<&BTreeSet<String>>) -> Labels {
    let is_carried = |key: &String| match listed {
        Some(listed) => listed.contains(key),
        None => !labels::is_internal(key) && !is_tracking(key),
    };
    let carried = labels.iter().filter(|(key, _)| is_carried(key));
    carried
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// Such a label on a copy would have its tool prune the copy, or take it for something else.
fn is_tracking(key: &str) -> bool {
    const KEYS: [&str; 3] = [
        "app.kubernetes.io/instance",
        "app.kubernetes.io/part-of",
        keys::label::MANAGED_BY,
    ];
    const DOMAINS: [&str; 13] = [
        "argocd.argoproj.io",
        "fluxcd.io",
        "helm.sh",
        "cluster.x-k8s.io",
        "oam.dev",
        "applyset.kubernetes.io",
        "kapp.k14s.io",
        "external-secrets.io",
        "kyverno.io",
        "objectset.rio.cattle.io",
        "configsync.gke.io",
        "kluctl.io",
        "tanka.dev",
    ];
    let is_under = |prefix: &str, domain| {
        let rest = prefix.strip_suffix(domain);
        rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
    KEYS.contains(&key) || DOMAINS.into_iter().any(|domain| is_under(prefix, domain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_kind_and_namespace_are_required() {
        let text = "publish: [{kind: flux, namespace: a}, {kind: argocd, namespace: a, selector: env=prod}]";
        let parsed = Integrations::parse(text).unwrap();
        assert_eq!(parsed.publish[0], Publish::new(Tool::Flux, "a".into()));
        assert!(parsed.publish[0].selects(&Labels::new()));
        assert!(!parsed.publish[1].selects(&Labels::new()));
        assert_eq!(Integrations::parse("# none\n"), Ok(Integrations::default()));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, named) in [
            ("guard: [{kind: flux, namespace: a}]", "flux"),
            ("guard: [{kind: argocd}]", "namespace"),
            ("guard: [{kind: argocd, namespace: A}]", "legal namespace"),
            ("guard: [{kind: workloads, namespace: a}]", "name none"),
            ("publsh: []", "publsh"),
            (
                "publish: [{kind: flux, namespace: a, memberNamespaces: [b]}]",
                "without a clusterRole",
            ),
            (
                "publish: [{kind: flux, namespace: a, clusterRole: edit, memberNamespaces: []}]",
                "name some",
            ),
            (
                "publish: [{kind: flux, namespace: a, clusterRole: edit, memberNamespaces: [B]}]",
                "not legal",
            ),
            (
                "publish: [{kind: flux, namespace: a, clusterRole: ../x}]",
                "not a legal name",
            ),
            (
                "publish: [{kind: clusterprofile, namespace: a, clusterRole: view}]",
                "no credential",
            ),
            (
                "autoJoin: [{kind: capi, namespace: a, name: '{nmae}'}]",
                "no legal name",
            ),
            (
                "publish: [{kind: flux, namespace: a, selector: ''}]",
                "label selector",
            ),
            (
                "publish: [{kind: flux, namespace: a, labels: [kubectl-fleet.dev/cluster]}]",
                "belongs to the system",
            ),
            (
                "publish: [{kind: flux, namespace: a}, {kind: flux, namespace: a}]",
                "keep one",
            ),
            (
                "autoJoin: [{kind: capi, namespace: kubectl-fleet-system}]",
                "choose another",
            ),
        ] {
            let error = Integrations::parse(text).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }

    #[test]
    fn several_auto_join_entries_need_labels_and_names_that_cannot_meet() {
        let check = |first: &str, second: &str| {
            let text = format!(
                "autoJoin: [{{kind: capi, namespace: team, {first}}}, {{kind: capi, namespace: team-a, {second}}}]"
            );
            let file = Integrations::parse(&text).unwrap();
            file.require_separate_auto_joins()
        };
        let named = |name| format!("labels: [], name: '{name}'");
        let dotted = named("{name}.{namespace}");
        assert_eq!(check(&dotted, &dotted), Ok(()));
        assert_eq!(check(&named("a-{name}"), &named("b-{name}")), Ok(()));
        let open = check(&dotted, "name: '{name}.{namespace}'");
        assert_eq!(open, Err(SharedAutoJoin::AnyLabel("team-a".into())));
        for (first, second) in [
            ("{name}", "{name}.{namespace}"),
            ("{namespace}-{name}", "{namespace}-{name}"),
            ("a-{name}", "{name}-b"),
            ("prod", "{name}"),
        ] {
            let refusal = check(&named(first), &named(second));
            assert!(
                matches!(refusal, Err(SharedAutoJoin::SameName(_))),
                "{first}"
            );
        }
    }

    #[test]
    fn tracking_labels_are_carried_only_when_listed() {
        let keys = [
            "env",
            "notfluxcd.io/a",
            "app.kubernetes.io/instance",
            "kustomize.toolkit.fluxcd.io/name",
            "topology.cluster.x-k8s.io/owned",
            keys::label::CREDENTIAL_TYPE,
        ];
        let labels = Labels::from(keys.map(|key| (key.into(), "x".into())));
        let carried = |listed| Vec::from_iter(carried_labels(&labels, listed).into_keys());
        assert_eq!(carried(None), keys[..2]);
        let listed = BTreeSet::from([keys[2].to_owned()]);
        assert_eq!(carried(Some(&listed)), keys[2..3]);
    }
}
