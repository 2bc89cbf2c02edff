//! The address of an API server, and of a proxy on the way to it.
//!
//! Errors never quote the input: a URL can hold a password.

use std::{
    fmt,
    hash::{Hash, Hasher},
    net::IpAddr,
    str::FromStr,
};

use secrecy::{ExposeSecret, SecretString};

/// `scheme://host:port[/path]`, with the scheme and port filled in and no trailing slash.
#[derive(Clone, Debug)]
pub struct Endpoint {
    https: bool,
    host: String,
    port: u16,
    path: String,
    /// Whether the port was written out. That makes no other endpoint.
    has_port: bool,
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Endpoint {}

impl Hash for Endpoint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.parts().hash(state);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadEndpoint {
    #[error("the address is empty; write it as https://HOST:PORT")]
    Empty,
    #[error("the address is not a URL; write it as https://HOST:PORT")]
    Malformed,
    #[error("the address is neither https nor http; write it as https://HOST:PORT")]
    Scheme,
    #[error("the address has a user, a query or a fragment; write it as https://HOST:PORT[/PATH]")]
    Extras,
}

impl Endpoint {
    fn parts(&self) -> (bool, &str, u16, &str) {
        (self.https, &self.host, self.port, &self.path)
    }

    fn scheme(&self) -> &'static str {
        if self.https { "https" } else { "http" }
    }

    /// Without the port if its author left that out, for a tool that compares addresses as text.
    pub fn as_written(&self) -> String {
        if self.has_port {
            self.to_string()
        } else {
            format!("{}://{}{}", self.scheme(), self.host, self.path)
        }
    }

    pub fn is_https(&self) -> bool {
        self.https
    }

    /// The host, without an IPv6 address's brackets.
    pub fn host(&self) -> &str {
        self.host.trim_start_matches('[').trim_end_matches(']')
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The path prefix: empty, or beginning with a slash.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Whether the address means whichever machine dials it. `0.0.0.0`, as k3d writes it, does.
    pub fn is_loopback(&self) -> bool {
        let last_label = self.host.trim_end_matches('.').rsplit('.').next();
        last_label.is_some_and(|label| label.eq_ignore_ascii_case("localhost"))
            || self
                .ip()
                .is_some_and(|ip| ip.is_loopback() || ip.is_unspecified())
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.host().parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }

    /// The same server under another path prefix.
    pub fn with_path(&self, path: &str) -> Result<Self, BadEndpoint> {
        format!(
            "{}{path}",
            Self {
                path: String::new(),
                ..self.clone()
            }
        )
        .parse()
    }
}

impl FromStr for Endpoint {
    type Err = BadEndpoint;

    fn from_str(input: &str) -> Result<Self, BadEndpoint> {
        let input = input.trim();
        if input.is_empty() {
            return Err(BadEndpoint::Empty);
        }
        let (https, rest) = match input.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (Some(true), rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (Some(false), rest),
            Some(_) => return Err(BadEndpoint::Scheme),
            None => (None, input),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if authority.contains('@') || rest.contains(['?', '#']) {
            return Err(BadEndpoint::Extras);
        }
        let (host, port) = split_port(authority)?;
        let legal_path =
            path.is_empty() || (path.is_ascii() && path.parse::<http::uri::PathAndQuery>().is_ok());
        if !is_host(host) || !legal_path {
            return Err(BadEndpoint::Malformed);
        }
        let https = https.unwrap_or(port != Some(80));
        Ok(Self {
            https,
            host: host.to_owned(),
            port: port.unwrap_or(if https { 443 } else { 80 }),
            path: path.trim_end_matches('/').to_owned(),
            has_port: port.is_some(),
        })
    }
}

fn split_port(authority: &str) -> Result<(&str, Option<u16>), BadEndpoint> {
    match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => match port.parse() {
            Ok(number) if number != 0 && !port.starts_with('+') => Ok((host, Some(number))),
            _ => Err(BadEndpoint::Malformed),
        },
        _ => Ok((authority, None)),
    }
}

fn is_host(host: &str) -> bool {
    match host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            !host.is_empty()
                && host
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.scheme();
        write!(f, "{scheme}://{}:{}{}", self.host, self.port, self.path)
    }
}

/// A proxy's URL. It may hold a password, so it prints without its user part.
#[derive(Clone, Debug)]
pub struct ProxyUrl {
    whole: SecretString,
    shown: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the proxy is not an http, https or socks5 URL; write it as http://HOST:PORT")]
pub struct BadProxyUrl;

impl ProxyUrl {
    pub fn expose(&self) -> &str {
        self.whole.expose_secret()
    }
}

impl FromStr for ProxyUrl {
    type Err = BadProxyUrl;

    fn from_str(input: &str) -> Result<Self, BadProxyUrl> {
        let input = input.trim();
        let url = url::Url::parse(input).map_err(|_| BadProxyUrl)?;
        let (Some(host), "http" | "https" | "socks5") = (url.host_str(), url.scheme()) else {
            return Err(BadProxyUrl);
        };
        let port = url
            .port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        Ok(Self {
            whole: input.into(),
            shown: format!("{}://{host}{port}", url.scheme()),
        })
    }
}

impl PartialEq for ProxyUrl {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl fmt::Display for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn scheme_and_port_are_filled_in_and_the_path_is_kept() {
        for (input, stored) in [
            ("h", "https://h:443"),
            ("https://h", "https://h:443"),
            ("HTTPS://h/", "https://h:443"),
            ("h:6443", "https://h:6443"),
            ("h:80", "http://h:80"),
            ("http://h", "http://h:80"),
            ("https://h:80", "https://h:80"),
            (
                "https://h/k8s/clusters/c-1",
                "https://h:443/k8s/clusters/c-1",
            ),
            (
                "https://h:6443/clusters/root:a\n",
                "https://h:6443/clusters/root:a",
            ),
            ("https://[::1]:6443", "https://[::1]:6443"),
            ("https://[::1]", "https://[::1]:443"),
        ] {
            assert_eq!(input.parse::<Endpoint>().unwrap().to_string(), stored);
        }
    }

    #[test]
    fn unusable_addresses_are_refused() {
        for input in [
            "",
            "a b",
            "ftp://h",
            "https://",
            "h:0",
            "h:99999",
            "::1",
            "https://u:p@h",
            "https://h?x",
            "h/a b",
        ] {
            assert!(input.parse::<Endpoint>().is_err(), "{input}");
        }
    }

    #[test]
    fn every_name_for_this_machine_is_loopback() {
        let is_loopback = |host: &str| host.parse::<Endpoint>().unwrap().is_loopback();
        for host in [
            "0.0.0.0",
            "[::]",
            "[::ffff:127.0.0.1]",
            "LOCALHOST.",
            "k3d.localhost",
        ] {
            assert!(is_loopback(host), "{host}");
        }
        assert!(
            !["localhost.example", "notlocalhost", "192.0.2.1"]
                .into_iter()
                .any(is_loopback)
        );
    }

    #[test]
    fn a_proxy_prints_without_its_password() {
        let proxy: ProxyUrl = "http://me:hunter2@proxy:3128".parse().unwrap();
        assert_eq!(proxy.to_string(), "http://proxy:3128");
        assert!(!format!("{proxy:?}").contains("hunter2"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn normalising_twice_equals_once(input in r"(https?://)?([a-z.]{1,6}|\[::1\]|\PC{0,4})(:[0-9]{1,5})?(/[ -~]{0,6}){0,2}") {
            if let Ok(once) = input.parse::<Endpoint>() {
                prop_assert!(once.to_string().parse::<http::Uri>().is_ok());
                prop_assert_eq!(once.to_string().parse(), Ok(once));
            }
        }
    }
}
