//! The programs that the webhook is measured with and against.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fleet_tests::pki::Pair;
use fleet_tests::{Cmd, Process, programs, scratch};
use serde_json::Value;
use tokio::net::TcpStream;

/// Open Policy Agent with our rules, and `usage` ready indexed by cluster. It answers at `/`.
pub async fn opa(address: SocketAddr, tls: &Pair, usage: &Value) -> Result<Process> {
    let process = Cmd::new(programs::tool("opa", "opa")?)
        .words(format!(
            "run --server --skip-version-check --log-level error --addr {address}"
        ))
        .arg("--tls-cert-file")
        .arg(scratch::file("tls.crt", &tls.certificate)?)
        .arg("--tls-private-key-file")
        .arg(scratch::file("tls.key", &tls.key)?)
        .arg(scratch::file("policy.rego", include_str!("policy.rego"))?)
        .arg(scratch::file(
            "data.json",
            serde_json::json!({"usage": usage}).to_string(),
        )?);
    listening(process, address).await
}

/// The version of that program, which is not pinned.
pub async fn opa_version() -> Result<String> {
    let output = Cmd::new(programs::tool("opa", "opa")?)
        .arg("version")
        .ok()
        .await?;
    let version = output
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("Version: "));
    Ok(version.context("opa printed no version")?.into())
}

/// nginx with one fixed reply: the most that wrk and TLS allow on this machine.
pub async fn nginx(address: SocketAddr, tls: &Pair) -> Result<Process> {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temp;"));
    let configuration = format!(
        r#"daemon off; worker_processes auto; pid nginx.pid; events {{}}
        http {{
            access_log off; keepalive_requests 100000000; {temporary}
            server {{
                listen {address} ssl; ssl_protocols TLSv1.3; ssl_certificate {certificate}; ssl_certificate_key {key};
                return 200 '{{"response":{{"allowed":true}}}}';
            }}
        }}"#,
        temporary = temporary.join(" "),
        certificate = scratch::file("tls.crt", &tls.certificate)?.display(),
        key = scratch::file("tls.key", &tls.key)?.display(),
    );
    let process = Cmd::new(installed("nginx")?)
        .words("-e stderr -p")
        .arg(scratch::folder("nginx")?)
        .arg("-c")
        .arg(scratch::file("nginx.conf", configuration)?);
    listening(process, address).await
}

async fn listening(server: Cmd, address: SocketAddr) -> Result<Process> {
    let process = server.spawn()?;
    process
        .until("it to listen", || async {
            Ok(TcpStream::connect(address).await?)
        })
        .await?;
    Ok(process)
}

pub fn installed(program: &str) -> Result<PathBuf> {
    let for_root = || Some(PathBuf::from("/usr/sbin").join(program)).filter(|path| path.is_file());
    let found = programs::on_path(program).or_else(for_root);
    found.with_context(|| {
        format!("{program} is not installed; on Debian: apt-get install wrk nginx-light")
    })
}

const WRK_SCRIPT: &str = r#"
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = os.getenv("BODY")
function done(summary, latency)
  local e = summary.errors
  print(string.format('{"rate": %f, "p99": %f, "errors": %d}', summary.requests / summary.duration * 1e6,
    latency:percentile(99) / 1e6, e.connect + e.read + e.write + e.status + e.timeout))
end
"#;

#[derive(serde::Deserialize)]
pub struct Load {
    /// Requests a second.
    pub rate: f64,
    /// In seconds.
    pub p99: f64,
    errors: u64,
}

/// Posts `body` from one thread over 16 connections.
pub async fn wrk(url: &str, body: &Value, seconds: usize) -> Result<Load> {
    let output = Cmd::new(installed("wrk")?)
        .words(format!(
            "--threads 1 --connections 16 --duration {seconds}s --timeout 30s {url} --script"
        ))
        .arg(scratch::file("post.lua", WRK_SCRIPT)?)
        .env("BODY", body.to_string())
        .ok()
        .await?;
    let load: Load = serde_json::from_str(output.stdout.lines().last().unwrap_or_default())?;
    ensure!(
        load.errors == 0 && load.rate > 0.0,
        "requests failed: {output}"
    );
    Ok(load)
}
