//! Every way in which a kubeconfig's user can sign in, storable or not.

use std::{fmt, path::PathBuf};

use secrecy::SecretString;

use crate::{
    Connection, Credential, Server,
    credential::{KeyPair, Token},
};

/// A server and a way to sign in to it: what a client is built from.
#[derive(Clone, Debug)]
pub struct Access {
    pub server: Server,
    pub login: Login,
}

/// As in kubectl, a client certificate and a header may be sent together.
#[derive(Clone, Debug, Default)]
pub struct Login {
    pub key_pair: Option<KeyPair>,
    pub authorization: Option<Authorization>,
    pub impersonation: Impersonation,
}

#[derive(Clone, Debug)]
pub enum Authorization {
    Token(Token),
    /// The file is read again from time to time, since the kubelet replaces it.
    TokenFile {
        path: PathBuf,
        token: Token,
    },
    Basic {
        username: String,
        password: SecretString,
    },
    Exec(ExecPlugin),
    /// The token that an `auth-provider` has cached in the kubeconfig.
    Provider {
        name: String,
        token: Option<Token>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Impersonation {
    pub user: Option<String>,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: Vec<(String, String)>,
}

/// A program that prints a credential.
#[derive(Clone)]
pub struct ExecPlugin {
    pub api_version: String,
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub install_hint: Option<String>,
    pub may_prompt: bool,
    /// What the program is told about the cluster, if it asked.
    pub cluster_info: Option<serde_json::Value>,
}

// Arguments and environment often hold secrets.
impl fmt::Debug for ExecPlugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecPlugin")
            .field("command", &self.command)
            .finish_non_exhaustive()
    }
}

/// Why a login cannot be kept on the hub.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unstorable {
    #[error("it signs in through an exec plugin")]
    Exec,
    #[error("it signs in through an auth-provider")]
    Provider,
    #[error("it signs in with a username and password")]
    Basic,
    #[error("it impersonates another user (as)")]
    Impersonation,
    #[error("it has no token and no client certificate")]
    Anonymous,
}

impl Login {
    /// When the last of its credentials ends, if each says when.
    pub fn expires(&self) -> Option<jiff::Timestamp> {
        let (credential, spare) = self.storable().ok()?;
        let end = credential.expires()?;
        spare.map_or(Some(end), |spare| Some(end.max(spare.expires()?)))
    }

    /// The credential to store and, if the user has both kinds, the other one. As in vela, a token comes first.
    pub fn storable(&self) -> Result<(Credential, Option<Credential>), Unstorable> {
        if self.impersonation != Impersonation::default() {
            return Err(Unstorable::Impersonation);
        }
        let certificate = self.key_pair.clone().map(Credential::Certificate);
        match &self.authorization {
            Some(Authorization::Token(token) | Authorization::TokenFile { token, .. }) => {
                Ok((Credential::Token(token.clone()), certificate))
            }
            Some(Authorization::Exec(_)) => Err(Unstorable::Exec),
            Some(Authorization::Provider { .. }) => Err(Unstorable::Provider),
            Some(Authorization::Basic { .. }) => certificate
                .map(|only| (only, None))
                .ok_or(Unstorable::Basic),
            None => certificate
                .map(|only| (only, None))
                .ok_or(Unstorable::Anonymous),
        }
    }
}

impl From<Credential> for Login {
    fn from(credential: Credential) -> Self {
        match credential {
            Credential::Token(token) => Self {
                authorization: Some(Authorization::Token(token)),
                ..Self::default()
            },
            Credential::Certificate(pair) => Self {
                key_pair: Some(pair),
                ..Self::default()
            },
        }
    }
}

impl From<Connection> for Access {
    fn from(Connection { server, credential }: Connection) -> Self {
        Self {
            server,
            login: credential.into(),
        }
    }
}
