//! The tokens that a join mints on a member, and their ServiceAccount.
//!
//! A registry has one account and one binding on each member, and each of its clusters there has a
//! token Secret of its own. That Secret records the revision of the hub's Secret that it is to be
//! stored on. A token that no cluster holds, and whose revision has passed, can never be stored,
//! so anyone may revoke it, once no copy of a cluster holds it either.

mod account;
pub(crate) mod backup;
mod copies;
mod earlier;
mod end;
mod names;
mod record;
mod replacement;
mod restore;
mod revoke;

pub(crate) use self::{
    account::{Account, Grant, accounts_on, has_accounts, object, wait_for_token},
    end::{Ended, end_account},
    names::{AccountNames, usual_and_interim},
    replacement::{Order, Replacement},
    restore::{Claim, claim, return_borrowed},
    revoke::{OtherNames, revoke_departed, revoke_forgotten, until_uncontested},
};
pub use self::{
    earlier::EarlierToken,
    restore::TOKEN_CACHE,
    revoke::{Forgotten, Revoked},
};
pub(crate) use record::ACCOUNT_NAME;
