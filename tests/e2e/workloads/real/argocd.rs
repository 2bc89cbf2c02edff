//! Argo CD's application controller, ApplicationSet controller and repo server deploy to real members.

use std::{fs, path::Path, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use fleet_tests::fixtures::argocd::{self, APPLICATION_SET};
use fleet_tests::objects::items;
use fleet_tests::programs::setting;
use fleet_tests::{Cmd, Kubeconfig, Process, eventually, kinds, net, scratch};
use serde_json::{Value, json};

use super::{join, require_gone, require_untouched, workload};
use crate::world::*;

/// The application controller binds every address, which is safe only where loopback is all there is.
fn require_private_network() -> Result<()> {
    let devices = fs::read_to_string("/proc/net/route")?;
    ensure!(
        devices.lines().count() <= 1,
        "run this in a network namespace without a route"
    );
    Ok(())
}

async fn start(hub: &Kubeconfig) -> Result<[Process; 4]> {
    require_private_network()?;
    let (cache, repos) = (net::reserve()?, net::reserve()?);
    let mut redis =
        Command::new(setting("FLEET_TEST_REDIS").context("FLEET_TEST_REDIS is not set")?);
    redis.args([
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        "--port",
        &cache.port().to_string(),
    ]);
    let sets = argocd::start_set_controller(hub).await?;

    let mut repo_server = argocd::component(hub, "argocd-repo-server")?;
    repo_server.args([
        "--address=127.0.0.1",
        "--metrics-address=127.0.0.1",
        "--disable-tls",
        "--client-ca-path=",
    ]);
    repo_server.args([
        format!("--port={}", repos.port()),
        format!("--redis={cache}"),
    ]);
    repo_server.arg(format!("--metrics-port={}", net::reserve()?.port()));
    repo_server.env("ARGOCD_GPG_ENABLED", "false");
    // It runs git through Argo CD's own `git-verify-wrapper.sh`, which must be on the path.
    repo_server.env("PATH", std::env::var_os("PATH").unwrap_or_default());

    let mut applications = argocd::component(hub, "argocd-application-controller")?;
    applications.args([format!("--repo-server={repos}"), format!("--redis={cache}")]);
    applications.args([
        format!("--commit-server={}", net::reserve()?),
        "--repo-server-plaintext".into(),
    ]);
    applications.arg(format!("--metrics-port={}", net::reserve()?.port()));
    applications.env("ARGOCD_FAKE_IN_CLUSTER", "true");
    Ok([
        Process::spawn(redis)?,
        Process::spawn(repo_server)?,
        Process::spawn(applications)?,
        sets,
    ])
}

/// A Git repository with a folder for each name, which holds a ConfigMap of that name.
async fn repository(names: &[&str]) -> Result<String> {
    let folder = scratch::folder("git")?;
    for name in names {
        fs::create_dir(folder.join(name))?;
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        fs::write(
            folder.join(Path::new(name).join("all.yaml")),
            manifest.to_string(),
        )?;
    }
    for words in [
        "init",
        "add .",
        "-c user.name=test -c user.email=test@example.com commit -m all",
    ] {
        Cmd::new("git")
            .words(words)
            .current_dir(&folder)
            .ok()
            .await?;
    }
    Ok(format!("file://{}", folder.display()))
}

fn set(repository: &str, name: &str, generator: Value) -> Value {
    let mut set = argocd::application_set(ARGOCD, name, json!({}));
    set["spec"]["generators"] = json!([generator]);
    let spec = &mut set["spec"]["template"]["spec"];
    spec["source"] = json!({"repoURL": repository, "path": name});
    spec["destination"]["namespace"] = json!("default");
    spec["syncPolicy"] = json!({"automated": {}});
    set
}

/// Waits until the set shows our refusal in its status, and gives that.
async fn refusal_in(hub: &Kubeconfig, name: &str) -> Result<String> {
    let look = || async {
        let set = hub
            .get(APPLICATION_SET, &format!("{ARGOCD}/{name}"))
            .await?;
        let mut messages =
            items(&set["status"]["conditions"]).filter_map(|it| it["message"].as_str());
        Ok(messages
            .find(|it| it.contains(HELD))
            .context("it shows none")?
            .to_owned())
    };
    eventually("the refusal", look).await
}

#[tokio::test]
#[ignore = "needs FLEET_TEST_ARGOCD, FLEET_TEST_REDIS and a network namespace"]
async fn accidents_are_held_until_allowed_and_a_drain_empties_a_member_or_leaves_it() -> Result<()>
{
    let World { hub, .. } = &World::on(bare_hub().await?).await?;
    let _argocd = start(hub).await?;
    let (prod, kept) = tokio::try_join!(join(hub, "prod"), join(hub, "kept"))?;
    let git = repository(&["typo", "listed", "deleted", "everywhere"]).await?;
    let selecting = |env| json!({"clusters": {"selector": {"matchLabels": {"env": env}}}});
    let listing = |elements| json!({"list": {"elements": elements}});
    let listed = json!([{"name": "prod", "server": prod.server()}]);
    for (name, generator) in [
        ("typo", selecting("prod")),
        ("listed", listing(listed)),
        ("deleted", selecting("prod")),
        ("everywhere", json!({"clusters": {}})),
    ] {
        hub.create(&set(&git, name, generator)).await?;
    }
    hub.fleet("protect prod").ok().await?;

    for (name, mistake) in [
        ("typo", Some(selecting("prdo"))),
        ("listed", Some(listing(json!([])))),
        ("deleted", None),
    ] {
        let before = workload(&prod, name).await?;
        let set = Stored(
            hub.get(APPLICATION_SET, &format!("{ARGOCD}/{name}"))
                .await?,
        );
        let refusal = match &mistake {
            Some(generator) => {
                set.patch(hub, &json!({"spec": {"generators": [generator]}}))
                    .await?;
                refusal_in(hub, name).await?
            }
            None => set.is_held(hub).await?,
        };
        require_untouched(&prod, name, &before).await?;
        let allowed = Instant::now();
        follow(hub, &refusal, "To remove them").await?;
        if mistake.is_none() {
            set.delete(hub).await?;
        }
        prod.gone(kinds::CONFIG_MAP, &format!("default/{name}"))
            .await?;
        println!(
            "{name}: held, and gone {:.1?} after the refusal's command",
            allowed.elapsed()
        );
    }

    let (_, on_kept) =
        tokio::try_join!(workload(&prod, "everywhere"), workload(&kept, "everywhere"))?;
    hub.fleet("unprotect prod").ok().await?;
    let drained = hub.fleet("detach prod --drain -y").ok().await?;
    require_gone(&prod, "everywhere").await?;
    require_untouched(&kept, "everywhere", &on_kept).await?;
    let left = hub
        .fleet("detach kept --drain --keep-workloads -y")
        .ok()
        .await?;
    for name in ["prod", "kept"] {
        hub.gone(kinds::SECRET, &format!("{ARGOCD}/fleet-cluster-{name}"))
            .await?;
    }
    require_untouched(&kept, "everywhere", &on_kept).await?;
    require_gone(&prod, "everywhere").await?;
    let applications = hub.list(argocd::APPLICATION, ARGOCD).await?;
    ensure!(
        applications
            .iter()
            .map(|it| &it["metadata"]["name"])
            .eq(["everywhere-in-cluster"].iter())
    );
    println!(
        "{drained}\n{left}\ndrains took {:.1?} and {:.1?}",
        drained.elapsed, left.elapsed
    );
    Ok(())
}
