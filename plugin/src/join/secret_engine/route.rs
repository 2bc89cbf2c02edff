//! The way to a member. The hub's may differ from ours, and from the kubeconfig's.

use fleet_core::{Endpoint, Server, endpoint::ProxyUrl, secret::SecretView};

pub struct RouteFlags {
    pub endpoint: Option<Endpoint>,
    /// `Some(None)` asks for no proxy.
    pub proxy: Option<Option<ProxyUrl>>,
}

pub struct Route {
    /// The server as it is stored.
    pub for_hub: Server,
    /// The server as it is tried: the same, unless that way may be open to the hub alone.
    pub for_us: Server,
    /// The address that the user says the member has.
    pub claimed: Endpoint,
    /// The stored address or proxy was kept, though the kubeconfig does not have it.
    pub keeps_stored: bool,
}

impl Route {
    /// A stored address or proxy changes only by its flag: it may have been set because the hub
    /// cannot use the kubeconfig's, and nothing tried from here would show that.
    pub fn new(flags: &RouteFlags, given: &Server, stored: Option<SecretView<'_>>) -> Self {
        let asked = Server {
            endpoint: flags
                .endpoint
                .clone()
                .unwrap_or_else(|| given.endpoint.clone()),
            proxy: flags.proxy.clone().unwrap_or_else(|| given.proxy.clone()),
            ..given.clone()
        };
        let contents = stored.and_then(|secret| secret.contents().ok());
        let stored = contents
            .as_ref()
            .and_then(|contents| contents.server())
            .unwrap_or(&asked);
        let for_hub = Server {
            endpoint: flags
                .endpoint
                .clone()
                .unwrap_or_else(|| stored.endpoint.clone()),
            proxy: flags
                .proxy
                .clone()
                .unwrap_or_else(|| stored.proxy.clone().or(given.proxy.clone())),
            ..given.clone()
        };
        let keeps_stored = for_hub != asked;
        let for_us = if keeps_stored || flags.endpoint.is_some() {
            given.clone()
        } else {
            for_hub.clone()
        };
        Self {
            for_hub,
            for_us,
            claimed: asked.endpoint,
            keeps_stored,
        }
    }
}
