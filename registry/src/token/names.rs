//! Which accounts are this registry's own.

use aws_lc_rs::digest::{SHA256, digest};
use fleet_core::{
    Trust,
    keys::annotation,
    minted::{AccountRef, DEFAULT_NAMESPACE, Minted, NAME_PREFIX},
    secret::SecretView,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::{error::Result, registry::Registry};

/// Ends the name of the account that holds the clusters while `rotate --leaked` replaces their own.
const INTERIM: &str = "-interim";

/// The usual account and the interim one, given either.
pub fn usual_and_interim(either: &AccountRef) -> [AccountRef; 2] {
    let usual = either.name.trim_end_matches(INTERIM);
    [usual.to_owned(), format!("{usual}{INTERIM}")].map(|name| AccountRef {
        namespace: either.namespace.clone(),
        name,
    })
}

/// An account is named after the hub's id or, by a user who may not read that, after its address.
///
/// Its binding has the same name and is cluster-wide. So a namespace other than the default goes
/// into the name too, and accounts in two namespaces never share a binding.
pub struct AccountNames {
    by_id: Option<Vec<u8>>,
    by_address: Vec<u8>,
}

impl AccountNames {
    pub async fn of(registry: &Registry) -> Result<Self> {
        let of_hub = |hub: &[u8]| [hub, b"/", registry.namespace().as_bytes()].concat();
        let server = &registry.server;
        let ca = match &server.trust {
            Trust::Ca(bundle) => bundle.pem(),
            Trust::SystemRoots | Trust::Insecure => &[],
        };
        Ok(Self {
            by_id: registry.id().await?.map(|id| of_hub(id.as_bytes())),
            by_address: of_hub(&[server.endpoint.to_string().as_bytes(), ca].concat()),
        })
    }

    /// Whether this registry made the account. The Secret's own word counts only where the hub's id
    /// cannot be read, since a copy of the Secret on another hub says the same.
    pub fn owns(&self, secret: SecretView<'_>, minted: &Minted) -> bool {
        self.is_own(&minted.account_ref())
            || self.by_id.is_none()
                && secret.annotation(annotation::ACCOUNT) == Some(&minted.account)
    }

    /// Whether the account has a name that this registry gives.
    pub fn is_own(&self, account: &AccountRef) -> bool {
        let mut seeds = self.by_id.iter().chain([&self.by_address]);
        seeds.any(|registry| {
            name(registry, &account.namespace) == account.name.trim_end_matches(INTERIM)
        })
    }

    /// The account in which to mint for a cluster that has `stored` so far. Unless a `namespace` is
    /// asked for, it is in that of the stored token.
    pub fn account_for(
        &self,
        stored: Option<SecretView<'_>>,
        namespace: Option<&str>,
    ) -> AccountRef {
        let current = stored.and_then(Minted::of);
        let namespace = namespace
            .or(current.as_ref().map(|minted| minted.namespace.as_str()))
            .unwrap_or(DEFAULT_NAMESPACE);
        match stored.zip(current.as_ref()) {
            Some((secret, minted))
                if minted.namespace == namespace && self.owns(secret, minted) =>
            {
                minted.account_ref()
            }
            _ => AccountRef {
                namespace: namespace.to_owned(),
                name: self.name_in(namespace),
            },
        }
    }

    /// What this registry calls itself on a token that it has borrowed, in whichever namespace.
    pub fn borrower(&self) -> String {
        self.name_in(DEFAULT_NAMESPACE)
    }

    /// [`Self::borrower`], if the token in `secret` is another hub's.
    pub fn borrower_of(&self, secret: SecretView<'_>) -> Option<String> {
        let minted = Minted::of(secret)?;
        (!self.owns(secret, &minted)).then(|| self.borrower())
    }

    fn name_in(&self, namespace: &str) -> String {
        name(self.by_id.as_ref().unwrap_or(&self.by_address), namespace)
    }

    /// Records on the Secret that this registry made the account, and the token just now. A `role`
    /// that is not known leaves the recorded one.
    pub fn stamp(secret: &mut Secret, account: &str, role: Option<&str>) {
        let role = role.map(|role| (annotation::ROLE.to_owned(), role.to_owned()));
        secret.annotations_mut().extend(role);
        secret.annotations_mut().extend([
            (annotation::ACCOUNT.to_owned(), account.to_owned()),
            (
                annotation::TOKEN_CREATED.to_owned(),
                format!("{:.0}", Timestamp::now()),
            ),
        ]);
    }
}

fn name(registry: &[u8], namespace: &str) -> String {
    let hash = match namespace {
        DEFAULT_NAMESPACE => digest(&SHA256, registry),
        other => digest(&SHA256, &[registry, b"/", other.as_bytes()].concat()),
    };
    format!(
        "{NAME_PREFIX}{}",
        fleet_core::text::hex(&hash.as_ref()[..6])
    )
}
