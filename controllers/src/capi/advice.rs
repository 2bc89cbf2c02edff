//! What to do about a Cluster that cannot join. Its owner passes no flags: all that they can change
//! is the `autoJoin` entry, the Cluster and the member.

use fleet_client::explain;
use fleet_core::rules::Rule;
use fleet_registry::Error;

use super::outcome::Outcome;
use crate::runtime::Next;

pub fn not_joined(name: &str, error: &anyhow::Error) -> Outcome {
    const RENAME: &str = "give the autoJoin entry a `name` such as \"{name}.{namespace}\"";
    let Some(cause) = error.downcast_ref::<Error>() else {
        return Outcome::failed("JoinFailed", error);
    };
    let (reason, advice, next) = match cause {
        Error::IsTheHub => ("IsTheHub", "nothing need be done", Next::OnChange),
        Error::Name(_) => (
            "IllegalName",
            "correct the `name` of the autoJoin entry",
            Next::OnChange,
        ),
        Error::Rule(refusal) if refusal.rule == Rule::ReservedName => {
            ("ReservedName", RENAME, Next::Retry)
        }
        Error::NameOfAnotherCluster | Error::NameOfOcmCluster | Error::NameOfOtherSecret { .. } => {
            ("NameTaken", RENAME, Next::Retry)
        }
        Error::Duplicate(_) => (
            "AlreadyJoined",
            "that one is left alone; detach it to have this Cluster joined",
            Next::Retry,
        ),
        _ => match about_the_member(cause) {
            Some(advice) => ("JoinFailed", advice, Next::Retry),
            None => return Outcome::failed("JoinFailed", error),
        },
    };
    let note = format!("not joined as \"{name}\": {}; {advice}", explain(cause));
    Outcome::warning(reason, note, next)
}

fn about_the_member(error: &Error) -> Option<&'static str> {
    Some(match error {
        Error::While { cause, .. } | Error::NotUndone { cause, .. } => {
            return about_the_member(cause);
        }
        Error::AccountRefused(_) => {
            "if the member keeps that namespace to itself, as GKE Autopilot does kube-system, name another in the autoJoin entry's `serviceAccountNamespace`"
        }
        Error::MemberNamespace { .. } => "check the autoJoin entry's `serviceAccountNamespace`",
        Error::NoSuchRole(_) => "create it there, or correct the autoJoin entry's `clusterRole`",
        Error::BoundToOtherRole { .. } => {
            "make that the autoJoin entry's `clusterRole`, or delete the account's ClusterRoleBinding on the member"
        }
        Error::Unbound(_) => "to allow that, give the autoJoin entry a `clusterRole`",
        Error::PlainHttp(_) => "give the Cluster's kubeconfig a server with https",
        Error::NewTokenRejected(_) => {
            "if the Cluster's kubeconfig leads through Rancher, enable JWT Authentication for the cluster there; behind another proxy, join the member by hand at its own address"
        }
        _ => return None,
    })
}
