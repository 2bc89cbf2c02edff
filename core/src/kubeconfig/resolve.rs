//! Resolving a context, and kubectl's flags that override it, to a server and a login.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{
    entries::{self, ClusterEntry, ContextEntry, ExecEntry, MemberExtension, UserEntry},
    error::{BadEntry, Error},
    overrides::{Overrides, overlay_cluster, overlay_user},
    parse::{Kubeconfig, MAX_BYTES},
    server_url::ServerUrl,
};
use crate::{
    Endpoint,
    connection::{CaBundle, Server, Trust, parse_server_name},
    credential::{KeyPair, Token},
    login::{Access, Authorization, ExecPlugin, Impersonation, Login},
    text::shown_path,
};

#[derive(Clone, Debug)]
pub struct Resolved {
    pub context: String,
    /// The name of the cluster entry.
    pub cluster_name: String,
    pub user_name: Option<String>,
    pub access: Access,
    /// Present in a backup.
    pub member: Option<MemberExtension>,
}

impl Kubeconfig {
    /// Reads the files that the context refers to. Runs nothing.
    pub fn resolve(&self, flags: &Overrides) -> Result<Resolved, Error> {
        self.resolve_for(flags, |_| true)
    }

    /// As [`Self::resolve`], but like kubectl it keeps the user's credentials from a server
    /// without TLS, such as `kubectl proxy`.
    pub fn resolve_hub(&self, flags: &Overrides) -> Result<Resolved, Error> {
        self.resolve_for(flags, Endpoint::is_https)
    }

    fn resolve_for(
        &self,
        flags: &Overrides,
        gets_credentials: fn(&Endpoint) -> bool,
    ) -> Result<Resolved, Error> {
        let (context_name, context) = self.choose_context(flags)?;
        let in_entry = |kind, name: &str| {
            let name = name.to_owned();
            move |problem| Error::Entry {
                kind,
                name,
                problem,
            }
        };
        let cluster_name = flags.cluster_name.as_deref().or(context.cluster.as_deref());
        let user_name = flags.user_name.as_deref().or(context.user.as_deref());
        let cluster = match cluster_name {
            Some(name) => find("cluster", &self.clusters, name)?,
            None if flags.cluster.server.is_some() => ClusterEntry::default(),
            None => self
                .clusters
                .get("")
                .map(|entry| ClusterEntry::clone(entry))
                .ok_or_else(|| in_entry("context", &context_name)(BadEntry::NoCluster))?,
        };
        let user = user_name
            .map(|name| find("user", &self.users, name))
            .transpose()?
            .unwrap_or_default();
        let (cluster, user) = (
            overlay_cluster(cluster, flags.cluster.clone()),
            overlay_user(user, flags.user.clone()),
        );

        let cluster_name = cluster_name.unwrap_or_default();
        let url = ServerUrl::split(cluster.server.as_deref().unwrap_or_default());
        let server = self
            .server(&url.address, &cluster)
            .map_err(in_entry("cluster", cluster_name))?;
        let user = if gets_credentials(&server.endpoint) {
            user
        } else {
            user.without_credentials()
        };
        let mut login = self
            .login(user, &cluster, &server)
            .map_err(in_entry("user", user_name.unwrap_or_default()))?;
        // In kubectl too, a password in the address takes the place of any other header.
        login.authorization = url.authorization.or(login.authorization);
        let member = entries::extension(&context.extensions, entries::MEMBER_EXTENSION)
            .map(|value| MemberExtension::read(value.clone()))
            .transpose()
            .map_err(in_entry("context", &context_name))?;
        Ok(Resolved {
            context: context_name,
            cluster_name: cluster_name.to_owned(),
            user_name: user_name.map(str::to_owned),
            access: Access { server, login },
            member,
        })
    }

    fn choose_context(&self, flags: &Overrides) -> Result<(String, ContextEntry), Error> {
        if let Some(name) = flags.context.as_ref().or(self.current_context.as_ref()) {
            return Ok((name.clone(), find("context", &self.contexts, name)?));
        }
        // Choose none by default here: its credential would go to the server that a flag names.
        if flags.cluster.server.is_some() || flags.cluster_name.is_some() {
            return Ok(Default::default());
        }
        match self.contexts.first_key_value() {
            None => Err(Error::NoContext),
            Some((name, context)) if self.contexts.len() == 1 => {
                Ok((name.clone(), ContextEntry::clone(context)))
            }
            Some(_) => Err(Error::SeveralContexts(
                self.contexts.keys().cloned().collect(),
            )),
        }
    }

    fn server(&self, address: &str, cluster: &ClusterEntry) -> Result<Server, BadEntry> {
        let ca = self.inline_or_file(
            "certificate-authority",
            &cluster.certificate_authority_data,
            &cluster.certificate_authority,
        )?;
        let trust = match (ca, cluster.insecure_skip_tls_verify) {
            (Some(_), true) => return Err(BadEntry::CaAndInsecure),
            (None, true) => Trust::Insecure,
            // A CA that a script left blank must not widen the trust to every public one.
            (Some(pem), false) if !pem.is_empty() => Trust::Ca(CaBundle::new(&pem)?),
            (_, false) => Trust::SystemRoots,
        };
        Ok(Server {
            endpoint: address.parse()?,
            trust,
            tls_server_name: cluster
                .tls_server_name
                .as_deref()
                .map(parse_server_name)
                .transpose()?,
            proxy: cluster.proxy_url.as_deref().map(str::parse).transpose()?,
        })
    }

    fn login(
        &self,
        user: UserEntry,
        cluster: &ClusterEntry,
        server: &Server,
    ) -> Result<Login, BadEntry> {
        let runs_or_opens = [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ];
        if let Some((field, _)) = runs_or_opens
            .into_iter()
            .find(|&(_, present)| present && self.inline_only)
        {
            return Err(BadEntry::NotInline(field));
        }
        if let Some(provider) = user.auth_provider.as_ref().filter(|it| it.name != "oidc")
            && user.token.is_none()
        {
            return Err(BadEntry::Provider(provider.name.clone()));
        }
        let certificate = self.inline_or_file(
            "client-certificate",
            &user.client_certificate_data,
            &user.client_certificate,
        )?;
        let key = || self.inline_or_file("client-key", &user.client_key_data, &user.client_key);
        let has_header = user.token.is_some()
            || user.token_file.is_some()
            || user.username.is_some()
            || user.exec.is_some()
            || user.auth_provider.is_some();
        let key_pair = match certificate {
            Some(certificate) => {
                let key = key()?.ok_or(BadEntry::HalfAPair("client-certificate", "client-key"))?;
                Some(KeyPair::new(&certificate, &key)?)
            }
            // kubectl does not look at a key that has no certificate.
            None if has_header || key()?.is_none() => None,
            None => return Err(BadEntry::HalfAPair("client-key", "client-certificate")),
        };
        let authorization = if let Some(header) = token(&user)? {
            Some(header)
        } else if let Some(username) = user.username {
            Some(Authorization::Basic {
                username,
                password: user.password.unwrap_or_default().into(),
            })
        } else if let Some(provider) = user.auth_provider {
            let cached = provider
                .config
                .get("id-token")
                .and_then(|token| Token::new(token.as_ref()?).ok());
            Some(Authorization::Provider {
                name: provider.name,
                token: cached,
            })
        } else {
            // kubectl does not run the plugin for a user who has a certificate.
            let exec = user.exec.filter(|_| key_pair.is_none());
            exec.map(|exec| exec_plugin(exec, cluster, server))
                .transpose()?
                .map(Authorization::Exec)
        };
        let need_a_user = [
            ("as-groups", !user.as_groups.is_empty()),
            ("as-uid", user.as_uid.is_some()),
            ("as-user-extra", !user.as_user_extra.is_empty()),
        ];
        if let Some((field, _)) =
            (need_a_user.into_iter()).find(|&(_, present)| present && user.as_user.is_none())
        {
            return Err(BadEntry::HalfAPair(field, "as"));
        }
        let extra = user
            .as_user_extra
            .iter()
            .flat_map(|(key, values)| values.iter().map(|value| (key.clone(), value.clone())));
        let impersonation = Impersonation {
            user: user.as_user,
            uid: user.as_uid,
            groups: user.as_groups,
            extra: extra.collect(),
        };
        Ok(Login {
            key_pair,
            authorization,
            impersonation,
        })
    }

    /// A field that is given as base64 or as a path.
    fn inline_or_file(
        &self,
        field: &'static str,
        data: &Option<String>,
        path: &Option<PathBuf>,
    ) -> Result<Option<Vec<u8>>, BadEntry> {
        match (data.as_deref(), path) {
            (_, Some(_)) if self.inline_only => Err(BadEntry::NotInline(field)),
            (Some("DATA+OMITTED" | "REDACTED"), _) => Err(BadEntry::Redacted(field)),
            (Some(data), _) => {
                let unwrapped: String = data.split_ascii_whitespace().collect();
                BASE64_STANDARD
                    .decode(unwrapped)
                    .map(Some)
                    .map_err(|_| BadEntry::Base64(field))
            }
            (None, Some(path)) => read(field, path).map(Some),
            (None, None) => Ok(None),
        }
    }
}

/// As in kubectl, a readable `tokenFile` wins over `token`.
fn token(user: &UserEntry) -> Result<Option<Authorization>, BadEntry> {
    let from_file = user.token_file.as_ref().map(|path| {
        Ok(Authorization::TokenFile {
            path: path.clone(),
            token: Token::new(read("tokenFile", path)?)?,
        })
    });
    match (from_file, user.token.as_deref()) {
        (Some(Ok(header)), _) => Ok(Some(header)),
        (_, Some("REDACTED")) => Err(BadEntry::Redacted("token")),
        (_, Some(inline)) => Ok(Some(Authorization::Token(Token::new(inline)?))),
        (failed, None) => failed.transpose(),
    }
}

fn exec_plugin(
    exec: ExecEntry,
    cluster: &ClusterEntry,
    server: &Server,
) -> Result<ExecPlugin, BadEntry> {
    let cluster_info = exec.provide_cluster_info.then(|| {
        let mut info = super::export::cluster_fields(server);
        info["server"] = json!(cluster.server);
        info["config"] = json!(entries::extension(
            &cluster.extensions,
            "client.authentication.k8s.io/exec"
        ));
        info
    });
    Ok(ExecPlugin {
        api_version: exec.api_version.ok_or(BadEntry::Exec("apiVersion"))?,
        command: exec.command.ok_or(BadEntry::Exec("command"))?,
        args: exec.args,
        env: exec
            .env
            .into_iter()
            .map(|variable| (variable.name, variable.value))
            .collect(),
        install_hint: exec.install_hint,
        may_prompt: exec.interactive_mode.as_deref() != Some("Never"),
        cluster_info,
    })
}

fn read(field: &'static str, path: &Path) -> Result<Vec<u8>, BadEntry> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|cause| {
        // Someone may have put the token itself in `tokenFile`, so the file's name is not shown.
        let path = match path.parent().filter(|_| field == "tokenFile") {
            Some(folder) => format!("in {}", shown_path(folder)),
            None => shown_path(path).into_owned(),
        };
        BadEntry::File { field, path, cause }
    })
}

fn find<T: Clone>(
    kind: &'static str,
    entries: &BTreeMap<String, Box<T>>,
    name: &str,
) -> Result<T, Error> {
    let missing = || Error::Missing {
        kind,
        name: name.to_owned(),
        known: entries.keys().cloned().collect(),
    };
    entries
        .get(name)
        .map(|entry| T::clone(entry))
        .ok_or_else(missing)
}
