//! Which of the hub's clusters hold minted tokens.

use std::{cell::RefCell, collections::HashMap};

use super::Minted;
use crate::hub::Entry;

/// For each account's UID, its clusters and the Secrets of their tokens.
pub struct Holders(RefCell<HashMap<String, Vec<(String, String)>>>);

impl Holders {
    pub fn among(entries: &[Entry]) -> Self {
        let mut by_account = HashMap::<_, Vec<_>>::new();
        for entry in entries {
            if let Some(minted) = entry.secret().and_then(Minted::of) {
                by_account
                    .entry(minted.account_uid)
                    .or_default()
                    .push((entry.name().to_owned(), minted.secret));
            }
        }
        Self(by_account.into())
    }

    /// A cluster, other than `except`, that uses the account.
    pub fn of_account(&self, account_uid: &str, except: Option<&str>) -> Option<String> {
        self.find(account_uid, |cluster, _| Some(cluster) != except)
    }

    /// A cluster, other than `except`, that holds this very token.
    pub fn of_token(
        &self,
        account_uid: &str,
        secret: &str,
        except: Option<&str>,
    ) -> Option<String> {
        self.find(account_uid, |cluster, held| {
            Some(cluster) != except && held == secret
        })
    }

    /// Notes that `cluster` has another token now, so that the last of a batch to let go of a shared one revokes it.
    pub fn let_go(&self, account_uid: &str, cluster: &str) {
        if let Some(holders) = self.0.borrow_mut().get_mut(account_uid) {
            holders.retain(|(name, _)| name != cluster);
        }
    }

    fn find(&self, account_uid: &str, wanted: impl Fn(&str, &str) -> bool) -> Option<String> {
        let by_account = self.0.borrow();
        let found = by_account
            .get(account_uid)?
            .iter()
            .find(|(cluster, held)| wanted(cluster, held));
        found.map(|(cluster, _)| cluster.clone())
    }
}
