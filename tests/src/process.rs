//! A child process with its output in a file. It ends when dropped, or with this process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};

use crate::background::lock;
use crate::{eventually, scratch};

pub struct Process {
    name: String,
    log: PathBuf,
    command: Mutex<Command>,
    child: Mutex<Child>,
}

impl Process {
    pub fn spawn(command: Command) -> Result<Self> {
        Self::spawn_with_stdin(command, Stdio::null())
    }

    pub(crate) fn spawn_with_stdin(mut command: Command, stdin: Stdio) -> Result<Self> {
        let program = Path::new(command.get_program());
        let name = program
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let log = scratch::file(&format!("{name}.log"), "")?;
        let output = File::options().append(true).open(&log)?;
        command
            .stdin(stdin)
            .stdout(output.try_clone()?)
            .stderr(output);
        scratch::adopt(&mut command)?;
        let child = command
            .spawn()
            .with_context(|| format!("starting {name}"))?;
        Ok(Self {
            name,
            log,
            command: Mutex::new(command),
            child: Mutex::new(child),
        })
    }

    pub fn id(&self) -> u32 {
        lock(&self.child).id()
    }

    /// Standard output and error so far, of every run.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_file(&self) -> &Path {
        &self.log
    }

    /// How it ended, or `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().ok().flatten()
    }

    /// Sends a signal by name, such as `TERM`, `INT`, `STOP` or `CONT`, unless it has ended.
    pub fn signal(&self, signal: &str) -> Result<()> {
        // While the lock is held nobody reaps the child, so its id cannot become another's.
        let mut child = lock(&self.child);
        if child.try_wait()?.is_none() {
            let sent = Command::new("sh")
                .args([
                    "-c",
                    r#"kill -s "$0" "$1""#,
                    signal,
                    &child.id().to_string(),
                ])
                .status()?;
            ensure!(sent.success(), "could not send {signal} to {}", self.name);
        }
        Ok(())
    }

    pub async fn wait(&self) -> Result<ExitStatus> {
        let what = format!("{} to exit", self.name);
        let exited = eventually(&what, || async { self.status().context("it still runs") });
        exited.await.with_context(|| self.last_words())
    }

    /// SIGTERM, then waits.
    pub async fn stop(&self) -> Result<ExitStatus> {
        self.signal("TERM")?;
        self.wait().await
    }

    /// SIGKILL, then waits.
    pub fn kill(&self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Runs the same command again, killing the last run if it has not ended.
    pub fn respawn(&self) -> Result<()> {
        self.kill();
        let child = lock(&self.command).spawn();
        *lock(&self.child) = child.with_context(|| format!("starting {} again", self.name))?;
        Ok(())
    }

    /// [`eventually`], but it gives up at once if the process ends, and quotes its log.
    pub async fn until<T, F>(&self, what: &str, attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let ended = async {
            loop {
                if let Some(status) = self.status() {
                    return anyhow!("{} ended ({status}) while waiting for {what}", self.name);
                }
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = eventually(what, attempt) => outcome,
            error = ended => Err(error),
        };
        outcome.map_err(|error| anyhow!("{error:#}\n{}", self.last_words()))
    }

    /// Waits until its output contains `text`.
    pub async fn logged(&self, text: &str) -> Result<()> {
        let seen = || {
            self.logs()
                .contains(text)
                .then_some(())
                .context("not logged")
        };
        let what = format!("{text:?} in the log");
        let waited = self.until(&what, || async { seen() }).await;
        // It may have written the text and ended between two looks.
        seen().or(waited)
    }

    fn last_words(&self) -> String {
        let logs = self.logs();
        let lines: Vec<&str> = logs.lines().collect();
        let tail = &lines[lines.len().saturating_sub(30)..];
        format!("the log of {} ends:\n{}", self.name, tail.join("\n"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs a tool to its end, blocking, and returns its standard output.
pub(crate) fn run_tool(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    scratch::adopt(command)?;
    let output = command
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("running {name}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{name} failed ({}): {}",
        output.status,
        stderr.trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
