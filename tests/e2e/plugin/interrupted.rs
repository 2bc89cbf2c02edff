//! Ctrl-C on a terminal.

use anyhow::Result;
use fleet_tests::{Cmd, net, scratch};

use crate::world::{World, registry};

#[tokio::test]
async fn ctrl_c_during_a_join_clears_the_progress_bar() -> Result<()> {
    const ERASE_LINE: &str = "\x1b[2K";
    let (registry, World { member, .. }) = registry().await?;
    let listeners = [net::Hung::start()?, net::Hung::start()?];
    let first = member.with_server(&listeners[0].url())?.with_name("a")?;
    let second = member.with_server(&listeners[1].url())?.with_name("b")?;
    // The key is pressed once the bar is on the screen.
    let session = format!(
        "touch screen; {{ until grep -q 0/2 screen; do sleep 0.05; done; printf '\\3'; }} | \\
         script -qefc 'exec kubectl-fleet join {first} {second} -y' screen"
    );
    let screen = Cmd::new("sh")
        .args(["-c", &session])
        .current_dir(scratch::folder("terminal")?)
        .env("TERM", "xterm")
        .env("KUBECONFIG", registry.hub.path())
        .env("FLEET_NAMESPACE", &registry.namespace);
    let screen = screen.run().await?.exited(130)?.stdout;
    assert!(screen.rfind(ERASE_LINE) > screen.rfind("0/2"), "{screen:?}");
    Ok(())
}
