//! Running a kubeconfig's exec plugin. Its output is a credential and is never quoted.

use std::{
    io::{self, IsTerminal},
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use fleet_core::{
    credential::{BadCredential, KeyPair, Token},
    login::ExecPlugin,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::{kuberc, program};

pub struct Issued {
    pub token: Option<Token>,
    pub key_pair: Option<KeyPair>,
    expires: Option<Timestamp>,
}

impl Issued {
    pub fn is_expired(&self, now: Timestamp) -> bool {
        let certificate = self.key_pair.as_ref().map(KeyPair::expires);
        self.expires
            .into_iter()
            .chain(certificate)
            .any(|at| at < now)
    }

    pub fn has_credential_of(&self, other: &Self) -> bool {
        self.token == other.token && self.key_pair == other.key_pair
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the exec plugin {command} {problem}")]
pub struct ExecError {
    command: String,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("may not run: {0}")]
    Policy(kuberc::Refusal),
    #[error("cannot be run: {cause}; {hint}")]
    Start { cause: io::Error, hint: String },
    #[error("failed ({0}); sign in with your provider's tool and try again")]
    Failed(ExitStatus),
    #[error(
        "did not finish within {0:?}; sign in with your provider's tool first, or raise --timeout"
    )]
    Slow(Duration),
    #[error("did not print an ExecCredential with a token or a key pair")]
    Output,
    #[error("printed an unusable credential: {0}")]
    Credential(#[from] BadCredential),
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

pub async fn run(
    plugin: &ExecPlugin,
    kuberc: Option<&Path>,
    limit: Option<Duration>,
) -> Result<Issued, ExecError> {
    issue(plugin, kuberc, limit.unwrap_or(Duration::MAX))
        .await
        .map_err(|problem| ExecError {
            command: plugin.command.display().to_string(),
            problem,
        })
}

async fn issue(
    plugin: &ExecPlugin,
    kuberc: Option<&Path>,
    limit: Duration,
) -> Result<Issued, Problem> {
    // The file that the policy allows is the very one that runs.
    let program = program::find(&plugin.command);
    kuberc::check(kuberc, program.as_deref()).map_err(Problem::Policy)?;

    // Plugins that may prompt take turns at the terminal.
    static TERMINAL: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let interactive = plugin.may_prompt && io::stdin().is_terminal();
    let _turn = if interactive {
        Some(TERMINAL.lock().await)
    } else {
        None
    };

    let mut info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if let Some(cluster) = &plugin.cluster_info {
        info["spec"]["cluster"] = cluster.clone();
    }
    let cannot_start = |cause| {
        let hint = plugin
            .install_hint
            .as_deref()
            .unwrap_or("install it, or put it on PATH");
        Problem::Start {
            cause,
            hint: hint.split_whitespace().collect::<Vec<_>>().join(" "),
        }
    };
    let child = tokio::process::Command::new(program.as_ref().unwrap_or(&plugin.command))
        .args(&plugin.args)
        .envs(plugin.env.iter().cloned())
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(cannot_start)?;
    let output = tokio::time::timeout(limit, child.wait_with_output()).await;
    let output = output
        .map_err(|_| Problem::Slow(limit))?
        .map_err(cannot_start)?;
    if !output.status.success() {
        return Err(Problem::Failed(output.status));
    }

    let printed: Vec<ExecCredential> =
        fleet_core::yaml::documents(&output.stdout).map_err(|_| Problem::Output)?;
    let status = printed.into_iter().next().ok_or(Problem::Output)?.status;
    let given = |field: Option<String>| field.filter(|text| !text.is_empty());
    let token = given(status.token).map(Token::new).transpose()?;
    let pair = given(status.client_certificate_data).zip(given(status.client_key_data));
    let key_pair = pair
        .map(|(certificate, key)| KeyPair::new(certificate.as_bytes(), key.as_bytes()))
        .transpose()?;
    if token.is_none() && key_pair.is_none() {
        return Err(Problem::Output);
    }
    Ok(Issued {
        token,
        key_pair,
        expires: status.expiration_timestamp,
    })
}
