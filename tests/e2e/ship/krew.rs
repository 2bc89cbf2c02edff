//! Real krew, from the folder in `FLEET_TEST_KREW`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fleet_tests::{Cmd, ControlPlane, FileServer, kinds, programs, scratch};

use crate::{make, required};

/// A user who has krew and kubectl, a release to install, and no other copy of our plugin.
struct User {
    root: PathBuf,
    path: String,
    dist: PathBuf,
    releases: FileServer,
}

impl User {
    async fn new() -> Result<Self> {
        let (root, tools, dist) = (
            scratch::folder("krew")?,
            scratch::folder("tools")?,
            scratch::folder("dist")?,
        );
        std::os::unix::fs::symlink(programs::kubernetes("kubectl")?, tools.join("kubectl"))?;
        // A script, since the validator drops the variable that keeps krew from looking for upgrades.
        let krew = Path::new(&required("FLEET_TEST_KREW")?).join("krew");
        let script = format!(
            "#!/bin/sh\nKREW_NO_UPGRADE_CHECK=1 exec '{}' \"$@\"\n",
            krew.display()
        );
        fs::write(tools.join("kubectl-krew"), script)?;
        fs::set_permissions(
            tools.join("kubectl-krew"),
            fs::Permissions::from_mode(0o755),
        )?;

        let path = format!("{}/bin:{}:/usr/bin:/bin", root.display(), tools.display());
        let user = Self {
            root,
            path,
            releases: FileServer::start(&dist)?,
            dist,
        };
        user.make("dist")?.ok().await?;
        // With an index of its own, krew does not fetch the central one.
        user.kubectl("krew index add ours")
            .arg(user.dist.join("index"))
            .ok()
            .await?;
        Ok(user)
    }

    fn runs(&self, cmd: Cmd) -> Cmd {
        cmd.env("PATH", &self.path).env("KREW_ROOT", &self.root)
    }

    fn kubectl(&self, words: &str) -> Cmd {
        self.runs(Cmd::kubectl(words))
    }

    fn make(&self, target: &str) -> Result<Cmd> {
        Ok(self
            .runs(make(target, &self.dist)?)
            .env("RELEASE_URL", self.releases.url()))
    }
}

#[tokio::test]
#[ignore = "needs krew and validate-krew-manifest in the folder FLEET_TEST_KREW"]
async fn the_validator_accepts_the_manifest_and_installs_from_it() -> Result<()> {
    let user = User::new().await?;
    let validator =
        Cmd::new(Path::new(&required("FLEET_TEST_KREW")?).join("validate-krew-manifest"));
    user.runs(validator)
        .arg("-manifest")
        .arg(user.dist.join("fleet.yaml"))
        .ok()
        .await?;
    assert!(user.releases.requests() > 0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs krew in the folder FLEET_TEST_KREW"]
async fn the_plugin_from_a_custom_index_joins_and_detaches_a_member() -> Result<()> {
    let (user, hub, member) = tokio::try_join!(
        User::new(),
        ControlPlane::start("hub"),
        ControlPlane::start("member")
    )?;
    user.kubectl("fleet version")
        .fails("unknown command")
        .await?;
    user.kubectl("krew install ours/fleet").ok().await?;

    let fleet = |words: &str| {
        user.kubectl("fleet")
            .words(words)
            .env("KUBECONFIG", hub.path())
    };
    fleet("join").arg(member.path()).ok().await?;
    hub.get(kinds::SECRET, "vela-system/member").await?;
    fleet("detach member").ok().await?;
    assert_eq!(hub.find(kinds::SECRET, "vela-system/member").await?, None);
    Ok(())
}

#[tokio::test]
#[ignore = "needs krew in the folder FLEET_TEST_KREW"]
async fn make_install_replaces_our_plugin_but_not_another_of_its_name() -> Result<()> {
    let user = User::new().await?;
    for _ in 0..2 {
        user.make("install")?
            .ok()
            .await?
            .stderr_has("Installed plugin: fleet")?;
    }
    user.kubectl("fleet version").ok().await?;
    assert_eq!(user.releases.requests(), 0);

    let receipt = user.root.join("receipts/fleet.yaml");
    let unrelated = fs::read_to_string(&receipt)?.replace("kubectl-fleet_v", "overview_v");
    fs::write(&receipt, &unrelated)?;
    user.make("install")?
        .run()
        .await?
        .exited(2)?
        .stderr_has("kubectl krew uninstall fleet")?;
    assert_eq!(fs::read_to_string(&receipt)?, unrelated);
    Ok(())
}
