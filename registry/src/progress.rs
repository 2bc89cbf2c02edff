//! What an operation has to say on its way. The caller puts it in words.

use std::fmt;

use fleet_core::{Server, minted::Minted, rules::Warning};

use crate::{brought::TokenSource, error::Error};

/// Hears each [`Notice`], with the name of the cluster that it is about.
pub trait Progress: Send + Sync {
    fn report(&self, cluster: &str, notice: Notice<'_>);
}

pub enum Notice<'a> {
    /// The webhook gives the same warning in the same words.
    Rule(Warning),
    /// The user may not list the clusters, so a second name for a member goes unnoticed.
    DuplicatesUnchecked,
    /// The login has a token and a client certificate. The token is stored if it works.
    TwoCredentials,
    TryingCertificate,
    /// A dry run stores nothing for the gateway to try.
    Unproved,
    /// The member has joined before, with a credential, CA or address that is kept.
    CredentialKept,
    /// The hub goes on using this address and proxy, and not the kubeconfig's.
    RouteKept(&'a Server),
    /// The address is loopback, and the hub is elsewhere.
    LoopbackAddress,
    /// KubeVela's cluster gateway ignores the TLS server name that is stored.
    ServerNameIgnored,
    WouldMint {
        account: &'a str,
        role: &'a str,
    },

    /// The token that was replaced is not revoked: because of a dependent, or else because a
    /// credential that the user brought took its place.
    EarlierTokenStays(&'a Minted, Option<&'a Dependent>),
    /// An imported cluster has a new credential, and the member still accepts the one that Argo CD used.
    ImportedCredentialStays(Option<&'a TokenSource>),
    /// The member that was replaced has this token still, if it exists at all.
    FormerMemberKeeps(&'a Minted),
    /// The token that was replaced is in another hub's account.
    EarlierTokenForeign(&'a Minted),
    /// The stored token is another hub's, and is marked on the member so that this one keeps it.
    Borrowed,
    /// As `Borrowed`, but the mark failed, or without an error, the member was not to be called.
    BorrowedUnmarked(Option<&'a Error>),

    /// Only the webhook can tell whether the cluster is in use, and a client dry run does not ask it.
    UsageUnchecked,
    /// Comes before the delete, since afterwards a second run cannot know the account.
    AboutToDetach {
        minted: &'a Minted,
        is_last_of_account: bool,
    },
    /// The cluster that is detached was one half of a rename, and the other half stays.
    TwinStays(&'a str),
    /// The kubeconfig that was given for the member is of no use.
    TryingStoredCredential(&'a Error),
}

/// Who else needs a token or an account.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dependent {
    Cluster(String),
    /// A name that has left the hub without revoking its token.
    Former(String),
    /// It restored the token from a backup.
    OtherHub,
    /// A command that is under way, or was cut off, may still store the token.
    PendingJoin,
    /// The user may not list the hub's clusters.
    Unknown,
}

impl fmt::Display for Dependent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(name) => write!(f, "\"{name}\""),
            Self::Former(name) => write!(f, "the token that was made for \"{name}\""),
            Self::OtherHub => f.write_str("another hub"),
            Self::PendingJoin => f.write_str("an unfinished join"),
            Self::Unknown => f.write_str("perhaps a cluster that you may not list"),
        }
    }
}
