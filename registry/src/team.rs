//! Making and removing [team accounts](fleet_tools::copies::team) on a member.
//!
//! An account is named after its cluster's first UID and its entry, so it outlasts a rename and no
//! two copies share one. It is made with the hub's credential, beside the hub's own account.

use std::{collections::BTreeSet, fmt::Debug};

use aws_lc_rs::digest::{SHA256, digest};
use fleet_client::{found, has_code};
use fleet_core::{
    credential::Token,
    keys::{MANAGER, label::MANAGED_BY},
    labels::Labels,
    minted::{DEFAULT_NAMESPACE, Minted, NAME_PREFIX},
    text::hex,
};
use fleet_tools::{
    Cluster, Tool,
    copies::team::{TeamToken, way_to_the_hubs_token},
    integrations::Publish,
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    core::v1::{Namespace, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    deadline::Wait,
    dry_run::DryRun,
    error::{Context, Error, Result},
    join::DEFAULT_ROLE,
    registry::Registry,
    session::Session,
    token::{AccountNames, object},
};

/// The labels of an account and of its bindings: its name, its registry's, and its cluster's first UID.
const ACCOUNT: &str = "kubectl-fleet.dev/team-account";
const REGISTRY: &str = "kubectl-fleet.dev/registry-account";
const CLUSTER: &str = "kubectl-fleet.dev/first-uid";
const LIFE: SignedDuration = SignedDuration::from_hours(24);
/// However little time a member grants, it is not asked more often than this.
const SHORTEST_WAIT: SignedDuration = SignedDuration::from_secs(1);

fn short_hash(text: &str) -> String {
    hex(&digest(&SHA256, text.as_bytes()).as_ref()[..6])
}

fn account_name(cluster: &Cluster, kind: Tool, namespace: &str) -> String {
    let uid = cluster.first_uid().unwrap_or_default();
    format!(
        "{NAME_PREFIX}team-{}",
        short_hash(&format!("{uid}/{kind}/{namespace}"))
    )
}

/// Puts the entry's account and its bindings right, and gives a new token of it that works.
pub async fn request_token(
    registry: &Registry,
    cluster: &Cluster,
    entry: &Publish,
    role: &str,
) -> Result<TeamToken> {
    let deadline = registry.deadline();
    let session = Session::stored(registry, cluster)?;
    let name = account_name(cluster, entry.kind, &entry.namespace);
    let minted = cluster.secret().and_then(Minted::of);
    let namespace = minted.map_or(DEFAULT_NAMESPACE.to_owned(), |it| it.namespace);
    let accounts = Api::<ServiceAccount>::namespaced(session.client.clone(), &namespace);
    let request = async {
        if let Err(refusal) = require_narrow(&session.client, cluster, entry, role).await {
            // The account may be bound to this role as it was before it grew, or to the entry's earlier one.
            if matches!(refusal, Error::RoleTooWide { .. } | Error::NoSuchRole(_)) {
                remove_where(&session.client, &format!("{ACCOUNT}={name}"), |_| true).await?;
            }
            return Err(refusal);
        }
        let metadata = json!({
            "name": name,
            "labels": {
                MANAGED_BY: MANAGER,
                ACCOUNT: name,
                REGISTRY: AccountNames::of(registry).await?.borrower(),
                CLUSTER: cluster.first_uid(),
            },
            "annotations": {"kubectl-fleet.dev/entry": format!("{}={}", entry.kind, entry.namespace)},
        });
        let account = json!({"metadata": metadata, "automountServiceAccountToken": false});
        ensure(&accounts, account)
            .await
            .context("cannot create its ServiceAccount")?;
        bind(
            &session.client,
            metadata,
            &namespace,
            role,
            entry.member_namespaces.as_ref(),
        )
        .await?;
        let request =
            object(json!({"spec": {"audiences": [], "expirationSeconds": LIFE.as_secs()}}))?;
        let answer = accounts
            .create_token_request(&name, &DryRun::Off.post(), &request)
            .await;
        Ok(answer
            .context("cannot request a token")?
            .status
            .map(|it| it.token)
            .unwrap_or_default())
    };
    let token =
        Token::new(deadline.run(request).await?).map_err(fleet_core::secret::Defect::from)?;
    let renew_at = Timestamp::now().saturating_add((granted_life(&token) / 2).max(SHORTEST_WAIT));
    let proved = session.with_credential(fleet_core::Credential::Token(token.clone()))?;
    let signs_in = || async {
        Ok::<_, Error>(
            match fleet_client::probe::authenticate(&proved.client).await {
                Ok(()) => Wait::Done(()),
                Err(failure) => Wait::Because(format!("its new token fails: {}", failure.detail)),
            },
        )
    };
    deadline.wait_for(signs_in).await?;
    Ok(TeamToken::new(
        token,
        renew_at.unwrap_or(Timestamp::MIN),
        cluster,
        entry,
    ))
}

/// A member may grant less than it was asked for. Both times are its own, so the clocks need not agree.
fn granted_life(token: &Token) -> SignedDuration {
    let claims = token.claims::<Value>().unwrap_or_default();
    let times = claims["exp"].as_i64().zip(claims["iat"].as_i64());
    let granted = times.map(|(end, start)| SignedDuration::from_secs(end.saturating_sub(start)));
    granted.map_or(LIFE, |it| it.min(LIFE))
}

/// Fails if the member lacks the role or one of its namespaces, or if that role would be no limit at all.
pub async fn check_role(
    registry: &Registry,
    cluster: &Cluster,
    entry: &Publish,
    role: &str,
) -> Result<()> {
    let member = Session::stored(registry, cluster)?.client;
    require_narrow(&member, cluster, entry, role).await?;
    for name in entry.member_namespaces.iter().flatten() {
        let namespace = found(
            Api::<Namespace>::all(member.clone())
                .get_metadata(name)
                .await,
        )?;
        namespace.ok_or_else(|| Error::NoMemberNamespace(name.clone()))?;
    }
    Ok(())
}

async fn require_narrow(
    member: &Client,
    cluster: &Cluster,
    entry: &Publish,
    role: &str,
) -> Result<()> {
    if role == DEFAULT_ROLE {
        return Ok(());
    }
    let stored = found(Api::<ClusterRole>::all(member.clone()).get(role).await);
    let stored = stored
        .context("cannot read the role")?
        .ok_or_else(|| Error::NoSuchRole(role.to_owned()))?;
    let contents = cluster.secret().and_then(|it| it.contents().ok());
    let account = contents.and_then(|it| it.credential()?.account());
    let home = account
        .as_ref()
        .map_or(DEFAULT_NAMESPACE, |it| &it.namespace);
    let rules = stored.rules.unwrap_or_default();
    match way_to_the_hubs_token(&rules, entry.member_namespaces.as_ref(), home) {
        Some(permission) => Err(Error::RoleTooWide {
            role: role.to_owned(),
            permission,
        }),
        None => Ok(()),
    }
}

/// Makes the wanted bindings and then removes all others, so that a change of role leaves no gap.
/// `metadata` is that of the account, which is in `home`.
async fn bind(
    member: &Client,
    mut metadata: Value,
    home: &str,
    role: &str,
    namespaces: Option<&BTreeSet<String>>,
) -> Result<()> {
    let account = metadata["name"].as_str().unwrap_or_default().to_owned();
    // A binding's role cannot be changed, so each role has a name of its own.
    let name = format!("{account}-{}", short_hash(&format!("{home}/{role}")));
    metadata["name"] = json!(name);
    let binding = json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": home, "name": account}],
    });
    let make = async {
        let Some(namespaces) = namespaces else {
            let made = ensure(
                &Api::<ClusterRoleBinding>::all(member.clone()),
                binding.clone(),
            )
            .await;
            return made.context("cannot bind its role");
        };
        for namespace in namespaces {
            match ensure(
                &Api::<RoleBinding>::namespaced(member.clone(), namespace),
                binding.clone(),
            )
            .await
            {
                Err(error) if has_code(&error, 404) => {
                    return Err(Error::NoMemberNamespace(namespace.clone()));
                }
                made => made.context(format!("cannot bind its role in {namespace}"))?,
            }
        }
        Ok(())
    };
    // What the entry no longer gives is taken away, even if what it gives now cannot be had.
    let made = make.await;
    let is_spare = |object: &ObjectMeta| {
        let is_in_place = match (&object.namespace, namespaces) {
            (Some(namespace), Some(wanted)) => wanted.contains(namespace),
            (place, wanted) => place.is_none() && wanted.is_none(),
        };
        !is_in_place || object.name.as_ref() != Some(&name)
    };
    remove_bindings(member, &format!("{ACCOUNT}={account}"), &is_spare).await?;
    made
}

/// Creates the object, or puts right what someone has changed in it.
async fn ensure<K: Clone + Debug + DeserializeOwned + Serialize>(
    api: &Api<K>,
    manifest: Value,
) -> kube::Result<()> {
    match api
        .create(&DryRun::Off.post(), &object(manifest.clone())?)
        .await
    {
        Err(error) if has_code(&error, 409) => {
            let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
            api.patch(name, &DryRun::Off.patch(), &Patch::Merge(&manifest))
                .await
                .map(drop)
        }
        created => created.map(drop),
    }
}

/// Removes the account that `cluster` has for one entry.
pub async fn remove(
    registry: &Registry,
    cluster: &Cluster,
    kind: Tool,
    namespace: &str,
) -> Result<()> {
    let member = Session::stored(registry, cluster)?.client;
    let selector = format!("{ACCOUNT}={}", account_name(cluster, kind, namespace));
    registry
        .deadline()
        .run(remove_where(&member, &selector, |_| true))
        .await
}

/// Removes the accounts of every entry, for a cluster that has left the fleet.
pub async fn remove_all(registry: &Registry, cluster: &Cluster) -> Result<()> {
    let member = Session::stored(registry, cluster)?.client;
    let uid = cluster.first_uid();
    let is_its = |owner: Owner<'_>| Some(owner.cluster) == uid;
    registry
        .deadline()
        .run(remove_where(&member, ACCOUNT, is_its))
        .await
}

/// Whose an account is.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    /// As [`AccountNames::borrower`] gives it.
    pub registry: &'a str,
    /// The cluster's first UID.
    pub cluster: &'a str,
}

/// Removes the team accounts on a member for which `goes` holds. A user who may not list accounts
/// cannot have made any.
pub(crate) async fn remove_if(
    member: &Client,
    goes: impl Fn(Owner<'_>) -> bool + Sync,
) -> Result<()> {
    let (accounts, one) = (
        Api::<ServiceAccount>::all(member.clone()),
        ListParams::default().labels(ACCOUNT).limit(1),
    );
    match crate::api::optional(accounts.list_metadata(&one).await)? {
        Some(first) if !first.items.is_empty() => remove_where(member, ACCOUNT, goes).await,
        _ => Ok(()),
    }
}

/// The accounts go last, so that a run that is cut off is found unfinished.
async fn remove_where(
    member: &Client,
    selector: &str,
    goes: impl Fn(Owner<'_>) -> bool + Sync,
) -> Result<()> {
    let goes = |object: &ObjectMeta| {
        const NONE: &Labels = &Labels::new();
        let labels = object.labels.as_ref().unwrap_or(NONE);
        let [registry, cluster] =
            [REGISTRY, CLUSTER].map(|key| labels.get(key).map_or("", String::as_str));
        goes(Owner { registry, cluster })
    };
    remove_bindings(member, selector, &goes).await?;
    let within = |namespace: &str| Api::<ServiceAccount>::namespaced(member.clone(), namespace);
    delete(member, within, selector, &goes).await
}

type Filter<'a> = &'a (dyn Fn(&ObjectMeta) -> bool + Sync);

async fn remove_bindings(member: &Client, selector: &str, goes: Filter<'_>) -> Result<()> {
    let within = |namespace: &str| Api::<RoleBinding>::namespaced(member.clone(), namespace);
    delete(member, within, selector, goes).await?;
    delete(
        member,
        |_| Api::<ClusterRoleBinding>::all(member.clone()),
        selector,
        goes,
    )
    .await
}

async fn delete<K>(
    member: &Client,
    within: impl Fn(&str) -> Api<K>,
    selector: &str,
    goes: Filter<'_>,
) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let doing = || format!("cannot remove the {} of a team's account", K::plural(&()));
    let listed = Api::<K>::all(member.clone())
        .list_metadata(&ListParams::default().labels(selector))
        .await;
    for object in listed
        .context(doing())?
        .into_iter()
        .filter(|it| goes(&it.metadata))
    {
        let api = within(&object.namespace().unwrap_or_default());
        found(
            api.delete(&object.name_any(), &DeleteParams::default())
                .await,
        )
        .context(doing())?;
    }
    Ok(())
}
