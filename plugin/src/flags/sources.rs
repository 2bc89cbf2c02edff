//! From files and contexts to the clusters that are to join, each with its name.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fleet_core::{
    ClusterName, Endpoint,
    kubeconfig::{self, MemberExtension, Resolved},
    labels::{self, Labels},
    text::{first_few, shown_path},
};
use fleet_registry::join::{Candidate, Turn};

use super::{member, naming::Naming};
use crate::{exit::Misuse, ui};

#[derive(clap::Args)]
pub struct Sources {
    /// The members' kubeconfigs; - is standard input
    #[arg(value_name = "KUBECONFIG", required = true)]
    files: Vec<PathBuf>,
    /// The cluster's name [default: that of its entry in the kubeconfig]
    #[arg(long, value_name = "CLUSTER")]
    name: Option<String>,
    #[command(flatten)]
    naming: Naming,
    /// A name for people to read
    #[arg(long)]
    alias: Option<String>,
    /// Labels for each cluster
    #[arg(long, value_name = "K=V,...")]
    labels: Vec<String>,
    /// Join this context instead of the current one; repeatable
    #[arg(long, value_name = "CONTEXT")]
    member_context: Vec<String>,
    /// Join each cluster that has a context, except the hub
    #[arg(long, conflicts_with_all = ["member_context", "name", "alias"])]
    all_contexts: bool,
}

/// One file and context, and the candidate in it or why there is none.
pub struct Source {
    place: String,
    pub candidate: Result<Candidate>,
}

impl Sources {
    pub fn is_batch(&self) -> bool {
        self.all_contexts || self.files.len() > 1 || self.member_context.len() > 1
    }

    /// Whether the user has named no context, so that a second one of a cluster is no mistake.
    pub fn is_all_contexts(&self) -> bool {
        self.all_contexts
    }

    /// Reads every file. A source that cannot be used fails in its turn, without stopping the others.
    pub fn read(&self) -> Result<Vec<Source>> {
        ensure!(
            !self.is_batch() || (self.name.is_none() && self.alias.is_none()),
            Misuse(
                "--name and --alias are for one cluster; join the clusters one by one to name them"
            )
        );
        let name: Option<ClusterName> = self.name.as_deref().map(str::parse).transpose()?;
        let lists: Vec<_> = self
            .labels
            .iter()
            .map(String::as_str)
            .filter(|list| !list.is_empty())
            .collect();
        let labels = if lists.is_empty() {
            Labels::new()
        } else {
            labels::parse_pairs(&lists.join(","))?
        };

        let mut sources = Vec::new();
        for path in &self.files {
            let file = shown_path(path).into_owned();
            let kubeconfig = match member::read(path) {
                Ok(kubeconfig) => kubeconfig,
                Err(error) => {
                    sources.push(Source {
                        place: file,
                        candidate: Err(error),
                    });
                    continue;
                }
            };
            let contexts: Vec<Option<&str>> =
                match (self.all_contexts, self.member_context.as_slice()) {
                    (true, _) => member::by_precedence(&kubeconfig)
                        .into_iter()
                        .map(Some)
                        .collect(),
                    (false, []) => vec![None],
                    (false, chosen) => chosen
                        .iter()
                        .map(|context| Some(context.as_str()))
                        .collect(),
                };
            if contexts.is_empty() {
                sources.push(Source {
                    place: file.clone(),
                    candidate: Err(kubeconfig::Error::NoContext.into()),
                });
            }
            let mut seen = BTreeMap::new();
            for context in contexts {
                let place = context.map_or_else(
                    || file.clone(),
                    |context| format!("context \"{context}\" of {file}"),
                );
                let candidate = member::resolve(&kubeconfig, context).and_then(|resolved| {
                    let derived = || self.naming.name(&resolved, path);
                    let name = name.clone().map_or_else(derived, Ok)?;
                    self.candidate(resolved, name, &labels)
                });
                // Contexts that differ only in their user or namespace would get one name.
                if let (true, Ok(candidate)) = (self.all_contexts, &candidate) {
                    let cluster = (
                        candidate.name.clone(),
                        candidate.access.server.endpoint.to_string(),
                    );
                    let first = *seen.entry(cluster).or_insert(context);
                    if let Some(first) = first.filter(|_| first != context) {
                        ui::note(format_args!(
                            "skipping {place}: it is the cluster of context \"{first}\""
                        ));
                        continue;
                    }
                }
                sources.push(Source { place, candidate });
            }
        }
        Ok(sources)
    }

    fn candidate(
        &self,
        resolved: Resolved,
        name: ClusterName,
        labels: &Labels,
    ) -> Result<Candidate> {
        let is_backup = resolved.member.is_some();
        let mut saved = resolved.member.unwrap_or_default();
        saved
            .labels
            .iter()
            .try_for_each(|(key, value)| labels::check(key, value))
            .context("the backup is damaged")?;
        saved.labels.extend(labels.clone());
        (saved.annotations).retain(|key, _| MemberExtension::ANNOTATIONS.contains(&key.as_str()));
        Ok(Candidate {
            name,
            alias: self
                .alias
                .clone()
                .or(saved.alias)
                .filter(|alias| !alias.is_empty()),
            labels: saved.labels,
            access: resolved.access,
            is_backup,
            saved_id: saved.id,
            saved_annotations: saved.annotations,
            saved_data: Default::default(),
            turn: None,
        })
    }
}

impl Source {
    /// Lets the earlier of two sources have a member that both lead to. A backup keeps both.
    pub fn give_turns(sources: &mut [Self]) {
        let candidates = sources.iter_mut().flat_map(|source| &mut source.candidate);
        let candidates = candidates.filter(|candidate| !candidate.is_backup);
        for (candidate, turn) in candidates.zip(Turn::sequence()) {
            candidate.turn = Some(turn);
        }
    }

    /// Takes the hub's own context out of a batch, then refuses the batch if two names collide.
    pub fn check_batch(
        sources: &mut Vec<Self>,
        hub: &Endpoint,
        allow_duplicate: bool,
    ) -> Result<()> {
        sources.retain(|source| {
            let is_hub = source.candidate.as_ref().is_ok_and(|candidate| {
                candidate.access.server.endpoint == *hub && !allow_duplicate
            });
            if is_hub {
                ui::note(format_args!("skipping {}: it is the hub", source.place));
            }
            !is_hub
        });
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for source in sources.iter() {
            if let Ok(candidate) = &source.candidate {
                places
                    .entry(&candidate.name)
                    .or_default()
                    .push(&source.place);
            }
        }
        let collisions = places.iter().filter(|(_, places)| places.len() > 1);
        let collisions: Vec<_> = collisions
            .map(|(name, places)| format!("\"{name}\" ({})", first_few(places, 3)))
            .collect();
        if !collisions.is_empty() {
            bail!(
                "nothing was joined, since names collide: {}; join those one by one with --name, or tell them apart with --name-from context or --name-template",
                first_few(&collisions, 5)
            );
        }
        Ok(())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.candidate {
            Ok(candidate) => write!(f, "\"{}\"", candidate.name),
            Err(_) => f.write_str(&self.place),
        }
    }
}
