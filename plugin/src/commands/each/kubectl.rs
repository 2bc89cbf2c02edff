//! Running kubectl against one member.
//!
//! kubectl takes a credential only from a file, a flag or an exec plugin. So its kubeconfig has none,
//! and names this program as the plugin, which finds the credential in its environment.
//!
//! kubectl skips a file of `KUBECONFIG` that is missing, and goes to a default server. `--kubeconfig`
//! would not reach what a kubectl plugin runs, so the defaults are taken away instead.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_core::{Connection, Credential, kubeconfig::Export, secret::Contents};
use fleet_registry::deadline::Deadline;
use fleet_tools::Cluster;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use super::arguments::Arguments;
use crate::ui::{self, output};

/// The hidden command by which kubectl asks for the credential.
pub const CREDENTIAL_COMMAND: &str = "__credential";
const CREDENTIAL_VARIABLE: &str = "FLEET_EACH_CREDENTIAL";
const EXEC_VERSION: &str = "client.authentication.k8s.io/v1";
/// No URL, so kubectl dials nothing. It quotes what follows a colon, as an invalid port.
const NO_DEFAULT_SERVER: &str = ": the kubeconfig from kubectl fleet each is gone";
/// Of what one member makes kubectl print: a line, or all that is kept to be merged.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

pub fn print_credential() -> Result<()> {
    let credential = std::env::var(CREDENTIAL_VARIABLE);
    output::text(
        &credential.map_err(|_| anyhow!("only the kubectl that `each` runs can ask for this"))?,
    )
}

pub struct Kubectl<'a> {
    arguments: &'a Arguments,
    input: Vec<u8>,
    limit: Option<Duration>,
    own_path: PathBuf,
}

pub struct Ended {
    pub status: ExitStatus,
    /// Empty if it was printed as it came.
    pub stdout: String,
    /// The last line on stderr.
    pub last_complaint: Option<String>,
}

impl<'a> Kubectl<'a> {
    pub fn new(arguments: &'a Arguments, input: Vec<u8>, limit: Option<Duration>) -> Result<Self> {
        let own_path = std::env::current_exe().context("cannot find this program")?;
        Ok(Self {
            arguments,
            input,
            limit,
            own_path,
        })
    }

    /// Its stderr is printed as it comes, and with `streams`, its stdout too.
    pub async fn run(&self, cluster: &Cluster, streams: bool) -> Result<Ended> {
        let contents = cluster
            .secret()
            .map(|secret| secret.contents())
            .transpose()?;
        let Some(Contents::Direct(connection)) = contents else {
            bail!(
                "the hub holds no credential that reaches it directly; `export-config` gives a context through the gateway"
            );
        };
        let kubeconfig = self.kubeconfig(cluster.name(), &connection)?;
        let child = Command::new("kubectl")
            .args(&self.arguments.words)
            .env("KUBECONFIG", &kubeconfig.path)
            .env("KUBERNETES_MASTER", NO_DEFAULT_SERVER)
            .env_remove("KUBERNETES_SERVICE_HOST")
            .env(CREDENTIAL_VARIABLE, exec_credential(&connection.credential))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        // Closed before any await, or the next member's kubectl would inherit it too.
        let _on_disk = (!Unnamed::IS_IN_MEMORY).then_some(kubeconfig);
        let mut child = child.context("cannot run kubectl; check that it is on your PATH")?;
        let (stdin, stdout, stderr) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async {
            if let Some(mut stdin) = stdin {
                // kubectl may end without reading it, and then says why itself.
                let _ = stdin.write_all(&self.input).await;
            }
            Ok(())
        };

        let (name, mut kept, mut last_complaint) = (cluster.name(), String::new(), None);
        let redacted = |line: &str| redact(line, &connection);
        let stdout = for_each_line(stdout, |line| {
            // kubectl exits 0 after this.
            ensure!(
                !(self.arguments.has_verb(&["delete"]) && line.ends_with("deletion is cancelled")),
                "kubectl asked before deleting, and cannot be answered here; pass it --interactive=false"
            );
            if streams {
                return output::line(format_args!(
                    "{name}: {}",
                    redacted(line).replace('\t', "    ")
                ));
            }
            kept += &(redacted(line) + "\n");
            ensure!(
                kept.len() <= MAX_OUTPUT_BYTES,
                "kubectl printed more than 256 MiB; ask for less"
            );
            Ok(())
        });
        let stderr = for_each_line(stderr, |line| {
            ui::note(format_args!(
                "{name}: {}",
                last_complaint.insert(redacted(line))
            ));
            Ok(())
        });
        let whole = async {
            tokio::try_join!(feed, stdout, stderr)?;
            anyhow::Ok(child.wait().await?)
        };
        let status = match self.limit {
            Some(limit) => Deadline::after(limit).run(whole).await?,
            None => whole.await?,
        };
        Ok(Ended {
            status,
            stdout: kept,
            last_complaint,
        })
    }

    fn kubeconfig(&self, name: &str, Connection { server, .. }: &Connection) -> Result<Unnamed> {
        let has_password = server
            .proxy
            .as_ref()
            .is_some_and(|proxy| proxy.expose().contains('@'));
        ensure!(
            Unnamed::IS_IN_MEMORY || !has_password,
            "its proxy has a password, which on this system would have to go to the disk"
        );
        let mut export = Export::default();
        export.add_context(name, server, Some(name), None);
        let mut kubeconfig = export.finish(Some(name));
        kubeconfig["users"] = json!([{"name": name, "user": {"exec": {
            "apiVersion": EXEC_VERSION,
            "command": self.own_path.to_string_lossy(),
            "args": [CREDENTIAL_COMMAND],
            "interactiveMode": "Never",
        }}}]);
        Unnamed::with(kubeconfig.to_string().as_bytes())
            .context("cannot make a kubeconfig for kubectl")
    }
}

/// A member may repeat the token that it was shown, and `config view` prints a proxy's password.
fn redact(line: &str, Connection { server, credential }: &Connection) -> String {
    let line = match credential {
        Credential::Token(token) => line.replace(token.expose(), "[redacted]"),
        Credential::Certificate(_) => line.to_owned(),
    };
    match server.proxy.as_ref().filter(|it| it.expose().contains('@')) {
        Some(proxy) => line.replace(proxy.expose(), &proxy.to_string()),
        None => line,
    }
}

fn exec_credential(credential: &Credential) -> String {
    let status = match credential {
        Credential::Token(token) => json!({"token": token.expose()}),
        Credential::Certificate(pair) => {
            json!({"clientCertificateData": pair.certificate_pem(), "clientKeyData": pair.expose_key_pem()})
        }
    };
    json!({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}).to_string()
}

async fn for_each_line(
    pipe: Option<impl AsyncRead + Unpin>,
    mut visit: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let Some(mut pipe) = pipe.map(BufReader::new) else {
        return Ok(());
    };
    let mut line = Vec::new();
    while (&mut pipe)
        .take(MAX_OUTPUT_BYTES as u64)
        .read_until(b'\n', &mut line)
        .await?
        > 0
    {
        visit(String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']))?;
        line.clear();
    }
    Ok(())
}

/// A file that goes when it is dropped. On Linux a child inherits it, and it lasts as long as that.
struct Unnamed {
    path: PathBuf,
    _file: Box<dyn Write>,
}

impl Unnamed {
    const IS_IN_MEMORY: bool = cfg!(target_os = "linux");

    fn with(contents: &[u8]) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        let (path, mut file) = {
            use std::os::fd::AsRawFd;
            let file = rustix::fs::memfd_create("kubeconfig", rustix::fs::MemfdFlags::empty())?;
            let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
            (path, std::fs::File::from(file))
        };
        #[cfg(not(target_os = "linux"))]
        let (path, mut file) = {
            let file = tempfile::NamedTempFile::new()?;
            (file.path().to_owned(), file)
        };
        file.write_all(contents)?;
        Ok(Self {
            path,
            _file: Box::new(file),
        })
    }
}
