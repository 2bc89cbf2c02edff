//! `make demo`: a hub and two members, joined, guarded and detached with real kubectl.
//! With `--stay` (`make sandbox`) it leaves the manual's clusters running instead.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{self, CREDENTIAL_TYPE, REGISTRY, argocd};
use fleet_tests::{
    Cmd, ControlPlane, Output, crds, eventually, kinds, pod, scratch, tutorial::Tutorial,
};
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "--stay") {
        return stay().await;
    }
    heading("Start a hub and two members: real API servers on loopback");
    let (hub, east, west) = tokio::try_join!(
        ControlPlane::builder("hub").controller_manager().start(),
        ControlPlane::builder("east").controller_manager().start(),
        ControlPlane::builder("west").controller_manager().start(),
    )?;
    hub.install_crds(crds::KUBEVELA).await?;
    let shell = Shell {
        hub: &hub,
        folder: scratch::folder("demo")?,
    };
    let by_certificate = west.certificate_user("operator", "system:masters")?;
    shell.write("east.kubeconfig", &east.text()?)?;
    shell.write("west.kubeconfig", &by_certificate.text()?)?;

    heading("Install the webhook; with no kubelet here, it then runs as a plain process");
    shell
        .ok(&format!("fleet install --image {} --no-wait", pod::IMAGE))
        .await?;
    let _webhook = hub.webhook().start().await?;

    heading("Join one member by token and one by client certificate");
    shell
        .ok("fleet join east.kubeconfig --labels env=prod")
        .await?;
    shell
        .ok("fleet join west.kubeconfig --alias staging")
        .await?;
    shell.ok("fleet list").await?;

    refusals(&shell, &east).await?;
    mutation(&shell, &east).await?;

    heading("Detach, now that nothing uses them");
    shell.ok("delete application shop").await?;
    shell.ok("fleet detach east west from-git").await?;
    shell.ok("fleet list").await?;
    argocd(&shell, &east).await?;
    workloads(&shell).await?;
    heading("Done. The servers stop and their files are removed");
    Ok(())
}

async fn refusals(shell: &Shell<'_>, member: &ControlPlane) -> Result<()> {
    heading("Refused: a cluster named local, which is the hub");
    shell.write_object("local.yaml", &fixtures::cluster_secret("local", member)?)?;
    shell.refused("create -f local.yaml").await?;

    heading("Refused: a token labelled as a client certificate");
    let mut mislabelled = fixtures::cluster_secret("mislabelled", member)?;
    mislabelled["metadata"]["labels"][CREDENTIAL_TYPE] = json!("X509Certificate");
    shell.write_object("mislabelled.yaml", &mislabelled)?;
    shell.refused("create -f mislabelled.yaml").await?;

    heading("Refused: deleting a cluster that an Application uses");
    shell.write_object(
        "shop.yaml",
        &fixtures::application("default", "shop", &["east"]),
    )?;
    shell.ok("create -f shop.yaml").await?;
    shell
        .refused(&format!("delete secret east -n {REGISTRY}"))
        .await
}

async fn mutation(shell: &Shell<'_>, member: &ControlPlane) -> Result<()> {
    heading("Completed: a Secret with only our label and a kubeconfig becomes a cluster");
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "from-git", "namespace": REGISTRY, "labels": {"kubectl-fleet.dev/cluster": "true"}},
        "stringData": {"kubeconfig": member.text()?},
    });
    shell.write_object("from-git.yaml", &secret)?;
    shell.ok("create -f from-git.yaml").await?;
    shell
        .ok(&format!("describe secret from-git -n {REGISTRY}"))
        .await?;
    let stored = shell
        .hub
        .get(kinds::SECRET, &format!("{REGISTRY}/from-git"))
        .await?;
    ensure!(
        stored["data"]["endpoint"].is_string(),
        "the webhook did not complete the Secret"
    );
    Ok(())
}

async fn argocd(shell: &Shell<'_>, member: &ControlPlane) -> Result<()> {
    heading("Argo CD has a cluster of its own, and an ApplicationSet that deploys to it");
    let hub = shell.hub;
    hub.install_crds(crds::ARGOCD).await?;
    hub.ensure_namespace("argocd").await?;
    let mut cluster = argocd::cluster_secret("argocd", "prod", member)?;
    cluster["metadata"]["labels"]["env"] = json!("prod");
    hub.create(&cluster).await?;
    let set = argocd::application_set("argocd", "web", json!({"env": "prod"}));
    let application = argocd::generated(&hub.create(&set).await?, "prod", member.server());
    hub.create(&application).await?;
    shell
        .ok("get secrets,applicationsets,applications.argoproj.io -n argocd -o name")
        .await?;

    heading("Guard it where it is: nothing is joined or moved");
    shell.ok("fleet install --guard argocd --no-wait").await?;
    let delete = "delete secret cluster-prod -n argocd";
    let trial = || {
        hub.kubectl(format!("{delete} --dry-run=server"))
            .fails("is in use")
    };
    eventually("the new hook to apply", trial).await?;

    heading("Refused: a label edit that would have Argo CD delete the workloads, and a delete");
    shell
        .refused("label secret cluster-prod -n argocd env-")
        .await?;
    shell.refused(delete).await?;
    shell
        .ok("label secret cluster-prod -n argocd team=shop")
        .await
}

async fn workloads(shell: &Shell<'_>) -> Result<()> {
    heading("Protect that cluster's workloads too");
    let (hub, application) = (shell.hub, "argocd/web-prod");
    shell
        .ok("fleet install --guard workloads --no-wait")
        .await?;
    shell
        .ok("fleet protect argocd/cluster-prod --reason shop")
        .await?;
    let delete = "delete applicationset web -n argocd";
    let trial = || {
        hub.kubectl(format!("{delete} --dry-run=server"))
            .fails("would remove workloads")
    };
    eventually("the new hook to apply", trial).await?;

    heading("Held: a deletion that would empty the cluster");
    shell.refused(delete).await?;

    heading("Retire the cluster in order; no Argo CD runs here, so the demo ends the finalizer");
    shell.ok("fleet unprotect argocd/cluster-prod").await?;
    let finalize = || async {
        let metadata = &hub.get(argocd::APPLICATION, application).await?["metadata"];
        ensure!(metadata["deletionTimestamp"].is_string());
        let done = json!({"metadata": {"finalizers": null}});
        hub.patch(argocd::APPLICATION, application, &done).await
    };
    let drain = shell.ok("fleet detach argocd/cluster-prod --drain -y");
    tokio::try_join!(drain, eventually("the deletion", finalize)).map(drop)
}

async fn stay() -> Result<()> {
    heading("Start a hub and the members east and west: real API servers on loopback");
    let mut sandbox = Tutorial::start().await?;
    heading(
        "They are up until Ctrl-C. Run this in another terminal, and follow docs/get-started.md:",
    );
    println!("source '{}'", sandbox.environment().display());
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        Err(error) = sandbox.serve() => Err(error),
    }
}

fn heading(text: &str) {
    println!("\n# {text}");
}

/// Runs kubectl on the hub as someone at a terminal would see it.
struct Shell<'a> {
    hub: &'a ControlPlane,
    folder: PathBuf,
}

impl Shell<'_> {
    fn write(&self, name: &str, contents: &str) -> Result<()> {
        Ok(fs::write(self.folder.join(name), contents)?)
    }

    fn write_object(&self, name: &str, object: &Value) -> Result<()> {
        self.write(name, &serde_saphyr::to_string(object)?)
    }

    async fn ok(&self, words: &str) -> Result<()> {
        show(self.kubectl(words).ok().await?);
        Ok(())
    }

    async fn refused(&self, words: &str) -> Result<()> {
        show(self.kubectl(words).fails("denied the request").await?);
        Ok(())
    }

    fn kubectl(&self, words: &str) -> Cmd {
        println!("$ kubectl {words}");
        self.hub.kubectl(words).current_dir(&self.folder)
    }
}

fn show(output: Output) {
    print!("{}{}", output.stderr, output.stdout);
}
