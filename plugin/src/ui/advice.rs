//! Errors in words, with the flag or command that helps.

use fleet_client::explain;
use fleet_registry::{Error, deadline::OutOfTime};

/// An error with its causes. Never format one with `{:#}`: kube's text is a debug dump.
pub fn describe(error: &anyhow::Error) -> String {
    let advice = error.chain().find_map(|cause| {
        let of_registry = cause.downcast_ref().and_then(advice);
        of_registry.or_else(|| cause.downcast_ref().map(about_time))
    });
    with_advice(explain(error.as_ref()), advice)
}

pub(super) fn describe_cause(error: &Error) -> String {
    with_advice(error.to_string(), advice(error))
}

fn with_advice(text: String, advice: Option<String>) -> String {
    match advice {
        Some(advice) => format!("{text}; {advice}"),
        None => text,
    }
}

fn about_time(error: &OutOfTime) -> String {
    match error {
        OutOfTime::Unanswered(_) => "check that it can be reached, or raise --timeout",
        OutOfTime::Waiting { .. } => "--timeout sets how long to wait",
    }
    .to_owned()
}

fn advice(error: &Error) -> Option<String> {
    Some(match error {
        Error::While { cause, .. } | Error::Unconfirmed { cause, .. } => return advice(cause),
        Error::NotUndone { cause, undoing } => return advice(undoing).or_else(|| advice(cause)),
        Error::OutOfTime(error) => about_time(error),
        Error::NoSuchCluster { .. } => "`kubectl fleet list` shows those that do, and `kubectl fleet status` the guarded ones too".into(),
        Error::NoNamespace(flag) => format!("create it, or to call the cluster \"{flag}\", use --name {flag}"),
        Error::NotGuarded(namespace) => format!("`kubectl fleet install --guard argocd={namespace}` adds one"),
        Error::NoGateway => "install it, or leave out --via-gateway".into(),
        Error::NameOfAnotherCluster => "detach that one first, or choose another --name; for a member that was rebuilt, pass --replace".into(),
        Error::NameOfOcmCluster => "detach that one first, or choose another --name".into(),
        Error::OtherMemberThere => "check the address; for a member that was rebuilt, use `kubectl fleet join --replace`".into(),
        Error::UnprovedAddress => "if you are sure, pass --no-verify".into(),
        Error::NameOfOtherSecret { .. } => "choose another --name".into(),
        Error::IsTheHub => "pass --allow-duplicate to add it again".into(),
        Error::Duplicate(_) => "use `kubectl fleet rename`, or pass --allow-duplicate to have it under both names".into(),
        Error::HalfRenamed { old, new } => format!(
            "first finish it with `kubectl fleet rename {old} {new}`, or undo it with `kubectl fleet rename {new} {old}`; if both names are in use, `detach --force` removes one"
        ),
        Error::Unstorable(_) => "pass --service-account to use it once to make a token that can".into(),
        Error::StoredUnusable | Error::StoredFails(_) | Error::StoredLacksRole | Error::StoredInOtherNamespace(_) => "pass --overwrite to replace it".into(),
        Error::AccountCannotMove(_) => "leave out --service-account-namespace, or detach it and join again".into(),
        Error::WrittenByAnother(_) => "pass --force, and then update the source that it writes from".into(),
        Error::NotMinted => "give it one with `kubectl fleet join KUBECONFIG --name NAME --overwrite --service-account`".into(),
        Error::StoredCredentialRefused(_) => "-p takes a kubeconfig that does".into(),
        Error::OtherMember => "give this member's with --kubeconfig-path".into(),
        Error::UnprovedMember => "give --kubeconfig-path one that may read the namespace kube-system".into(),
        Error::RoleWithoutAccount => "add --service-account, or leave out --cluster-role".into(),
        Error::NamespaceWithoutAccount => "add --service-account, or leave out --service-account-namespace".into(),
        Error::NoAccountNamespace(name) => format!("check --service-account-namespace, or add --create-namespace {name}"),
        Error::AccountRefused(_) => {
            "if the member keeps that namespace to itself, as GKE Autopilot does kube-system, join with --service-account-namespace".into()
        }
        Error::NewTokenRejected(_) => "if it is a proxy, as Rancher's is, use a kubeconfig with the member's own address".into(),
        Error::RoleUnknown => "name it with `kubectl fleet join --cluster-role`".into(),
        Error::Unbound(_) => "`kubectl fleet rotate -p KUBECONFIG` renews the token as it is, and `kubectl fleet join --cluster-role` binds it again".into(),
        Error::StopsVerifying => "use a kubeconfig that has the member's CA, or pass --force".into(),
        Error::CannotMintViaGateway => "leave out --via-gateway, or pass --service-account=false to store the kubeconfig's own credential".into(),
        Error::Expiring(_) => "`kubectl fleet join --service-account` uses it once to make a token that lasts, and --allow-expiring stores it as it is".into(),
        Error::PlainHttp(_) => "give an address with https, or use `kubectl fleet join --allow-http`".into(),
        Error::FailsAtAddress { .. } => "give the right address with --endpoint, or pass --no-verify if only the hub reaches this one".into(),
        Error::FormerMemberAnswers(_) => "check --name and the kubeconfig, or pass --force to give the name to the new member".into(),
        Error::AddressInUse(_) => "keep the address with --endpoint, have Applications go by the cluster's name, or pass --force".into(),
        Error::NoSuchRole(_) => "check --cluster-role".into(),
        Error::BoundToOtherRole { account, role } => format!(
            "to accept that, pass --cluster-role {role}; to change it, delete clusterrolebinding/{account} on the member and join with --overwrite and --cluster-role"
        ),
        Error::AccountRemoved(_) => {
            "unless the cluster was detached, make another with `kubectl fleet join --service-account --overwrite`".into()
        }
        Error::CopyBehind { .. } => "`kubectl fleet doctor` shows whether the publish controller keeps up".into(),
        Error::ImportUnseen(_) => "pass --keep-credential, or leave the detach to someone who may".into(),
        Error::RoleTooWide { .. } => "bind it only in the team's namespaces with --member-namespace, or choose a narrower role".into(),
        Error::SavedFails(_) => "--credentials takes a kubeconfig with which to mint a new token".into(),
        Error::Borrowed => "`kubectl fleet rotate` gives this hub its own".into(),
        Error::StillBorrows(_) => "`kubectl fleet rotate -p KUBECONFIG` gives it its own".into(),
        Error::SharedWithEarlierHub => "end it with `kubectl fleet rotate --leaked`".into(),
        Error::TrialLeft { name, .. } => format!("run `kubectl fleet detach {name} --hub-only`"),
        Error::MemberNamespace { .. } => "--create-namespace= skips this".into(),
        _ => return None,
    })
}
