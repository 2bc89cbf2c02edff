//! The way to a member. The hub's may differ from ours, and from the kubeconfig's.

use fleet_core::{Endpoint, Server, Trust, endpoint::ProxyUrl, secret::SecretView};

/// What the user asks to store in place of what the kubeconfig says.
#[derive(Default)]
pub struct RouteOverrides {
    pub endpoint: Option<Endpoint>,
    /// `Some(None)` asks for no proxy.
    pub proxy: Option<Option<ProxyUrl>>,
}

pub struct Route {
    /// The server as it is stored.
    pub for_hub: Server,
    /// What is stored instead if the member's certificate at that address needs the other CA: the
    /// kubeconfig's in place of the stored one, or the reverse.
    pub with_other_trust: Option<Server>,
    /// The server as it is tried: the same, unless that way may be open to the hub alone.
    pub for_us: Server,
    /// The address that the user says the member has.
    pub claimed: Endpoint,
    /// The stored address or proxy was kept, though the kubeconfig does not have it.
    pub keeps_stored: bool,
}

impl Route {
    /// A stored address or proxy changes only by an override: it may have been set because the hub
    /// cannot use the kubeconfig's, and nothing tried from here would show that. An address that is
    /// kept keeps its trust too, and only an override can give up verifying the member.
    pub fn new(overrides: &RouteOverrides, given: &Server, stored: Option<SecretView<'_>>) -> Self {
        let asked = Server {
            endpoint: overrides
                .endpoint
                .clone()
                .unwrap_or_else(|| given.endpoint.clone()),
            proxy: overrides
                .proxy
                .clone()
                .unwrap_or_else(|| given.proxy.clone()),
            ..given.clone()
        };
        let contents = stored.and_then(|secret| secret.contents().ok());
        let stored = contents
            .as_ref()
            .and_then(|contents| contents.server())
            .unwrap_or(&asked);
        let with_given_trust = Server {
            endpoint: overrides
                .endpoint
                .clone()
                .unwrap_or_else(|| stored.endpoint.clone()),
            proxy: overrides
                .proxy
                .clone()
                .unwrap_or_else(|| stored.proxy.clone().or(given.proxy.clone())),
            ..given.clone()
        };
        let with_stored_trust = Server {
            trust: stored.trust.clone(),
            tls_server_name: stored.tls_server_name.clone(),
            ..with_given_trust.clone()
        };
        let keeps_stored = with_given_trust != asked;
        let weakens = given.trust == Trust::Insecure && stored.trust != Trust::Insecure;
        let (for_hub, other) = if weakens {
            let asked_for = overrides.endpoint.as_ref().map(|_| with_given_trust);
            (with_stored_trust, asked_for)
        } else if with_given_trust.endpoint != asked.endpoint {
            (with_stored_trust, Some(with_given_trust))
        } else {
            (with_given_trust, Some(with_stored_trust))
        };
        let for_us = if for_hub != asked || overrides.endpoint.is_some() {
            given.clone()
        } else {
            for_hub.clone()
        };
        Self {
            with_other_trust: other.filter(|other| *other != for_hub),
            for_hub,
            for_us,
            claimed: asked.endpoint,
            keeps_stored,
        }
    }
}

#[cfg(test)]
mod tests {
    use fleet_core::{Connection, Credential, credential::Token, secret};
    use k8s_openapi::api::core::v1::Secret;

    use super::*;

    fn server(host: &str) -> Server {
        Server::new(host.parse().unwrap(), Trust::SystemRoots)
    }

    fn stored(server: Server) -> Secret {
        let mut stored = Secret::default();
        let credential = Credential::Token(Token::new("t").unwrap());
        secret::store(&mut stored, &Connection { server, credential });
        stored
    }

    #[test]
    fn a_kept_address_keeps_its_trust_and_no_kubeconfig_turns_verification_off() {
        let insecure = |host| Server {
            trust: Trust::Insecure,
            ..server(host)
        };
        let route = |given, was| {
            let route = Route::new(
                &RouteOverrides::default(),
                &given,
                Some((&stored(was)).into()),
            );
            (route.for_hub, route.with_other_trust)
        };
        assert_eq!(
            route(server("b"), insecure("a")),
            (insecure("a"), Some(server("a")))
        );
        assert_eq!(route(server("a"), insecure("a")).0, server("a"));
        assert_eq!(route(insecure("a"), server("a")), (server("a"), None));
    }

    #[test]
    fn a_stored_address_changes_only_by_an_override() {
        let (stored, given) = (stored(server("inside")), server("outside"));

        let kept = Route::new(&RouteOverrides::default(), &given, Some((&stored).into()));
        assert!(kept.keeps_stored && kept.for_hub == server("inside") && kept.for_us == given);

        let overrides = RouteOverrides {
            endpoint: "new".parse().ok(),
            proxy: None,
        };
        let moved = Route::new(&overrides, &given, Some((&stored).into()));
        assert!(!moved.keeps_stored && moved.for_hub == server("new") && moved.for_us == given);
    }
}
