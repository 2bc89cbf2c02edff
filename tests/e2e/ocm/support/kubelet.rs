//! The kubelet's job on a member: whatever runs there runs because a Deployment asks for it, with
//! that one's arguments and ServiceAccount, and starts again if it ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use fleet_tests::objects::{items, text};
use fleet_tests::{Kubeconfig, Process, background, kinds};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use super::real::Programs;
use crate::stand_in;

/// It stops when dropped.
pub enum Container {
    Task(JoinHandle<Result<()>>),
    Process(Box<Process>),
}

/// Which Deployments get a Pod.
#[derive(Clone, Copy, Default)]
pub enum Runs {
    #[default]
    Everything,
    OperatorOnly,
    Nothing,
}

#[derive(Default)]
struct Node {
    runs: Runs,
    /// By the Deployment's UID and generation.
    pods: BTreeMap<String, Container>,
}

pub struct Kubelet {
    member: Kubeconfig,
    node: Arc<Mutex<Node>>,
    _sync: Container,
}

impl Kubelet {
    pub fn start(member: &Kubeconfig) -> Result<Self> {
        let node = Arc::<Mutex<Node>>::default();
        let (shared, admin) = (node.clone(), member.clone());
        let sync = async move {
            loop {
                stand_in::pause(shared.lock().await.sync(&admin).await).await;
            }
        };
        Ok(Self {
            member: member.clone(),
            node,
            _sync: Container::task(sync)?,
        })
    }

    /// When this returns, nothing else runs.
    pub async fn run(&self, runs: Runs) -> Result<()> {
        self.node.lock().await.runs = runs;
        let synced = || async { self.node.lock().await.sync(&self.member).await };
        fleet_tests::eventually("the Pods to follow", synced).await
    }
}

impl Node {
    async fn sync(&mut self, member: &Kubeconfig) -> Result<()> {
        let mut wanted = BTreeMap::new();
        for deployment in member.list(kinds::DEPLOYMENT, "").await? {
            let metadata = &deployment["metadata"];
            let runs = deployment["spec"]["replicas"] != 0
                && match self.runs {
                    Runs::Everything => true,
                    Runs::OperatorOnly => metadata["name"] == "klusterlet",
                    Runs::Nothing => false,
                };
            report(member, &deployment, runs).await?;
            if runs {
                wanted.insert(
                    format!("{} {}", metadata["uid"], metadata["generation"]),
                    deployment,
                );
            }
        }
        self.pods
            .retain(|key, pod| wanted.contains_key(key) && !pod.has_ended());
        wanted.retain(|key, _| !self.pods.contains_key(key));
        for (key, deployment) in wanted {
            // It cannot start while its account or its Secret is missing.
            if let Ok(pod) = start(member, &deployment).await {
                self.pods.insert(key, pod);
            }
        }
        Ok(())
    }
}

async fn report(member: &Kubeconfig, deployment: &Value, runs: bool) -> Result<()> {
    let (count, status, reason) = match runs {
        true => (1, "True", "MinimumReplicasAvailable"),
        false => (0, "False", "MinimumReplicasUnavailable"),
    };
    if deployment["status"]["conditions"][0]["status"] != status {
        let conditions = json!([{"type": "Available", "status": status, "reason": reason}]);
        let status = json!({"replicas": count, "readyReplicas": count, "availableReplicas": count, "conditions": conditions});
        member
            .patch_status(kinds::DEPLOYMENT, &stand_in::name_of(deployment)?, &status)
            .await?;
    }
    Ok(())
}

async fn start(member: &Kubeconfig, deployment: &Value) -> Result<Container> {
    let namespace = text(&deployment["metadata"]["namespace"])?;
    let pod = &deployment["spec"]["template"]["spec"];
    let account = member
        .service_account(namespace, text(&pod["serviceAccountName"])?)
        .await?;
    if let Some(programs) = Programs::given()
        && let Some(container) = programs.pod(member, &account, namespace, pod).await?
    {
        return Ok(container);
    }
    let args = items(&pod["containers"][0]["args"]).filter_map(Value::as_str);
    Container::task(stand_in::run(
        args.map(str::to_owned).collect(),
        account,
        member.clone(),
    ))
}

impl Container {
    pub fn task(work: impl Future<Output = Result<()>> + Send + 'static) -> Result<Self> {
        Ok(Self::Task(background::runtime()?.spawn(work)))
    }

    fn has_ended(&self) -> bool {
        match self {
            Self::Task(task) => task.is_finished(),
            Self::Process(process) => process.status().is_some(),
        }
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if let Self::Task(task) = self {
            task.abort();
        }
    }
}
