//! Opening a connection: directly, or through an HTTP, HTTPS or SOCKS5 proxy.

use std::{net::IpAddr, time::Duration};

use fleet_core::{Endpoint, Server, credential::KeyPair};
use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::{
    legacy::connect::{
        Connected, Connection, HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    proxy::matcher::{Intercept, Matcher},
};
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

use super::{error::Error, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Detects a dead peer during a watch that has no traffic.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub trait Stream: hyper::rt::Read + hyper::rt::Write + Send + Unpin {}

impl<T: hyper::rt::Read + hyper::rt::Write + Send + Unpin> Stream for T {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

type Route = BoxCloneSyncService<Uri, Box<dyn Stream>, BoxError>;
pub type Dialer = HttpsConnector<Route>;

pub fn new(server: &Server, key_pair: Option<&KeyPair>) -> Result<Dialer, Error> {
    let mut builder = HttpsConnectorBuilder::new()
        .with_tls_config(tls::config(&server.trust, key_pair)?)
        .https_or_http();
    if let Some(name) = &server.tls_server_name {
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
    }
    Ok(builder
        .enable_http1()
        .wrap_connector(route(server, key_pair)?))
}

fn route(server: &Server, key_pair: Option<&KeyPair>) -> Result<Route, Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));

    let proxy = match &server.proxy {
        Some(url) => Some(
            intercept(
                Matcher::builder().all(url.expose()).build(),
                &server.endpoint,
            )
            .ok_or(Error::Proxy)?,
        ),
        None => from_environment(&server.endpoint, |name| std::env::var(name).ok()),
    };
    let Some(proxy) = proxy else {
        return Ok(match loopback_for_unspecified(&server.endpoint) {
            Some(loopback) => boxed(tcp.map_request(move |_: Uri| loopback.clone())),
            None => boxed(tcp),
        });
    };
    Ok(match proxy.uri().scheme_str() {
        Some("http") => tunnel(&proxy, boxed(tcp)),
        Some("https") => tunnel(
            &proxy,
            boxed(HttpsConnector::from((
                tcp,
                tls::config_for_proxy(&server.trust, key_pair)?,
            ))),
        ),
        Some("socks5" | "socks5h") => {
            let socks = SocksV5::new(proxy.uri().clone(), tcp);
            boxed(match proxy.raw_auth() {
                Some((user, password)) => socks.with_auth(user.to_owned(), password.to_owned()),
                None => socks,
            })
        }
        _ => return Err(Error::Proxy),
    })
}

/// Go takes `0.0.0.0` and `::` for this machine everywhere. Windows itself refuses them.
fn loopback_for_unspecified(endpoint: &Endpoint) -> Option<Uri> {
    let host = match endpoint.ip().filter(IpAddr::is_unspecified)? {
        IpAddr::V4(_) => "127.0.0.1",
        IpAddr::V6(_) => "[::1]",
    };
    format!("tcp://{host}:{}", endpoint.port()).parse().ok()
}

fn tunnel(proxy: &Intercept, to_proxy: Route) -> Route {
    let tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
    boxed(match proxy.basic_auth() {
        Some(header) => tunnel.with_auth(header.clone()),
        None => tunnel,
    })
}

fn boxed<S>(connector: S) -> Route
where
    S: Service<Uri, Response: Stream + 'static, Error: Into<BoxError>, Future: Send + 'static>
        + Clone
        + Send
        + Sync
        + 'static,
{
    Route::new(
        connector
            .map_response(|stream| Box::new(stream) as Box<dyn Stream>)
            .map_err(Into::into),
    )
}

fn intercept(matcher: Matcher, endpoint: &Endpoint) -> Option<Intercept> {
    matcher.intercept(&endpoint.to_string().parse().ok()?)
}

/// Go's reading of the proxy variables: loopback is never proxied, and `NO_PROXY` may have
/// ports and `*.` prefixes.
fn from_environment(
    endpoint: &Endpoint,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<Intercept> {
    let either_case = |name: &str| {
        [name, &name.to_lowercase()]
            .into_iter()
            .find_map(|name| variable(name).filter(|value| !value.is_empty()))
    };
    if endpoint.host().eq_ignore_ascii_case("localhost")
        || endpoint.ip().is_some_and(|ip| ip.is_loopback())
    {
        return None;
    }
    let proxy = either_case(if endpoint.is_https() {
        "HTTPS_PROXY"
    } else {
        "HTTP_PROXY"
    })?;
    let exempt = either_case("NO_PROXY").unwrap_or_default();
    let own_port = format!(":{}", endpoint.port());
    let exempt: Vec<_> = exempt
        .split(',')
        .map(str::trim)
        // In a bare IPv6 address, what follows the last colon is no port.
        .map(|entry| match entry.strip_suffix(&own_port) {
            Some(host) if entry.parse::<IpAddr>().is_err() => host,
            _ => entry,
        })
        .map(|entry| entry.trim_matches(['[', ']']))
        .map(|entry| {
            entry
                .strip_prefix('*')
                .filter(|rest| rest.starts_with('.'))
                .unwrap_or(entry)
        })
        .collect();
    if exempt.contains(&"*") {
        return None;
    }
    intercept(
        Matcher::builder().all(proxy).no(exempt.join(",")).build(),
        endpoint,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_is_read_as_kubectl_reads_it() {
        for (endpoint, no_proxy, is_proxied) in [
            ("https://api.example:6443", "", true),
            (
                "https://api.example:6443",
                "other.example,api.example:443",
                true,
            ),
            ("https://api.example:6443", "a, api.example:6443", false),
            ("https://api.example", "*.example", false),
            ("https://192.0.2.7", "192.0.2.0/24", false),
            ("https://192.0.2.7", "*", false),
            ("https://[fd00::443]", "fd00::443", false),
            ("https://[fd00::1]", "fd00::1:443", true),
            ("https://[fd00::1]", "[fd00::1]:443", false),
            ("https://[fd00::1]", "[fd00::1]:6443", true),
            ("https://[fd00::1]", "fd00::/64", false),
            ("http://api.example", "", false),
            ("https://localhost", "", false),
            ("https://127.0.0.2", "", false),
            ("https://[::1]", "", false),
            ("https://[::ffff:127.0.0.1]", "", false),
            ("https://0.0.0.0", "", true),
        ] {
            let variable = |name: &str| match name {
                "https_proxy" => Some("127.0.0.1:3128".to_owned()),
                "NO_PROXY" => Some(no_proxy.to_owned()),
                _ => None,
            };
            assert_eq!(
                from_environment(&endpoint.parse().unwrap(), variable).is_some(),
                is_proxied,
                "{endpoint} {no_proxy}"
            );
        }
    }
}
