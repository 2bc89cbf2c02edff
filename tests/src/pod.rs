//! Doing the kubelet's job: running our binary as an installed Deployment says.
//!
//! The process gets the Deployment's arguments and environment and its ServiceAccount's token, and
//! nothing else. Only its addresses differ from a Pod's, since all Pods here share one network.

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::objects::{items, text};
use crate::{Cmd, Kubeconfig, Process, Proxy, base64, kinds, net, unbase64, unique, web};

/// Where `kubectl fleet install` puts the Deployments.
pub const SYSTEM_NAMESPACE: &str = "kubectl-fleet-system";
/// The image that the sandbox installs. Nothing pulls it.
pub const IMAGE: &str = "localhost/fleet-webhook:sandbox";

impl Kubeconfig {
    /// `kubectl fleet install`, with more `words` such as `--controllers gitops`.
    pub async fn install(&self, words: &str) -> Result<()> {
        self.fleet(format!("install --image {IMAGE} --no-wait {words}"))
            .ok()
            .await
            .map(drop)
    }

    /// A replica of the installed `fleet-webhook` Deployment, to start.
    pub fn webhook(&self) -> PodBuilder {
        PodBuilder::new(self, "fleet-webhook")
    }

    /// A replica of the installed `fleet-controllers` Deployment, to start.
    pub fn controllers(&self) -> PodBuilder {
        PodBuilder::new(self, "fleet-controllers")
    }

    /// Where the API server dials the webhook's Service.
    pub async fn webhook_address(&self) -> Result<SocketAddr> {
        let service = self
            .get(kinds::SERVICE, &format!("{SYSTEM_NAMESPACE}/fleet-webhook"))
            .await?;
        Ok(format!(
            "{}:{}",
            text(&service["spec"]["clusterIP"])?,
            service["spec"]["ports"][0]["port"]
        )
        .parse()?)
    }

    /// Gives every hook of the webhook this `caBundle`.
    pub async fn set_ca_bundles(&self, bundle: Value) -> Result<()> {
        for kind in [kinds::MUTATING, kinds::VALIDATING] {
            let mut hooks = self.get(kind, "fleet-webhook").await?["webhooks"].take();
            for hook in hooks.as_array_mut().into_iter().flatten() {
                hook["clientConfig"]["caBundle"] = bundle.clone();
            }
            self.patch(kind, "fleet-webhook", &json!({"webhooks": hooks}))
                .await?;
        }
        Ok(())
    }

    /// Succeeds if the webhook objects, by a denial or a warning, to a dry run that breaks a rule.
    pub async fn admission_is_enforced(&self) -> Result<()> {
        let configuration = self.get(kinds::VALIDATING, "fleet-webhook").await?;
        let namespace = items(&configuration["webhooks"])
            .filter(|webhook| webhook["rules"][0]["resources"][0] == "secrets")
            .find_map(|webhook| {
                let selector = &webhook["namespaceSelector"];
                let by_label = selector["matchLabels"]["kubernetes.io/metadata.name"].as_str();
                by_label.or(selector["matchExpressions"][0]["values"][0].as_str())
            })
            .context("no webhook selects the Secrets of a namespace")?;
        let secret = json!({
            "metadata": {
                "name": "local",
                "labels": {"cluster.core.oam.dev/cluster-credential-type": "ServiceAccountToken"},
            },
            "data": {"endpoint": base64("https://127.0.0.1:1"), "token": base64("unused")},
        });
        let path = format!("/api/v1/namespaces/{namespace}/secrets?dryRun=All");
        let reply = self.request(Method::POST, &path, &secret).await?;
        ensure!(
            reply.message().contains("denied the request") || !reply.warnings().is_empty(),
            reply
        );
        Ok(())
    }
}

#[must_use]
#[derive(Clone)]
pub struct PodBuilder {
    hub: Kubeconfig,
    deployment: &'static str,
    program: PathBuf,
    server: Option<String>,
    listen: Option<SocketAddr>,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

impl PodBuilder {
    fn new(hub: &Kubeconfig, deployment: &'static str) -> Self {
        Self {
            hub: hub.clone(),
            deployment,
            program: "fleet-webhook".into(),
            server: None,
            listen: None,
            args: Vec::new(),
            env: Vec::new(),
        }
    }

    /// Another build of `fleet-webhook`, such as an earlier release.
    pub fn program(mut self, program: impl Into<PathBuf>) -> Self {
        self.program = program.into();
        self
    }

    /// An argument after the Deployment's own.
    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Makes it reach the API server through the proxy.
    pub fn through(mut self, proxy: &Proxy) -> Self {
        self.server = Some(proxy.url().into());
        self
    }

    /// Makes the webhook listen here and not at the Service's address, as behind a
    /// [`Balancer`](crate::Balancer). [`Self::start`] then waits only for readiness.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.listen = Some(address);
        self
    }

    /// Starts it and waits until it is ready and, behind the Service, until admission is enforced.
    pub async fn start(self) -> Result<Pod> {
        let pod = self.spawn().await?;
        pod.ready().await?;
        Ok(pod)
    }

    /// Starts it without waiting.
    pub async fn spawn(self) -> Result<Pod> {
        let deployment = self
            .hub
            .get(
                kinds::DEPLOYMENT,
                &format!("{SYSTEM_NAMESPACE}/{}", self.deployment),
            )
            .await?;
        let spec = &deployment["spec"]["template"]["spec"];
        let container = &spec["containers"][0];
        let mut account = self
            .hub
            .service_account(SYSTEM_NAMESPACE, text(&spec["serviceAccountName"])?)
            .await?;
        if let Some(server) = &self.server {
            account = account.with_server(server)?;
        }
        let name = unique(self.deployment);
        let admin = net::reserve()?;
        let mut cmd = Cmd::new(&self.program)
            .args(items(&container["args"]).filter_map(Value::as_str))
            .arg(format!("--kubeconfig={account}"))
            .args(&self.args)
            .env("HOSTNAME", &name);
        for (variable, value) in environment(&self.hub, container, &name).await? {
            cmd = cmd.env(variable, value);
        }
        let behind_service = self.deployment == "fleet-webhook" && self.listen.is_none();
        let listen = if behind_service {
            Some(self.hub.webhook_address().await?)
        } else {
            self.listen
        };
        if let Some(address) = listen {
            cmd = cmd.env("FLEET_LISTEN", address.to_string());
        }
        cmd = cmd.env("FLEET_ADMIN_LISTEN", admin.to_string());
        for (variable, value) in &self.env {
            cmd = cmd.env(variable, value);
        }
        Ok(Pod {
            process: cmd.spawn()?,
            name,
            admin,
            listen,
            guards: behind_service.then_some(self.hub),
        })
    }
}

/// The container's `envFrom` and `env`, in the forms that our manifests use.
async fn environment(
    hub: &Kubeconfig,
    container: &Value,
    pod: &str,
) -> Result<Vec<(String, String)>> {
    let mut variables = Vec::new();
    for source in items(&container["envFrom"]) {
        let name = format!("{SYSTEM_NAMESPACE}/{}", text(&source["secretRef"]["name"])?);
        let secret = hub.find(kinds::SECRET, &name).await?;
        ensure!(
            secret.is_some() || source["secretRef"]["optional"] == true,
            "there is no Secret {name}"
        );
        for (key, value) in secret.unwrap_or_default()["data"]
            .as_object()
            .into_iter()
            .flatten()
        {
            variables.push((key.clone(), unbase64(value)?));
        }
    }
    for variable in items(&container["env"]) {
        let value = match (
            variable["value"].as_str(),
            variable["valueFrom"]["fieldRef"]["fieldPath"].as_str(),
        ) {
            (Some(value), _) => value,
            (_, Some("metadata.name")) => pod,
            (_, Some("metadata.namespace")) => SYSTEM_NAMESPACE,
            _ => bail!("the sandbox cannot fill in {variable}"),
        };
        variables.push((text(&variable["name"])?.to_owned(), value.to_owned()));
    }
    Ok(variables)
}

/// A running replica. It dereferences to its [`Process`], for `logs`, `signal`, `stop` and `kill`.
pub struct Pod {
    process: Process,
    name: String,
    admin: SocketAddr,
    listen: Option<SocketAddr>,
    guards: Option<Kubeconfig>,
}

impl Pod {
    /// Its `HOSTNAME` and `metadata.name`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where the webhook serves TLS.
    pub fn address(&self) -> Result<SocketAddr> {
        self.listen.context("only the webhook has an address")
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.admin
    }

    /// GET on the admin port: `/healthz`, `/readyz` or `/metrics`.
    pub async fn admin(&self, path: &str) -> Result<web::Reply> {
        web::get(&format!("http://{}{path}", self.admin)).await
    }

    pub async fn metrics(&self) -> Result<String> {
        Ok(self.admin("/metrics").await?.success()?.body)
    }

    /// The sum of the series of `name` that have all `labels`, such as `rule="in-use"`; 0 if none has.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> Result<f64> {
        let mut sum = 0.0;
        for (series, value) in self
            .metrics()
            .await?
            .lines()
            .filter_map(|line| line.rsplit_once(' '))
        {
            if series.split('{').next() == Some(name)
                && labels.iter().all(|label| series.contains(label))
            {
                sum += value.parse::<f64>()?;
            }
        }
        Ok(sum)
    }

    /// Waits as [`PodBuilder::start`] does.
    pub async fn ready(&self) -> Result<()> {
        self.until("readiness", || async {
            self.admin("/readyz").await?.success()
        })
        .await?;
        match &self.guards {
            Some(hub) => {
                self.until("admission to be enforced", || hub.admission_is_enforced())
                    .await
            }
            None => Ok(()),
        }
    }

    /// Kills it if it runs, starts it again and waits for it.
    pub async fn restart(&self) -> Result<()> {
        self.respawn()?;
        self.ready().await
    }
}

impl Deref for Pod {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
