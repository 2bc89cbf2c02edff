//! Reading and writing kubeconfigs. Any that kubectl can connect with should work here.
//!
//! A [`Kubeconfig`] is parsed and merged without validating its entries. Only the context in use is
//! resolved, so a broken entry elsewhere in the file does no harm. No error quotes a value that
//! could be a credential.

mod entries;
mod error;
mod export;
mod home;
mod overrides;
mod parse;
mod resolve;
mod server_url;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use self::home::folder;
pub use self::{
    entries::{ClusterEntry, ContextEntry, MemberExtension, UserEntry},
    error::{BadEntry, Error},
    export::Export,
    overrides::Overrides,
    parse::{Kubeconfig, MAX_BYTES},
    resolve::Resolved,
};
use crate::{
    Connection,
    login::{Access, Unstorable},
};

/// Room for one cluster with a whole system's CA bundle.
const MAX_STORED_BYTES: usize = 512 << 10;
/// Room for several hundred contexts.
const MAX_STORED_NODES: usize = 20_000;

/// The current context of a kubeconfig that is stored on the hub. Whoever wrote it is not trusted:
/// only inline data counts, and nothing is opened or run.
#[derive(Clone, Debug)]
pub struct Stored(pub Access);

impl Stored {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() > MAX_STORED_BYTES {
            return Err(Error::TooLargeToStore);
        }
        let kubeconfig = match Kubeconfig::parse_within(bytes, Path::new(""), MAX_STORED_NODES) {
            Err(Error::Syntax(crate::yaml::BadYaml::Excessive)) => Err(Error::TooLargeToStore),
            other => other,
        };
        let kubeconfig = Kubeconfig {
            inline_only: true,
            ..kubeconfig?
        };
        let access = kubeconfig.resolve(&Overrides::default())?.access;
        if access.login.key_pair.is_none() && access.login.authorization.is_none() {
            return Err(Error::Unstorable(Unstorable::Anonymous));
        }
        Ok(Self(access))
    }

    pub fn endpoint_mut(&mut self) -> &mut crate::Endpoint {
        &mut self.0.server.endpoint
    }
}

/// The server and the one credential that a cluster Secret takes from a [`Stored`] kubeconfig.
pub fn stored(bytes: &[u8]) -> Result<Connection, Error> {
    let Stored(Access { server, login }) = Stored::parse(bytes)?;
    let (credential, _) = login.storable().map_err(Error::Unstorable)?;
    Ok(Connection { server, credential })
}

/// The files that kubectl reads when given no `--kubeconfig`. Some may not exist.
pub fn default_paths() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list)
            .filter(|path| !path.as_os_str().is_empty())
            .collect(),
        None => Vec::from_iter(folder().map(|folder| folder.join("config"))),
    }
}
