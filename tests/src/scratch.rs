//! The process's temporary folder and child processes, and the watchdog that removes both.
//!
//! Destructors do not run for a `static`, on Ctrl-C or on SIGKILL. So every child joins one process
//! group, and a shell outside that group waits on a pipe from this process. However this process
//! ends, the kernel closes the pipe, and the shell kills the group and removes the folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

use crate::background::Once;

// A dying child can still create a file, hence the second pass.
const WATCHDOG: &str = r#"
trap '' HUP INT TERM
read -r _
kill -s KILL -- "-$1"
rm -rf "$2"
sleep 1
rm -rf "$2"
"#;

struct Scratch {
    root: PathBuf,
    group: i32,
    _pipes: [Child; 2],
}

fn scratch() -> Result<&'static Scratch> {
    static SCRATCH: Once<Scratch> = Once::new();
    SCRATCH.get(|| {
        let root = tempfile::Builder::new().prefix("fleet-sandbox-").tempdir();
        let root = root.context("creating the sandbox's temporary folder")?;
        // PostgreSQL runs as another user, who must be able to reach its own folder in here.
        fs::set_permissions(root.path(), fs::Permissions::from_mode(0o711))?;
        // The leader keeps the group's id in use while there is no other child.
        let leader = on_a_pipe(&mut Command::new("cat"))?;
        let group = i32::try_from(leader.id())?;
        let watchdog = on_a_pipe(
            Command::new("sh")
                .args(["-c", WATCHDOG, "fleet-sandbox-watchdog", &group.to_string()])
                .arg(root.path()),
        )?;
        Ok(Scratch {
            root: root.keep(),
            group,
            _pipes: [leader, watchdog],
        })
    })
}

fn on_a_pipe(command: &mut Command) -> Result<Child> {
    command
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .context("starting the sandbox's watchdog")
}

/// Makes the command's process, and those it starts, end with this one.
pub(crate) fn adopt(command: &mut Command) -> Result<()> {
    command.process_group(scratch()?.group);
    Ok(())
}

/// The folder that holds every other, and is removed when this process ends.
pub fn root() -> Result<&'static Path> {
    Ok(&scratch()?.root)
}

/// A new, empty folder that only its owner can enter.
pub fn folder(label: &str) -> Result<PathBuf> {
    let path = root()?.join(unique(label));
    fs::create_dir(&path).with_context(|| format!("creating {}", path.display()))?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
    Ok(path)
}

/// A new file of this name, in a folder of its own.
pub fn file(name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
    let path = folder("file")?.join(name);
    fs::write(&path, contents).with_context(|| format!("writing {}", path.display()))?;
    Ok(path)
}

/// A name that no other call returns. All have one length, so none is a prefix of another.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}-{:05}", NEXT.fetch_add(1, Ordering::Relaxed))
}
