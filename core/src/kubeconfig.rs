//! Kubeconfigs as people have them: what kubectl connects with, we connect with.
//!
//! A [`Kubeconfig`] is parsed and merged without judging its entries. Only the context in use is
//! resolved, so a broken entry elsewhere in the file does no harm. No error quotes a value that
//! could be a credential.

mod entries;
mod export;
mod resolve;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    io::{self, Read},
    path::{Path, PathBuf},
};

pub use self::{
    entries::{ClusterEntry, ContextEntry, MemberExtension, UserEntry},
    export::Export,
    resolve::{BadEntry, Overrides, Resolved},
};
use crate::{
    Connection,
    login::Unstorable,
    text::{first_few, printable},
    yaml::{self, BadYaml},
};

pub const MAX_BYTES: usize = 64 << 20;

#[derive(Clone, Default)]
pub struct Kubeconfig {
    clusters: BTreeMap<String, ClusterEntry>,
    users: BTreeMap<String, UserEntry>,
    contexts: BTreeMap<String, ContextEntry>,
    current_context: Option<String>,
    /// Set for a kubeconfig from the hub: its paths are never opened and its commands never run.
    inline_only: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read it: {0}; check the path")]
    Read(io::Error),
    #[error("it is larger than 64 MiB, which no kubeconfig is; check the path")]
    TooLarge,
    #[error("it is not a kubeconfig: {0}")]
    Syntax(#[from] BadYaml),
    #[error("it has two {kind} entries named \"{}\"; remove one", printable(.name))]
    Duplicate { kind: &'static str, name: String },
    #[error("it has no context; check that it is a kubeconfig")]
    NoContext,
    #[error("it has no current-context, and several contexts: {}", printable(&first_few(.0, 10)))]
    SeveralContexts(Vec<String>),
    #[error("it has no {kind} named \"{}\"; it has: {}", printable(.name), if .known.is_empty() { "none".into() } else { printable(&first_few(.known, 10)).into_owned() })]
    Missing {
        kind: &'static str,
        name: String,
        known: Vec<String>,
    },
    #[error("{kind} \"{}\": {problem}", printable(.name))]
    Entry {
        kind: &'static str,
        name: String,
        problem: BadEntry,
    },
    #[error("its user cannot be stored: {0}; use a token or a client certificate")]
    Unstorable(Unstorable),
}

/// The connection in a kubeconfig that is stored on the hub. Whoever wrote it is not trusted:
/// only inline data counts, and nothing is opened or run.
pub fn stored(bytes: &[u8]) -> Result<Connection, Error> {
    let kubeconfig = Kubeconfig {
        inline_only: true,
        ..Kubeconfig::parse(bytes, Path::new(""))?
    };
    let access = kubeconfig.resolve(&Overrides::default())?.access;
    let (credential, _) = access.login.storable().map_err(Error::Unstorable)?;
    Ok(Connection {
        server: access.server,
        credential,
    })
}

/// The files that kubectl reads when given no `--kubeconfig`. Some may not exist.
pub fn default_paths() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list)
            .filter(|path| !path.as_os_str().is_empty())
            .collect(),
        None => std::env::home_dir()
            .map(|home| home.join(".kube").join("config"))
            .into_iter()
            .collect(),
    }
}

impl Kubeconfig {
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        let file = std::fs::File::open(path).map_err(Error::Read)?;
        let path = std::path::absolute(path).map_err(Error::Read)?;
        Self::from_reader(file, path.parent().unwrap_or(&path))
    }

    /// Relative paths in the text are taken from `folder`.
    pub fn from_reader(reader: impl Read, folder: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        reader
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(Error::Read)?;
        Self::parse(&bytes, folder)
    }

    pub fn parse(bytes: &[u8], folder: &Path) -> Result<Self, Error> {
        if bytes.len() > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        // kubectl too reads the first document alone.
        let file: entries::File = yaml::documents(bytes)?
            .into_iter()
            .next()
            .unwrap_or_default();
        let mut kubeconfig = Self {
            clusters: by_name(
                "cluster",
                file.clusters
                    .into_iter()
                    .map(|entry| (entry.name, entry.cluster)),
            )?,
            users: by_name(
                "user",
                file.users.into_iter().map(|entry| (entry.name, entry.user)),
            )?,
            contexts: by_name(
                "context",
                file.contexts
                    .into_iter()
                    .map(|entry| (entry.name, entry.context)),
            )?,
            current_context: file.current_context,
            inline_only: false,
        };
        kubeconfig
            .clusters
            .values_mut()
            .for_each(|cluster| cluster.anchor_paths(folder));
        kubeconfig
            .users
            .values_mut()
            .for_each(|user| user.anchor_paths(folder));
        Ok(kubeconfig)
    }

    /// Adds what `later` defines and this one does not, as kubectl merges `KUBECONFIG`.
    pub fn merge(&mut self, later: Self) {
        fn fill<T>(first: &mut BTreeMap<String, T>, mut later: BTreeMap<String, T>) {
            later.append(first);
            *first = later;
        }
        fill(&mut self.clusters, later.clusters);
        fill(&mut self.users, later.users);
        fill(&mut self.contexts, later.contexts);
        self.current_context = self.current_context.take().or(later.current_context);
    }

    pub fn is_empty(&self) -> bool {
        self.clusters.is_empty() && self.contexts.is_empty()
    }

    pub fn context_names(&self) -> impl Iterator<Item = &str> {
        self.contexts.keys().map(String::as_str)
    }
}

fn by_name<T>(
    kind: &'static str,
    entries: impl Iterator<Item = (String, T)>,
) -> Result<BTreeMap<String, T>, Error> {
    let mut named = BTreeMap::new();
    for (name, entry) in entries {
        if named.contains_key(&name) {
            return Err(Error::Duplicate { kind, name });
        }
        named.insert(name, entry);
    }
    Ok(named)
}
