//! The token-secret rule. Kubernetes fills a Secret of one type with a token of whichever
//! ServiceAccount it names, so permission to write Secrets would be permission to become any account
//! in their namespace.

use super::{Refusal, Rule};
use crate::{keys::TOKEN_SECRET_TYPE, secret::SecretView, text::printable};

const ACCOUNT: &str = "kubernetes.io/service-account.name";

/// A write that has Kubernetes hand out a token of this ServiceAccount.
#[derive(Debug, PartialEq, Eq)]
pub struct TokenGrant<'a> {
    pub account: &'a str,
}

impl<'a> TokenGrant<'a> {
    /// What a create (no `old`) or an update of a Secret amounts to. Its type cannot change.
    pub fn of(type_: &str, old: Option<SecretView<'_>>, new: SecretView<'a>) -> Option<Self> {
        let account = new
            .annotation(ACCOUNT)
            .filter(|_| type_ == TOKEN_SECRET_TYPE)?;
        let is_new = old.is_none_or(|old| old.annotation(ACCOUNT) != Some(account));
        is_new.then_some(Self { account })
    }

    /// For a user who may not request that account's tokens.
    pub fn refusal(&self, user: &str) -> Refusal {
        let message = format!(
            "this Secret would get a token of ServiceAccount \"{:.253}\", whose tokens {user} may not request; leave it to someone who may create serviceaccounts/token",
            printable(self.account)
        );
        Rule::TokenSecret.refuse(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secret::tests::secret;

    #[test]
    fn only_a_new_or_repointed_token_secret_is_a_grant() {
        let [first, second] = ["first", "second"].map(|account| {
            let mut secret = secret("s", &[], &[]);
            secret.metadata.annotations = Some([(ACCOUNT.into(), account.into())].into());
            secret
        });
        let grant = |type_, old: Option<_>| TokenGrant::of(type_, old, (&second).into());
        let expected = Some(TokenGrant { account: "second" });
        assert_eq!(grant(TOKEN_SECRET_TYPE, None), expected);
        assert_eq!(grant(TOKEN_SECRET_TYPE, Some((&first).into())), expected);
        assert_eq!(grant(TOKEN_SECRET_TYPE, Some((&second).into())), None);
        assert_eq!(grant("Opaque", None), None);
    }
}
