//! One ServiceAccount on one member, with its binding and its token Secrets.
//!
//! An account may be removing itself, and would lose its permissions with either delete. So it is first
//! made a dependent of its binding, which *retires* it for good, and then the binding is deleted.
//! The garbage collector does the rest, or whoever next needs an account of that name.

use fleet_client::{found, has_code, unchanged};
use fleet_core::{
    Credential,
    credential::Token,
    keys::{self, annotation},
    minted::AccountRef,
};
use k8s_openapi::{
    api::{
        authentication::v1::TokenRequest,
        core::v1::{Secret, ServiceAccount},
        rbac::v1::{ClusterRole, ClusterRoleBinding},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, Preconditions},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::record::{self, TokenRecord};
use crate::{
    api::{if_unchanged, is_refusal, optional},
    deadline::{Deadline, Wait},
    dry_run::DryRun,
    error::{Context, Error, Result},
    session::Session,
};

const FOR_REAL: DryRun = DryRun::Off;
/// The shortest life that the API server gives a requested token.
const BRIEF_TOKEN_SECONDS: i64 = 600;

/// The role that an account is to have.
#[derive(Clone, Copy)]
pub struct Grant<'a> {
    pub cluster_role: &'a str,
    /// An existing binding to another role is an error only if this one was named or is inherited.
    pub is_explicit: bool,
    /// Whether the user named it in this very command.
    pub is_asked_for: bool,
}

/// The ServiceAccount as [`Account::ensure`] found or made it.
pub struct Ensured {
    pub metadata: ObjectMeta,
    pub is_new: bool,
}

pub struct Account {
    pub name: String,
    namespace: String,
    accounts: Api<ServiceAccount>,
    bindings: Api<ClusterRoleBinding>,
    roles: Api<ClusterRole>,
    pub tokens: Api<Secret>,
}

impl Account {
    pub fn on(member: &Client, AccountRef { namespace, name }: &AccountRef) -> Self {
        Self {
            name: name.clone(),
            namespace: namespace.clone(),
            accounts: Api::namespaced(member.clone(), namespace),
            bindings: Api::all(member.clone()),
            roles: Api::all(member.clone()),
            tokens: Api::namespaced(member.clone(), namespace),
        }
    }

    fn labels(&self) -> Value {
        json!({keys::label::MANAGED_BY: keys::MANAGER, record::ACCOUNT: self.name})
    }

    pub async fn metadata(&self) -> kube::Result<ObjectMeta> {
        Ok(self.accounts.get_metadata(&self.name).await?.metadata)
    }

    /// Makes the ServiceAccount unless it is there. A retired one is replaced, and its tokens die.
    pub async fn ensure(&self) -> Result<Ensured> {
        let existing = |metadata| Ensured {
            metadata,
            is_new: false,
        };
        if let Some(account) = optional(self.metadata().await)? {
            let Some(binding) = self.retired_with(&account) else {
                return Ok(existing(account));
            };
            self.delete_binding(&binding.uid).await?;
            if_unchanged(self.accounts.delete(&self.name, &only(&account)).await)
                .context("cannot replace the ServiceAccount that a detach left")?;
        }
        match self
            .accounts
            .create(&FOR_REAL.post(), &self.manifest()?)
            .await
        {
            Err(error) if has_code(&error, 409) => {
                let rivals =
                    found(self.metadata().await).context("cannot reuse the ServiceAccount")?;
                let usable = rivals.filter(|account| self.retired_with(account).is_none());
                usable.map(existing).ok_or_else(|| self.removed())
            }
            created => Ok(Ensured {
                metadata: created
                    .map_err(|error| self.not_created(error))
                    .context("cannot create the ServiceAccount")?
                    .metadata,
                is_new: true,
            }),
        }
    }

    /// Asks the member, as a dry run, whether it would have the ServiceAccount and its binding.
    pub async fn rehearse(&self, grant: Grant<'_>) -> Result<()> {
        match self
            .accounts
            .create(&DryRun::Server.post(), &self.manifest()?)
            .await
        {
            Err(error) if !has_code(&error, 409) => {
                Err(self.not_created(error)).context("cannot create the ServiceAccount")
            }
            _ => self.bind(grant, DryRun::Server).await.map(drop),
        }
    }

    fn manifest(&self) -> kube::Result<ServiceAccount> {
        let metadata = json!({"name": self.name, "labels": self.labels()});
        object(json!({"metadata": metadata, "automountServiceAccountToken": false}))
    }

    /// Makes the binding unless it is there. Gives its role, if the user may read that.
    pub async fn bind(&self, grant: Grant<'_>, dry_run: DryRun) -> Result<Option<String>> {
        let binding = object(json!({
            "metadata": {"name": self.name, "labels": self.labels()},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": grant.cluster_role},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.namespace, "name": self.name}],
        }))?;
        if let Some(existing) = optional(self.bindings.get(&self.name).await)? {
            return self.accept(existing.role_ref.name, grant).map(Some);
        }
        if !grant.is_asked_for && self.was_unbound().await? {
            return Err(Error::Unbound(self.name.clone()));
        }
        match self.bindings.create(&dry_run.post(), &binding).await {
            Err(error) if has_code(&error, 409) => match self.role().await {
                Err(_) if !grant.is_explicit => Ok(None),
                role => self.accept(role?, grant).map(Some),
            },
            created => created
                .map(|binding| Some(binding.role_ref.name))
                .context("cannot create the ClusterRoleBinding"),
        }
    }

    /// Whether the account has tokens and no binding. A binding is made before any token, so the
    /// member's administrator has removed it, and making it again would widen all those tokens.
    async fn was_unbound(&self) -> Result<bool> {
        let tokens = optional(self.list_tokens().await)?.unwrap_or_default();
        if tokens.is_empty() {
            return Ok(false);
        }
        let uid = optional(self.metadata().await)?.and_then(|account| account.uid);
        let is_own = |token: &TokenRecord| token.annotation(record::ACCOUNT_UID) == uid.as_deref();
        let binding = self.bindings.get_metadata(&self.name).await;
        Ok(tokens.iter().any(is_own) && binding.is_err_and(|error| has_code(&error, 404)))
    }

    /// The ClusterRole that the account is bound to.
    pub async fn role(&self) -> Result<String> {
        let binding = found(self.bindings.get(&self.name).await)
            .context("cannot read the account's ClusterRoleBinding")?;
        Ok(binding.ok_or_else(|| self.removed())?.role_ref.name)
    }

    /// Fails unless the account is bound to `cluster_role`.
    pub async fn require_role(&self, cluster_role: &str) -> Result<()> {
        let grant = Grant {
            cluster_role,
            is_explicit: true,
            is_asked_for: false,
        };
        self.accept(self.role().await?, grant).map(drop)
    }

    /// A binding's role cannot be changed, and a wider one must not pass for the one asked for.
    fn accept(&self, role: String, grant: Grant<'_>) -> Result<String> {
        if grant.is_explicit && role != grant.cluster_role {
            let account = self.name.clone();
            return Err(Error::BoundToOtherRole { account, role });
        }
        Ok(role)
    }

    /// RBAC binds a misspelt role without complaint, and the token then proves healthy with no permissions.
    pub async fn require_role_exists(&self, role: &str) -> Result<()> {
        let missing = || Err(Error::NoSuchRole(role.to_owned()));
        if !fleet_core::name::is_role_name(role) {
            return missing();
        }
        match self.roles.get_metadata(role).await {
            Err(error) if has_code(&error, 404) => missing(),
            other => Ok(optional(other).map(drop)?),
        }
    }

    /// Asks the member's controller manager for a token, and gives its Secret's metadata.
    pub async fn request_token(
        &self,
        account_uid: &str,
        mut annotations: Value,
    ) -> Result<TokenRecord> {
        annotations[record::ACCOUNT_NAME] = json!(self.name);
        annotations[record::ACCOUNT_UID] = json!(account_uid);
        let request = object(json!({
            "metadata": {"generateName": format!("{}-", self.name), "labels": self.labels(), "annotations": annotations},
            "type": keys::TOKEN_SECRET_TYPE,
        }))?;
        let made = self.tokens.create(&FOR_REAL.post(), &request).await;
        Ok(TokenRecord(
            made.map_err(|error| self.not_created(error))
                .context("cannot create a token on the member")?
                .metadata,
        ))
    }

    /// A token without a Secret, which lives for minutes and only as long as the account.
    pub async fn brief_token(&self) -> kube::Result<Option<Credential>> {
        let request: TokenRequest =
            object(json!({"spec": {"audiences": [], "expirationSeconds": BRIEF_TOKEN_SECONDS}}))?;
        let params = FOR_REAL.post();
        let answer = optional(
            self.accounts
                .create_token_request(&self.name, &params, &request)
                .await,
        )?;
        Ok(answer.and_then(|answer| Token::new(answer.status?.token).ok().map(Credential::Token)))
    }

    pub async fn list_tokens(&self) -> kube::Result<Vec<TokenRecord>> {
        let own = ListParams::default().labels(&format!("{}={}", record::ACCOUNT, self.name));
        let tokens = self.tokens.list_metadata(&own).await?;
        Ok(tokens
            .into_iter()
            .map(|token| TokenRecord(token.metadata))
            .collect())
    }

    /// Merges `metadata` into that of a token's Secret.
    pub async fn patch_token(&self, secret: &str, metadata: Value) -> kube::Result<()> {
        let patch = Patch::Merge(json!({"metadata": metadata}));
        self.tokens
            .patch_metadata(secret, &FOR_REAL.patch(), &patch)
            .await
            .map(drop)
    }

    /// Revokes a token, unless somebody has laid claim to it since it was listed.
    pub async fn revoke(&self, token: &TokenRecord) -> Result<()> {
        match self.tokens.delete(token.name(), &unchanged(&token.0)).await {
            Err(error) if has_code(&error, 409) => Err(Error::Conflict),
            other => Ok(found(other).map(drop)?),
        }
    }

    /// Call once a token is on record: whoever is about to retire the account has then either seen
    /// the token, or fails.
    pub async fn keep(&self, account_uid: &str, token: &str) -> Result<()> {
        let metadata = json!({"uid": account_uid, "annotations": {annotation::FENCE: token}});
        let account = match self.patch(metadata).await {
            // A user who may not patch can at least look.
            Err(error) if has_code(&error, 403) => found(self.metadata().await)?,
            patched => patched?,
        };
        let is_usable = |account: ObjectMeta| {
            account.uid.as_deref() == Some(account_uid) && self.retired_with(&account).is_none()
        };
        account
            .is_some_and(is_usable)
            .then_some(())
            .ok_or_else(|| self.removed())
    }

    /// Removes the account and its binding. Fails if the account has changed since it was `seen`,
    /// which must be before its tokens were listed.
    pub async fn remove(&self, seen: &ObjectMeta) -> Result<()> {
        let delete_account = async {
            let deleted = self.accounts.delete(&self.name, &unchanged(seen)).await;
            if_unchanged(deleted)?.map(drop).ok_or(Error::Conflict)
        };
        let Some(binding) = found(self.bindings.get_metadata(&self.name).await)? else {
            return delete_account.await;
        };
        let uid = binding.metadata.uid.unwrap_or_default();
        let owner = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "name": self.name, "uid": uid});
        let retire = json!({"resourceVersion": seen.resource_version, "ownerReferences": [owner]});
        match self.patch(retire).await {
            // A user who may not patch deletes it outright.
            Err(error) if has_code(&error, 403) => delete_account.await?,
            retired => drop(retired?.ok_or(Error::Conflict)?),
        }
        self.delete_binding(&uid).await?;
        // Only an administrator still may, and need not wait for the garbage collector.
        let _ = self.accounts.delete(&self.name, &only(seen)).await;
        Ok(())
    }

    /// Deletes that very account, and so ends every token that it has ever had.
    pub async fn delete(&self, seen: &ObjectMeta) -> Result<()> {
        Ok(if_unchanged(self.accounts.delete(&self.name, &only(seen)).await).map(drop)?)
    }

    pub fn removed(&self) -> Error {
        Error::AccountRemoved(self.name.clone())
    }

    /// Tells the failures that another namespace could cure.
    fn not_created(&self, error: kube::Error) -> Error {
        if has_code(&error, 404) {
            Error::NoAccountNamespace(self.namespace.clone())
        } else if is_refusal(&error) && [400, 403, 422].iter().any(|&code| has_code(&error, code)) {
            Error::AccountRefused(Box::new(error.into()))
        } else {
            error.into()
        }
    }

    fn retired_with<'a>(&self, account: &'a ObjectMeta) -> Option<&'a OwnerReference> {
        let mut owners = account.owner_references.iter().flatten();
        owners.find(|owner| owner.kind == "ClusterRoleBinding" && owner.name == self.name)
    }

    /// `None` if the UID or version in `metadata` is not the account's.
    async fn patch(&self, metadata: Value) -> kube::Result<Option<ObjectMeta>> {
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let patched = self
            .accounts
            .patch_metadata(&self.name, &FOR_REAL.patch(), &patch)
            .await;
        match patched {
            // The UID is immutable, so another one is "invalid".
            Err(error) if has_code(&error, 422) => Ok(None),
            other => Ok(if_unchanged(other)?.map(|account| account.metadata)),
        }
    }

    async fn delete_binding(&self, uid: &str) -> Result<()> {
        let binding = ObjectMeta {
            uid: Some(uid.to_owned()),
            ..ObjectMeta::default()
        };
        if_unchanged(self.bindings.delete(&self.name, &only(&binding)).await)
            .context("cannot delete the ClusterRoleBinding")?;
        Ok(())
    }
}

/// Waits until the member has filled in the token Secret of that name, and gives its token once that signs in.
pub async fn wait_for_token(
    session: &Session,
    tokens: &Api<Secret>,
    name: &str,
    deadline: Deadline,
) -> Result<Credential> {
    let look = || async {
        let secret = tokens.get(name).await?;
        let proved = session.with_token_in(&secret).await?;
        Ok(match proved {
            Wait::Done((_, credential)) => Wait::Done(credential),
            Wait::Because(why) => Wait::Because(why),
        })
    };
    deadline.wait_for(look).await.map_err(Error::of_new_token)
}

/// Every account that some hub has made on this member, as far as the user may see.
pub async fn accounts_on(member: &Client) -> kube::Result<Vec<(AccountRef, ObjectMeta)>> {
    let (accounts, ours) = (
        Api::<ServiceAccount>::all(member.clone()),
        ListParams::default().labels(record::ACCOUNT),
    );
    let listed = optional(accounts.list_metadata(&ours).await)?;
    let located = listed.into_iter().flatten().filter_map(|account| {
        let (namespace, name) = (account.namespace()?, account.name_any());
        Some((AccountRef { namespace, name }, account.metadata))
    });
    Ok(located.collect())
}

/// Whether some hub has made an account on this cluster, as far as the user may see.
pub async fn has_accounts(cluster: &Client) -> kube::Result<bool> {
    let one = ListParams::default().labels(record::ACCOUNT).limit(1);
    let bindings = Api::<ClusterRoleBinding>::all(cluster.clone());
    let first = optional(bindings.list_metadata(&one).await)?;
    Ok(first.is_some_and(|list| !list.items.is_empty()))
}

pub fn object<T: DeserializeOwned>(manifest: Value) -> kube::Result<T> {
    serde_json::from_value(manifest).map_err(kube::Error::SerdeError)
}

/// Deletes that object, and no later one of its name.
fn only(object: &ObjectMeta) -> DeleteParams {
    DeleteParams::background().preconditions(Preconditions {
        uid: object.uid.clone(),
        resource_version: None,
    })
}
