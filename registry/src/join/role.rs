//! The role of a token that a join mints. A successor gets its predecessor's, and never a guess.

use fleet_core::{keys::annotation, minted::Minted, secret::Contents};
use kube::Client;

use super::{record::Record, register::Registration};
use crate::{
    error::{Error, Result},
    session::Session,
    token::Account,
};

/// For a cluster's first token, unless the user names another or the account is bound already.
pub const DEFAULT_ROLE: &str = "cluster-admin";

impl Registration<'_> {
    /// The role that the new token must have, or `None` if nothing prescribes one. `member` is
    /// the user's own login on the member that is joining.
    pub(super) async fn required_role(
        &self,
        member: &Client,
        record: &Record,
    ) -> Result<Option<String>> {
        if let Some(role) = &self.options.cluster_role {
            return Ok(Some(role.clone()));
        }
        let previous = record.previous();
        let Some((previous, minted)) = previous.zip(previous.and_then(Minted::of)) else {
            return Ok(None);
        };
        if let Some(role) = previous.annotation(annotation::ROLE) {
            return Ok(Some(role.to_owned()));
        }
        // The binding is on the member that made the token, which a replacement leaves behind.
        let issuer = match (record.stored(), previous.contents()?) {
            (Some(_), _) => member.clone(),
            (None, Contents::Direct(former)) => {
                Session::new(&former, &self.registry.options.member_client)?.client
            }
            (None, _) => return Err(Error::RoleUnknown),
        };
        let account = Account::on(&issuer, &minted.account_ref());
        let role = tokio::time::timeout(self.patience(), account.role()).await;
        let role = role.ok().and_then(Result::ok);
        role.map(Some).ok_or(Error::RoleUnknown)
    }
}
