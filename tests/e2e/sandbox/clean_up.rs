//! However a process ends, its sandbox goes with it. Each test runs itself again as that process.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use fleet_tests::{ControlPlane, Process, Shared, eventually, scratch};

const ROLE: &str = "FLEET_TEST_OWNER_OF_A_SANDBOX";

/// Starts a sandbox in a `static`, says so, and ends as it is told to.
async fn own_a_sandbox(with_control_plane: bool) -> Result<()> {
    static HELD: Shared<(Process, Option<ControlPlane>)> = Shared::new();
    HELD.get(async move || {
        let mut parent = Command::new("sh");
        parent
            .args(["-c", "sleep 600 & echo forked; wait"])
            .current_dir(scratch::folder("child")?);
        let parent = Process::spawn(parent)?;
        parent.logged("forked").await?;
        if with_control_plane {
            return Ok((
                parent,
                Some(
                    ControlPlane::builder("doomed")
                        .controller_manager()
                        .start()
                        .await?,
                ),
            ));
        }
        Ok((parent, None))
    })
    .await?;
    println!("\nthe sandbox is up");
    let order = std::io::stdin().lines().next().context("no order")??;
    assert_eq!(order, "succeed");
    Ok(())
}

/// The names of the live processes that run in `folder` or name it in their arguments.
fn processes_in(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let process = entry?.path();
        let runs_in_it =
            fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(folder));
        let arguments = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
        if runs_in_it || arguments.contains(&*folder.to_string_lossy()) {
            names.push(
                fs::read_to_string(process.join("comm"))
                    .unwrap_or_default()
                    .trim()
                    .to_owned(),
            );
        }
    }
    Ok(names)
}

enum End {
    Order(&'static str),
    /// Sent to the owner's whole process group, as a terminal or a CI runner does.
    Signal(&'static str),
}

async fn nothing_is_left(end: End, programs: &[&str]) -> Result<()> {
    if std::env::var_os(ROLE).is_some() {
        return own_a_sandbox(programs.contains(&"etcd")).await;
    }
    let temporary = scratch::folder("owner")?;
    let mut owner = Command::new("env")
        // A shell that starts the tests in the background has them ignore SIGINT.
        .arg("--default-signal=INT")
        .arg(std::env::current_exe()?)
        .args([
            "--exact",
            "--nocapture",
            std::thread::current().name().context("no test name")?,
        ])
        .env(ROLE, "1")
        .env("TMPDIR", &temporary)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut lines = BufReader::new(owner.stdout.take().context("no stdout")?)
        .lines()
        .map_while(Result::ok);
    ensure!(
        lines.any(|line| line == "the sandbox is up"),
        "the owner ended early"
    );
    eventually("every program to run", || async {
        let running = processes_in(&temporary)?;
        ensure!(
            programs
                .iter()
                .all(|program| running.iter().any(|name| name == program)),
            "{running:?}"
        );
        Ok(())
    })
    .await?;

    let mut stdin = owner.stdin.take().context("no stdin")?;
    match end {
        End::Order(order) => writeln!(stdin, "{order}")?,
        End::Signal(signal) => {
            let kill = format!("kill -s {signal} -- -{}", owner.id());
            ensure!(Command::new("sh").args(["-c", &kill]).status()?.success());
        }
    }
    let status = eventually("the owner to end", || {
        let status = owner.try_wait();
        async { status?.context("it still runs") }
    })
    .await?;
    assert_eq!(status.success(), matches!(end, End::Order("succeed")));
    eventually("the sandbox to go", || async {
        let running = processes_in(&temporary)?;
        ensure!(running.is_empty(), "still running: {running:?}");
        ensure!(
            fs::read_dir(&temporary)?.next().is_none(),
            "its folder is left"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn nothing_is_left_after_success() -> Result<()> {
    nothing_is_left(End::Order("succeed"), &["sleep"]).await
}

#[tokio::test]
async fn nothing_is_left_after_a_failed_test() -> Result<()> {
    nothing_is_left(End::Order("fail"), &["sleep"]).await
}

#[tokio::test]
async fn nothing_is_left_after_ctrl_c() -> Result<()> {
    nothing_is_left(End::Signal("INT"), &["sleep"]).await
}

#[tokio::test]
async fn nothing_of_a_control_plane_is_left_after_sigkill() -> Result<()> {
    nothing_is_left(
        End::Signal("KILL"),
        &["sleep", "etcd", "kube-apiserver", "kube-controller"],
    )
    .await
}
