//! Why an operation failed. The text gives the cause; the caller adds what to do about it, since
//! that depends on its own flags or settings.

use fleet_client::{explain, probe::Failure};
use fleet_core::{login::Unstorable, name::IllegalName, rules::Refusal, secret::Defect};

use crate::{api, deadline::OutOfTime};

/// Why a wait for a new token goes on. If the time runs out on this, the error is [`Error::NewTokenRejected`].
pub(crate) const TOKEN_REJECTED: &str = "the server does not accept the new ServiceAccount token";

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no cluster has that name in {namespace}")]
    NoSuchCluster { namespace: String },
    #[error(
        "that names one of Argo CD's own clusters, whose credential the fleet does not hold; `kubectl fleet import argocd` takes it over"
    )]
    OnlyGuarded,
    #[error("no guard entry names the namespace {0}")]
    NotGuarded(String),
    #[error("that Secret is a copy of cluster \"{0}\"; use that name")]
    IsACopy(String),
    #[error("it is the hub itself; name a member instead")]
    NamesTheHub,
    #[error("it joined through OCM, which renews its own certificates")]
    OcmRenewsItself,
    #[error(
        "it joined through OCM, whose agent has the name in its certificate; give it an alias, or detach it and join again"
    )]
    OcmKeepsItsName,
    #[error("the hub has no namespace {0}")]
    NoNamespace(String),
    #[error("the hub does not run KubeVela's cluster gateway")]
    NoGateway,
    #[error("someone else wrote that name just now, so run this again")]
    Conflict,
    #[error("its labels have changed since it was chosen by them, so run this again")]
    Relabelled,
    #[error("its Secret is immutable; detach it and join again to give it another credential")]
    Immutable,

    #[error("the name is taken by another cluster")]
    NameOfAnotherCluster,
    #[error("the name is taken by a cluster that joined through OCM")]
    NameOfOcmCluster,
    #[error("the name is taken by a Secret in {namespace} that is not a cluster")]
    NameOfOtherSecret { namespace: String },
    #[error("a cluster of that name is being detached; wait until its finalizers are done")]
    NameBeingDetached,
    #[error("the name \"{0}\" is taken; choose another")]
    NewNameTaken(String),
    #[error("it is the hub, which is always in the fleet as \"local\"")]
    IsTheHub,
    #[error("it is already in the fleet as \"{0}\"")]
    Duplicate(String),

    #[error("a rename of \"{old}\" to \"{new}\" is under way or was cut off")]
    HalfRenamed { old: String, new: String },
    #[error(
        "an earlier rename of \"{old}\" made \"{new}\", and the two have changed since; compare them, then detach the one that you do not want"
    )]
    Diverged { old: String, new: String },

    #[error("{0}; use a kubeconfig that signs in")]
    Anonymous(Unstorable),
    #[error("its credential cannot be stored: {0}")]
    Unstorable(Unstorable),
    #[error("it has already joined, with a Secret that is malformed or for the gateway alone")]
    StoredUnusable,
    #[error("it has already joined, with a credential that fails: {0}")]
    StoredFails(String),
    #[error("its stored credential does not have that role")]
    StoredLacksRole,
    #[error("{0} writes its Secret, and would put the revoked token back")]
    WrittenByAnother(String),
    #[error("its credential is not a token that join made")]
    NotMinted,
    #[error("its token has been revoked on the member; join it with a kubeconfig that works")]
    Revoked,
    /// The member answered 401 or 403 to the credential that the hub stores.
    #[error("the stored credential did not suffice: {0}")]
    StoredCredentialRefused(Box<Error>),
    #[error("the Secret does not say how to reach the member")]
    NoRoute,
    #[error("the kubeconfig leads to another cluster")]
    OtherMember,
    #[error("nothing shows that the kubeconfig leads to this member")]
    UnprovedMember,
    #[error("another cluster answers at that address")]
    OtherMemberThere,
    #[error(
        "its credential works at that address, but may not read the id that would show whose it is"
    )]
    UnprovedAddress,
    #[error("its credential would travel unencrypted to {0}")]
    PlainHttp(String),
    #[error("cannot sign in to {address}, where the hub is to reach it: {}", .failure.detail)]
    FailsAtAddress { address: String, failure: Failure },
    #[error("its credential ends at {0}, and the hub would lose the member within a day")]
    Expiring(jiff::Timestamp),
    #[error("the member that has this name still answers at {0}")]
    FormerMemberAnswers(String),
    #[error("its address would change, and {0}")]
    AddressInUse(String),

    #[error("it has a token that join made, and no new one can be made through the gateway")]
    CannotMintViaGateway,
    #[error("the role of its token is not recorded, and cannot be read from the member")]
    RoleUnknown,
    #[error(
        "somebody has removed clusterrolebinding/{0} from the member, and this would make it again"
    )]
    Unbound(String),
    #[error("the cluster's certificate is verified now, and this kubeconfig would turn that off")]
    StopsVerifying,
    #[error("a role limits only an account that join makes")]
    RoleWithoutAccount,
    #[error("a namespace is only for an account that join makes")]
    NamespaceWithoutAccount,
    #[error("its stored credential is not a token of an account in {0}")]
    StoredInOtherNamespace(String),
    /// A move that was cut off would leave a token that no later run could find.
    #[error("its account is in {0}, and cannot move to another namespace")]
    AccountCannotMove(String),
    #[error("the member has no namespace {0}")]
    NoAccountNamespace(String),
    #[error("the member has no namespace {0}; create it there")]
    NoMemberNamespace(String),
    /// The member refuses the account or its token, perhaps only in that namespace.
    #[error("{0}")]
    AccountRefused(Box<Error>),
    /// A proxy that takes only its own tokens does this.
    #[error("after {0:?}, {TOKEN_REJECTED}")]
    NewTokenRejected(std::time::Duration),
    #[error("the member has no ClusterRole {0}")]
    NoSuchRole(String),
    #[error("the account {account} is already bound to {role}")]
    BoundToOtherRole { account: String, role: String },
    #[error("the account {0} has been removed from the member")]
    AccountRemoved(String),
    #[error("the trial Secret {name} could not be removed ({cause})")]
    TrialLeft { name: String, cause: Box<Error> },
    #[error("cannot create the namespace {name} on the member: {cause}")]
    MemberNamespace { name: String, cause: Box<Error> },

    #[error(
        "{role} may {permission} where it would be bound, and so could take the hub's own credential"
    )]
    RoleTooWide { role: String, permission: String },
    #[error("you may not list the hub's clusters, so nothing shows which of them need the account")]
    MayNotList,
    /// The text says what the member's administrator must do.
    #[error("only the member's administrator can end this credential: {0}")]
    CannotEnd(String),
    #[error("the hub has a cluster of that name with another {0}, and nothing is overwritten")]
    Differs(String),
    #[error("its token is another hub's")]
    Borrowed,
    #[error("its credential was not minted, so the earlier hub has the very same one")]
    SharedWithEarlierHub,
    #[error("its saved credential fails: {0}")]
    SavedFails(Failure),
    #[error("\"{0}\" still has a token of the earlier hub's account")]
    StillBorrows(String),

    #[error("after {limit:?}, {reason}")]
    CopyBehind {
        limit: std::time::Duration,
        reason: String,
    },
    #[error(
        "the copy {0} holds it, and no publish entry keeps that in step; add the entry, or delete the copy once nothing uses it"
    )]
    CopyAbandoned(String),
    #[error(
        "it has a copy for {kind} in {namespace} that no publish entry keeps in step, and this account may not look whether that still needs its token; add the entry again, or delete the copy and have someone who may list Secrets there run `kubectl fleet rotate` or `detach`"
    )]
    CopyUnseen {
        kind: fleet_tools::Tool,
        namespace: String,
    },
    #[error("a copy may hold it, and {0}")]
    CopiesUnknown(String),
    #[error(
        "Argo CD's Secret {0} has yet to follow its rename, so its users cannot be told; wait for the publish controller, or run `kubectl fleet import argocd` again"
    )]
    ImportBehind(String),
    #[error(
        "it has been renamed, and you may not read Argo CD's Secret {0} to see whether that has followed; until it has, Applications may use the token unseen"
    )]
    ImportUnseen(String),

    /// The write may have landed, so nothing that it depends on may be undone.
    #[error("the hub may or may not have stored {what}, so run this again: {cause}")]
    Unconfirmed {
        what: &'static str,
        cause: Box<Error>,
    },
    #[error("{cause}; rolling back failed too: {undoing}")]
    NotUndone {
        cause: Box<Error>,
        undoing: Box<Error>,
    },
    /// What was being done when `cause` happened.
    #[error("{doing}: {cause}")]
    While { doing: String, cause: Box<Error> },

    #[error("{}", explain(.0.as_ref()))]
    Api(Box<kube::Error>),
    #[error(transparent)]
    OutOfTime(#[from] OutOfTime),
    #[error(transparent)]
    Client(#[from] fleet_client::Error),
    #[error(transparent)]
    Probe(#[from] Failure),
    #[error(transparent)]
    Rule(#[from] Refusal),
    #[error(transparent)]
    Name(#[from] IllegalName),
    #[error(transparent)]
    Defect(#[from] Defect),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Api(error.into())
    }
}

impl Error {
    /// The error itself, without what was being done at the time.
    pub fn root(&self) -> &Self {
        match self {
            Self::While { cause, .. } | Self::AccountRefused(cause) => cause.root(),
            other => other,
        }
    }

    /// Whether an API server answered with this HTTP status.
    pub fn has_code(&self, code: u16) -> bool {
        matches!(self.root(), Self::Api(error) if fleet_client::has_code(error, code))
    }

    /// Whether a request went out and no answer says what became of it.
    pub(crate) fn is_unanswered(&self) -> bool {
        match self.root() {
            Self::Api(error) => !api::is_refusal(error),
            Self::OutOfTime(OutOfTime::Unanswered(_)) | Self::Unconfirmed { .. } => true,
            _ => false,
        }
    }

    /// For the error of a wait for a new token to sign in.
    pub(crate) fn of_new_token(self) -> Self {
        match self {
            Self::OutOfTime(OutOfTime::Waiting { limit, reason }) if reason == TOKEN_REJECTED => {
                Self::NewTokenRejected(limit)
            }
            other => other,
        }
    }

    /// For the error of a write of `what` to the hub.
    pub(crate) fn of_storing(self, what: &'static str) -> Self {
        if self.is_unanswered() {
            let cause = self.into();
            Self::Unconfirmed { what, cause }
        } else if self.has_code(403) {
            self.context("the hub refuses the Secret (ask its administrator)")
        } else {
            self
        }
    }

    /// Adds what became of undoing the work that this error ended.
    pub(crate) fn after_undoing(self, undone: Result<()>) -> Self {
        match undone {
            Ok(()) => self,
            Err(undoing) => Self::NotUndone {
                cause: self.into(),
                undoing: undoing.into(),
            },
        }
    }

    pub(crate) fn context(self, doing: impl Into<String>) -> Self {
        Self::While {
            doing: doing.into(),
            cause: self.into(),
        }
    }
}

/// As anyhow's trait of that name.
pub(crate) trait Context<T> {
    fn context(self, doing: impl Into<String>) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, doing: impl Into<String>) -> Result<T> {
        self.map_err(|error| error.into().context(doing))
    }
}
