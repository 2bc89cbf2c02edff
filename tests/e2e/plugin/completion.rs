//! Tab completion, through kubectl's own protocol.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::Result;
use fleet_tests::{Cmd, cmd::search_path, scratch};

use crate::world::{World, registry};

#[tokio::test]
async fn kubectl_completes_commands_flags_and_live_names() -> Result<()> {
    let (registry, World { hub, member, .. }) = registry().await?;
    for name in ["prod-eu", "prod-us", "staging"] {
        registry.store(name, member, |_| {}).await?;
    }
    let script = scratch::file(
        "kubectl_complete-fleet",
        registry.fleet("completion").ok().await?.stdout,
    )?;
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755))?;
    let path = std::env::join_paths(
        std::env::split_paths(search_path()?).chain(script.parent().map(Into::into)),
    )?;

    let connection = format!("--kubeconfig {hub} -n {}", registry.namespace);
    for (words, typed, expected) in [
        (String::new(), "de", vec!["detach", "describe"]),
        ("join".to_owned(), "--all-", vec!["--all-contexts"]),
        ("list -o".to_owned(), "w", vec!["wide"]),
        (
            format!("detach {connection}"),
            "pr",
            vec!["prod-eu", "prod-us"],
        ),
        (
            format!("labels add {connection}"),
            "",
            vec!["prod-eu", "prod-us", "staging"],
        ),
        ("describe --kubeconfig absent".to_owned(), "", vec![]),
    ] {
        let output = Cmd::kubectl(format!("__complete fleet {words}"))
            .arg(typed)
            .env("PATH", &path)
            .ok()
            .await?;
        let mut candidates: Vec<_> = output
            .stdout
            .lines()
            .filter_map(|line| line.split('\t').next())
            .collect();
        assert_eq!(candidates.pop(), Some(":4"), "{output}");
        assert_eq!(candidates, expected, "{output}");
    }
    Ok(())
}

#[tokio::test]
async fn help_and_version_say_what_this_is() -> Result<()> {
    Cmd::kubectl("fleet join --help")
        .ok()
        .await?
        .stdout_has("Usage: kubectl fleet join")?
        .stdout_has("Examples:")?
        .stdout_has("`kubectl fleet options` lists")?
        .lacks("--client-key")?;
    let options = Cmd::kubectl("fleet options").ok().await?;
    options
        .stdout_has("--context")?
        .stdout_has("--client-key")?;
    Cmd::kubectl("fleet version")
        .ok()
        .await?
        .stdout_has("kubectl-fleet v")?;
    Cmd::kubectl("fleet list")
        .fails("no kubeconfig names a hub")
        .await?;
    Ok(())
}
