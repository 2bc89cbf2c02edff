//! What the registry has to say during an operation, in words.

use fleet_core::minted::Minted;
use fleet_registry::{Dependent, Notice, Progress, TokenSource};

use super::{
    advice::describe_cause,
    stderr::{self, expect_warning},
};

pub struct Notices;

enum Line {
    Note(String),
    Warning(String),
}

impl Progress for Notices {
    fn report(&self, cluster: &str, notice: Notice<'_>) {
        match words(cluster, notice) {
            Line::Note(text) => stderr::note(format_args!("{cluster}: {text}")),
            Line::Warning(text) => stderr::warn(format_args!("{cluster}: {text}")),
        }
    }
}

fn words(cluster: &str, notice: Notice<'_>) -> Line {
    use Line::{Note, Warning};
    let rotate = format!("`kubectl fleet rotate {cluster}` gives this hub its own");
    match notice {
        Notice::Rule(warning) => {
            expect_warning(&warning.to_string());
            Warning(warning.to_string())
        }
        Notice::DuplicatesUnchecked => Warning(
            "you may not list the hub's clusters, so a second name for the same cluster goes unnoticed".into(),
        ),
        Notice::TwoCredentials => Warning(
            "its user has a token and a client certificate; only one is stored, the token if that works".into(),
        ),
        Notice::TryingCertificate => Warning("the token does not work; trying the client certificate instead".into()),
        Notice::Unproved => Warning(
            "a dry run stores nothing for the gateway to try, so the credential is unproved".into(),
        ),
        Notice::CredentialKept => Warning(
            "it has already joined with another credential, CA or address, which is kept; pass --overwrite to replace it".into(),
        ),
        Notice::RouteKept(server) => {
            let through = server.proxy.as_ref().map(|proxy| format!(" through {proxy}"));
            Warning(format!(
                "the hub goes on reaching it at {}{}; only --endpoint and --proxy-url change that",
                server.endpoint,
                through.unwrap_or_default()
            ))
        }
        Notice::LoopbackAddress => Warning(
            "its address is loopback, which to the hub means the hub itself; give the address that the hub can reach with --endpoint".into(),
        ),
        Notice::ServerNameIgnored => Warning(
            "tls-server-name is stored and honoured here, but KubeVela's cluster gateway ignores it".into(),
        ),
        Notice::ImportedCredentialStays(source) => {
            let how = match source {
                Some(TokenSource { namespace, object }) => {
                    format!("end it with: kubectl --context MEMBER -n {namespace} delete {object}")
                }
                None => "have the member's administrator revoke it, or remove its user's bindings".to_owned(),
            };
            Warning(format!(
                "the credential that Argo CD had still works on the member; once Argo CD has the new one, and if nothing else uses the old, {how}"
            ))
        }
        Notice::FormerMemberKeeps(minted) => Note(format!(
            "if the former member still exists, its token is valid there; if nothing else holds it, revoke it with: {}",
            token_removal(minted)
        )),
        Notice::WouldMint { account, role } => Note(format!(
            "would make serviceaccount/{account} with the role {role} and store its token"
        )),
        Notice::EarlierTokenStays(minted, None) => Warning(format!(
            "its earlier token stays valid; if nothing else holds it, revoke it with: {}",
            token_removal(minted)
        )),
        Notice::EarlierTokenStays(minted, Some(dependent)) => {
            let why = match dependent {
                Dependent::OtherHub => "another hub restored it from a backup".to_owned(),
                Dependent::Unknown => "you may not list who else holds it".to_owned(),
                other => format!("{other} holds it too"),
            };
            Warning(format!(
                "its earlier token stays valid, since {why}; this would revoke it: {}",
                token_removal(minted)
            ))
        }
        Notice::EarlierTokenForeign(minted) => Note(format!(
            "its earlier token is another hub's and stays valid; if that hub is gone, run: {}",
            account_removal(minted)
        )),
        Notice::Borrowed => Note(format!("its token is another hub's, which now leaves it valid; {rotate}")),
        Notice::BorrowedUnmarked(cause) => Warning(format!(
            "its token is another hub's, and a rotate or detach there will revoke it ({}); {rotate}",
            cause.map_or_else(|| "--no-verify was given".to_owned(), describe_cause)
        )),
        Notice::UsageUnchecked => Warning("only --dry-run=server can tell whether it is in use".into()),
        Notice::AboutToDetach { minted, is_last_of_account } => {
            let does = if is_last_of_account {
                format!("remove its account with: {}", account_removal(minted))
            } else {
                format!("revoke it with: {}", token_removal(minted))
            };
            Note(format!("if this is interrupted after the detach, and no other hub holds the token, {does}"))
        }
        Notice::TwinStays(twin) => Note(format!(
            "a rename was half done, so the member stays in the fleet as \"{twin}\""
        )),
        Notice::TryingStoredCredential(cause) => {
            Warning(format!("trying the stored credential: {}", describe_cause(cause)))
        }
    }
}

/// What an administrator runs to remove the whole account.
fn account_removal(minted: &Minted) -> String {
    removal(
        minted,
        &format!("serviceaccount/{0} clusterrolebinding/{0}", minted.account),
    )
}

pub fn token_removal(minted: &Minted) -> String {
    removal(minted, &format!("secret/{}", minted.secret))
}

/// Pasted as it is, it fails for want of that context, and so cannot run on the hub by mistake.
fn removal(minted: &Minted, objects: &str) -> String {
    format!(
        "kubectl --context MEMBER -n {} delete {objects}",
        minted.namespace
    )
}
