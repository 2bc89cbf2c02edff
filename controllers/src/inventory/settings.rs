//! Where the database is and how to use it. The variables are those of Stolostron's indexer.
//!
//! No error quotes `DATABASE_URL`, or any part of it: a password that was not escaped can end up
//! in any of them.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::value_parser;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use url::Url;

use crate::runtime::jittered;

const URL_PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];
const URL_FORM: &str = "write it as postgres://USER:PASSWORD@HOST:PORT/NAME with the password percent-encoded, or give the password in DB_PASS";

/// Not `Debug`: it holds a password.
#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Inventory")]
pub struct Settings {
    /// The database, as postgres://USER:PASSWORD@HOST:PORT/NAME; replaces the next four flags
    #[arg(long, env = "DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,

    /// The database's host
    #[arg(
        long,
        env = "DB_HOST",
        default_value = "localhost",
        value_name = "HOST"
    )]
    db_host: String,

    /// The database's port
    #[arg(long, env = "DB_PORT", default_value_t = 5432, value_name = "PORT")]
    db_port: u16,

    /// The database's name
    #[arg(long, env = "DB_NAME", value_name = "NAME")]
    db_name: Option<String>,

    /// The database user
    #[arg(long, env = "DB_USER", value_name = "USER")]
    db_user: Option<String>,

    /// That user's password, less any line ending; prefer the variable, which `ps` does not show
    #[arg(long, env = "DB_PASS", hide_env_values = true, value_name = "PASSWORD")]
    db_pass: Option<String>,

    /// verify-full, verify-ca, require, prefer or disable [default: verify-full, or prefer on loopback without a CA]
    #[arg(long, env = "DB_SSLMODE", value_name = "MODE")]
    db_sslmode: Option<PgSslMode>,

    /// The CA of the database's certificate: PEM, or the path of a PEM file
    #[arg(
        long,
        env = "DB_CA_CERT",
        hide_env_values = true,
        allow_hyphen_values = true,
        value_name = "PEM"
    )]
    db_ca_cert: Option<String>,

    /// Also delete the rows of missing clusters that this hub never recorded, whoever wrote them
    #[arg(long, env = "FLEET_INVENTORY_ADOPT")]
    pub(super) inventory_adopt: bool,

    /// Connections to keep open
    #[arg(long, env = "DB_MIN_CONNS", default_value_t = 2, value_name = "N")]
    db_min_conns: u32,

    /// Most connections at once
    #[arg(long, env = "DB_MAX_CONNS", default_value_t = 10, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    db_max_conns: u32,

    /// How long a connection may be idle
    #[arg(long, env = "DB_MAX_CONN_IDLE_TIME", default_value_t = 300_000, value_name = "MS", value_parser = value_parser!(u32).range(100..))]
    db_max_conn_idle_time: u32,

    /// How long a connection may live
    #[arg(long, env = "DB_MAX_CONN_LIFE_TIME", default_value_t = 300_000, value_name = "MS", value_parser = value_parser!(u32).range(100..))]
    db_max_conn_life_time: u32,

    /// The most that is added to that at random
    #[arg(
        long,
        env = "DB_MAX_CONN_LIFE_JITTER",
        default_value_t = 60_000,
        value_name = "MS"
    )]
    db_max_conn_life_jitter: u32,

    /// How often the whole table is compared with the hub
    #[arg(long, env = "RESYNC_PERIOD_MS", default_value_t = 900_000, value_name = "MS", value_parser = value_parser!(u32).range(100..))]
    resync_period_ms: u32,

    /// The longest wait before a refused row is tried again; an absent database waits a tenth of it
    #[arg(long, env = "MAX_BACKOFF_MS", default_value_t = 300_000, value_name = "MS", value_parser = value_parser!(u32).range(250..))]
    max_backoff_ms: u32,
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

fn given(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().filter(|value| !value.is_empty())
}

impl Settings {
    pub(super) fn sweep_period(&self) -> Duration {
        millis(self.resync_period_ms)
    }

    pub(super) fn longest_retry(&self) -> Duration {
        millis(self.max_backoff_ms)
    }

    pub(super) fn pool(&self) -> PgPoolOptions {
        let spread =
            f64::from(self.db_max_conn_life_jitter) / f64::from(self.db_max_conn_life_time);
        PgPoolOptions::new()
            .min_connections(self.db_min_conns.min(self.db_max_conns))
            .max_connections(self.db_max_conns)
            .idle_timeout(millis(self.db_max_conn_idle_time))
            .max_lifetime(jittered(millis(self.db_max_conn_life_time), spread))
    }

    pub(super) fn target(&self) -> Result<PgConnectOptions> {
        let url = given(&self.database_url).map(parse_url).transpose()?;
        let mut target = match &url {
            Some(url) => PgConnectOptions::from_url(url).map_err(|_| {
                anyhow!("DATABASE_URL has a bad port, address, sslmode or escape; {URL_FORM}")
            })?,
            None => self.target_from_parts()?,
        };
        if let Some(password) = given(&self.db_pass) {
            target = target.password(password.trim_end_matches(['\r', '\n']));
        }
        if target.get_application_name().is_none() {
            target = target.application_name("fleet-inventory");
        }
        let parameter = |name: &str| {
            let (_, value) = url
                .as_ref()?
                .query_pairs()
                .filter(|(key, _)| key == name)
                .last()?;
            Some(value.into_owned())
        };
        let ca = given(&self.db_ca_cert)
            .map(String::from)
            .or(parameter("sslrootcert"));
        let mode = self
            .db_sslmode
            .or(parameter("sslmode").map(|_| target.get_ssl_mode()));
        let address = parameter("hostaddr").or_else(|| std::env::var("PGHOSTADDR").ok());
        let is_local = is_local(&target, address.as_deref());
        secure(target, is_local, mode, ca.as_deref())
    }

    fn target_from_parts(&self) -> Result<PgConnectOptions> {
        let (Some(name), Some(user), Some(_)) = (
            given(&self.db_name),
            given(&self.db_user),
            given(&self.db_pass),
        ) else {
            bail!(
                "it needs DATABASE_URL, or all of DB_NAME, DB_USER and DB_PASS; put them in Secret {}/fleet-controllers",
                fleet_core::keys::SYSTEM_NAMESPACE
            );
        };
        let target = PgConnectOptions::new_without_pgpass();
        Ok(target
            .host(self.db_host.trim())
            .port(self.db_port)
            .database(name)
            .username(user))
    }
}

fn parse_url(text: &str) -> Result<Url> {
    let mut url =
        Url::parse(text.trim()).map_err(|_| anyhow!("DATABASE_URL is not a URL; {URL_FORM}"))?;
    let is_word = |key: &str| {
        key.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    let is_sound = ["postgres", "postgresql"].contains(&url.scheme())
        && url.fragment().is_none()
        && !url.path().contains('@')
        && url.query_pairs().all(|(key, value)| {
            URL_PARAMETERS.contains(&&*key) || (is_word(&key) && !value.contains('@'))
        });
    ensure!(is_sound, "DATABASE_URL is malformed; {URL_FORM}");
    // The driver would log the others with their values.
    let (known, unknown): (Vec<_>, Vec<_>) = url
        .query_pairs()
        .into_owned()
        .partition(|(key, _)| URL_PARAMETERS.contains(&key.as_str()));
    for (parameter, _) in unknown {
        tracing::warn!(parameter, "ignoring a parameter of DATABASE_URL");
    }
    url.query_pairs_mut().clear().extend_pairs(known);
    Ok(url)
}

/// With an `address` (libpq's `hostaddr`), the host is only the name to verify.
fn is_local(target: &PgConnectOptions, address: Option<&str>) -> bool {
    let is_loopback = |host: &str| host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let host = target.get_host().trim_matches(['[', ']']);
    let is_socket = target.get_socket().is_some() || host.starts_with('/');
    (is_socket || host == "localhost" || is_loopback(host)) && address.is_none_or(is_loopback)
}

/// The server is verified unless it is on this machine or the user has said otherwise.
fn secure(
    mut target: PgConnectOptions,
    is_local: bool,
    mode: Option<PgSslMode>,
    ca: Option<&str>,
) -> Result<PgConnectOptions> {
    let mode = match (mode, ca) {
        // As in libpq.
        (Some(PgSslMode::Require), Some(_)) => PgSslMode::VerifyCa,
        (Some(mode), _) => mode,
        (None, None) if is_local => PgSslMode::Prefer,
        (None, _) => PgSslMode::VerifyFull,
    };
    if !is_local && !matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull) {
        tracing::warn!("the database's identity is not verified; set DB_SSLMODE=verify-full");
    }
    // "system" is libpq's word for the public roots, which are always trusted.
    match ca {
        Some("system") => target = target.ssl_root_cert_from_pem(Vec::new()),
        Some(ca) => target = target.ssl_root_cert_from_pem(read_ca(ca)?),
        None => {}
    }
    Ok(target.ssl_mode(mode))
}

fn read_ca(setting: &str) -> Result<Vec<u8>> {
    let pem = if setting.contains("-----BEGIN") {
        setting.as_bytes().to_vec()
    } else {
        std::fs::read(setting.trim()).context(
            "the database's CA (DB_CA_CERT or sslrootcert) is neither PEM nor a readable file",
        )?
    };
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
    ensure!(
        certificates.is_ok_and(|certificates| !certificates.is_empty()),
        "the database's CA (DB_CA_CERT or sslrootcert) holds no PEM certificate"
    );
    Ok(pem)
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn target(words: &str) -> Result<PgConnectOptions> {
        // Without the variables, which a developer may have set.
        let command = Settings::augment_args(Command::new("test")).mut_args(|arg| arg.env(None));
        let matches = command
            .no_binary_name(true)
            .try_get_matches_from(words.split_whitespace())?;
        Settings::from_arg_matches(&matches)?.target()
    }

    #[test]
    fn a_remote_server_is_verified_unless_the_user_says_otherwise() {
        for (words, mode) in [
            (
                "--db-host db.example --db-name n --db-user u --db-pass p",
                "VerifyFull",
            ),
            ("--db-name n --db-user u --db-pass p", "Prefer"),
            ("--database-url postgres://u:p@db.example/n", "VerifyFull"),
            ("--database-url postgres://u:p@[::1]/n", "Prefer"),
            (
                "--database-url postgres://u:p@localhost/n?host=db.example",
                "VerifyFull",
            ),
            (
                "--database-url postgres://u:p@localhost/n?hostaddr=192.0.2.1",
                "VerifyFull",
            ),
            (
                "--database-url postgres://u:p@localhost/n?sslrootcert=system",
                "VerifyFull",
            ),
            (
                "--database-url postgres://u:p@db.example/n?sslmode=require&connect_timeout=3",
                "Require",
            ),
            (
                "--database-url postgres://u:p@db.example/n?sslmode=require --db-sslmode disable",
                "Disable",
            ),
        ] {
            assert_eq!(
                format!("{:?}", target(words).unwrap().get_ssl_mode()),
                mode,
                "{words}"
            );
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in [
            "host=db,password=marker",
            "mysql://u:marker@db/n",
            "postgres://u:a/marker@db/n",
            "postgres://u:1/marker@db/n",
            "postgres://u:1#marker@db/n",
            "postgres://u:1?marker@db/n",
            "postgres://u:1?marker=@db/n",
            "postgres://u:p@db/n?sslmode=marker",
        ] {
            let error = target(&format!("--database-url {url}"))
                .map(drop)
                .unwrap_err();
            let error = format!("{error:#}");
            assert!(
                error.contains("DATABASE_URL") && !error.contains("marker"),
                "{error}"
            );
        }
    }
}
