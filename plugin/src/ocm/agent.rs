//! The member's side: the operator, and the Klusterlet from which it makes the agent.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use fleet_client::found;
use fleet_core::{
    keys::{self, data, label},
    secret::SecretView,
    template::Template,
};
use fleet_registry::{DryRun, deadline::Wait};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::{Api, Client, ResourceExt, api::ListParams, core::DynamicObject};
use serde_json::{Value, json};

use super::{
    diagnosis,
    flags::Release,
    installed::{self, Installed},
    klusterlet::Klusterlet,
    names::{AGENTS, KLUSTERLET, NAMESPACE},
    steps::{Steps, unless},
};
use crate::object::{Object, conditions_of};

const FOUNDATION: Template = Template::new(
    "foundation.yaml",
    include_str!("../../templates/ocm/foundation.yaml"),
);
const OPERATOR: Template = Template::new(
    "operator.yaml",
    include_str!("../../templates/ocm/operator.yaml"),
);
const AGENT: Template = Template::new("agent.yaml", include_str!("../../templates/ocm/agent.yaml"));

/// Where the agent keeps the certificate that the hub issued.
const HUB_SECRET: &str = "hub-kubeconfig-secret";
const FOR_REAL: DryRun = DryRun::Off;

pub struct Agent {
    member: Client,
    agent_namespace: String,
    has_rival: bool,
    values: Value,
}

impl Agent {
    pub fn new(
        member: &Client,
        installed: &Installed,
        cluster: &str,
        hub_id: Option<&str>,
        release: &Release,
    ) -> Self {
        Self {
            member: member.clone(),
            agent_namespace: installed.agent_namespace().to_owned(),
            has_rival: installed.rival.is_some(),
            values: json!({
                "cluster": cluster,
                "release": release,
                "namespace": NAMESPACE,
                "labels": {label::MANAGED_BY: keys::MANAGER},
                "annotations": installed::marks(cluster, hub_id),
            }),
        }
    }

    /// The operator's namespace and the Klusterlet CRD.
    fn foundation(&self) -> Result<[Object; 2]> {
        Object::render(FOUNDATION, &self.values, &self.member)
    }

    /// Role, account, binding and Deployment.
    fn operator(&self) -> Result<[Object; 4]> {
        Object::render(OPERATOR, &self.values, &self.member)
    }

    /// The agent's namespace, the bootstrap Secret and the Klusterlet.
    fn agent_objects(&self, kubeconfig: &str) -> Result<[Object; 3]> {
        let mut values = self.values.clone();
        values["namespace"] = json!(self.agent_namespace);
        values["kubeconfig"] = json!(BASE64_STANDARD.encode(kubeconfig));
        Object::render(AGENT, &values, &self.member)
    }

    pub async fn install_operator(&self, steps: Steps<'_>, dry_run: DryRun) -> Result<()> {
        let (foundation, [role, rest @ ..]) = (self.foundation()?, self.operator()?);
        for object in &foundation {
            steps.until(|| not_terminating(object)).await?;
        }
        let write = async {
            role.apply(dry_run).await?;
            for object in &foundation {
                object.create_if_absent(dry_run).await?;
            }
            for object in &rest {
                object.apply(dry_run).await?;
            }
            anyhow::Ok(())
        };
        steps.deadline.run(write).await?;
        if dry_run.is_on() {
            return Ok(());
        }
        let [_, crd] = &foundation;
        let established = || async {
            let crd = crd.get().await?.context("the Klusterlet CRD was deleted")?;
            let missing = conditions_of(&crd).require("Established").err();
            Ok(unless(
                missing.map(|why| format!("the Klusterlet CRD: {why}")),
            ))
        };
        steps.until(established).await
    }

    /// Has an agent start afresh with this bootstrap kubeconfig. Gives its id, if that is known.
    pub async fn start(&self, steps: Steps<'_>, kubeconfig: &str) -> Result<Option<String>> {
        let [namespace, secret, klusterlet] = self.agent_objects(kubeconfig)?;
        // In this order: the operator deletes the namespace before it lets a Klusterlet go.
        for object in [&klusterlet, &namespace] {
            steps.until(|| not_terminating(object)).await?;
        }
        let write = async {
            let had_agent = klusterlet.get().await?.is_some();
            namespace.create_if_absent(FOR_REAL).await?;
            // First, so that a join cut off after this never passes for a finished one.
            found(self.secrets().delete(HUB_SECRET, &FOR_REAL.delete()).await)
                .context("cannot remove the agent's earlier certificate")?;
            secret.apply(FOR_REAL).await?;
            klusterlet.apply(FOR_REAL).await?;
            if had_agent {
                self.restarts().await?;
            }
            Klusterlet::on(&self.member)
                .await?
                .context("it was deleted at once")
        };
        let applied = steps.deadline.run(write).await?;
        Ok(applied.uid().filter(|_| applied.is_singleton()))
    }

    /// A running Pod keeps its old certificate and, for a while, its old token. The operator
    /// makes the Deployments again.
    async fn restarts(&self) -> Result<()> {
        let deployments = self.deployments(&self.agent_namespace);
        for name in AGENTS {
            found(deployments.delete(name, &FOR_REAL.delete()).await)
                .context("cannot restart the agent")?;
        }
        Ok(())
    }

    /// Done once the operator has made the agent. The Klusterlet's `Available` would not do: in
    /// Default mode it waits for the approval that comes after this.
    pub async fn applied(&self) -> Result<Wait<()>> {
        let klusterlet = Klusterlet::on(&self.member)
            .await?
            .context("the Klusterlet was deleted")?;
        let Err(why) = klusterlet.status.conditions().require("Applied") else {
            return Ok(Wait::Done(()));
        };
        let mut reasons = vec![format!("the Klusterlet: {why}")];
        reasons.extend(diagnosis::of_operator(&self.member).await);
        Ok(Wait::Because(reasons.join("; ")))
    }

    /// The PEM certificate with which the agent signs in to the hub.
    pub async fn certificate(&self) -> Result<Option<Vec<u8>>> {
        let secret = found(self.secrets().get(HUB_SECRET).await)
            .context("cannot read the agent's Secret")?;
        Ok(secret.and_then(|secret| {
            let certificate = SecretView::from(&secret).value(data::CERTIFICATE);
            certificate.map(<[u8]>::to_vec)
        }))
    }

    /// Deletes the Klusterlet, and waits for the operator to take the agent away.
    pub async fn remove(&self, steps: Steps<'_>) -> Result<()> {
        let [namespace, secret, klusterlet] = self.agent_objects("")?;
        steps.deadline.run(klusterlet.delete(FOR_REAL)).await?;
        let gone = || async {
            let Some(left) = Klusterlet::on(&self.member).await? else {
                return Ok(Wait::Done(()));
            };
            let mut reasons = vec![format!(
                "the operator has not lifted the Klusterlet's finalizer {}",
                left.finalizers().join(", ")
            )];
            reasons.extend(diagnosis::of_operator(&self.member).await);
            Ok(Wait::Because(reasons.join("; ")))
        };
        steps.until(gone).await?;
        if self.has_rival {
            return Ok(());
        }
        // An operator that never ran has removed neither.
        let tidy = async {
            secret.delete(FOR_REAL).await?;
            delete_if_ours(&namespace).await
        };
        steps.deadline.run(tidy).await
    }

    /// Removes the operator, unless another Klusterlet needs it. Gives that one's name.
    pub async fn remove_operator(&self) -> Result<Option<String>> {
        let all = ListParams::default();
        let others = found(Api::<Klusterlet>::all(self.member.clone()).list(&all).await)?;
        if let Some(other) = others.into_iter().flatten().next() {
            return Ok(Some(other.name_any()));
        }
        let ([namespace, crd], [role, rest @ ..]) = (self.foundation()?, self.operator()?);
        for object in rest.iter().rev() {
            object.delete(FOR_REAL).await?;
        }
        delete_if_ours(&crd).await?;
        // A member that has since become a hub runs its cluster manager there.
        let neighbours = self.deployments(NAMESPACE).list_metadata(&all).await?;
        if neighbours.iter().all(|one| one.name_any() == KLUSTERLET) {
            delete_if_ours(&namespace).await?;
        }
        role.delete(FOR_REAL).await?;
        Ok(None)
    }

    /// Why the agent may not be doing its part.
    pub async fn diagnose(&self) -> Result<Vec<String>> {
        diagnosis::of_agent(&self.member, &self.agent_namespace).await
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.member.clone(), &self.agent_namespace)
    }

    fn deployments(&self, namespace: &str) -> Api<Deployment> {
        Api::namespaced(self.member.clone(), namespace)
    }
}

/// What a detach has just deleted cannot be made again until it is gone.
async fn not_terminating(object: &Object) -> Result<Wait<()>> {
    let going = (object.get().await?).filter(|found| found.metadata.deletion_timestamp.is_some());
    Ok(unless(going.map(|found| {
        let conditions = conditions_of(&found);
        let holding = conditions
            .iter()
            .filter(|one| one.is_true())
            .map(ToString::to_string);
        let reasons: Vec<_> = found.finalizers().iter().cloned().chain(holding).collect();
        format!("{object} is still being deleted: {}", reasons.join(", "))
    })))
}

async fn delete_if_ours(object: &Object) -> Result<()> {
    let is_ours = |found: DynamicObject| {
        let manager = found.labels().get(label::MANAGED_BY);
        manager.is_some_and(|name| name == keys::MANAGER)
            && found.metadata.deletion_timestamp.is_none()
    };
    if object.get().await?.is_some_and(is_ours) {
        object.delete(FOR_REAL).await?;
    }
    Ok(())
}
