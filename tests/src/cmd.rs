//! Running a program as a user would, but with a clean environment and a throwaway home.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::background::Once;
use crate::{PATIENCE, Process, programs, scratch};

/// A command line. A bare program name is looked up among our binaries, then kubectl, then on `PATH`.
#[derive(Clone)]
#[must_use = "a command does nothing until it is run"]
pub struct Cmd {
    program: OsString,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    stdin: Option<Vec<u8>>,
    folder: Option<PathBuf>,
    limit: Duration,
}

impl Cmd {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let program = program.as_ref().into();
        Self {
            program,
            args: Vec::new(),
            env: Vec::new(),
            stdin: None,
            folder: None,
            limit: PATIENCE,
        }
    }

    /// `kubectl WORDS…`, with no kubeconfig.
    pub fn kubectl(words: impl AsRef<str>) -> Self {
        Self::new("kubectl").words(words)
    }

    /// Adds arguments, split at white space. There is no quoting: use [`Self::arg`].
    pub fn words(self, words: impl AsRef<str>) -> Self {
        self.args(words.as_ref().split_whitespace())
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = Some(input.into());
        self
    }

    /// Where it runs, instead of in its home.
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.folder = Some(folder.as_ref().into());
        self
    }

    /// How long [`Self::run`] waits, instead of [`PATIENCE`].
    pub fn limit(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Runs it to its end, whatever its exit code.
    pub async fn run(self) -> Result<Output> {
        let mut command = self.command()?;
        scratch::adopt(&mut command)?;
        let mut command = tokio::process::Command::from(command);
        command.stdin(self.input()?).kill_on_drop(true);
        let started = Instant::now();
        let output = tokio::time::timeout(self.limit, command.output())
            .await
            .with_context(|| format!("`{self}` still ran after {:?}", self.limit))?
            .with_context(|| format!("running `{self}`"))?;
        Ok(Output {
            elapsed: started.elapsed(),
            command: self.to_string(),
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    /// Runs it, and requires exit code 0.
    pub async fn ok(self) -> Result<Output> {
        self.run().await?.exited(0)
    }

    /// Runs it, and requires exit code 1 with `message` on standard error.
    pub async fn fails(self, message: &str) -> Result<Output> {
        self.run().await?.exited(1)?.stderr_has(message)
    }

    /// Starts it in the background. kubectl becomes its plugin, so a signal reaches ours.
    pub fn spawn(self) -> Result<Process> {
        Process::spawn_with_stdin(self.command()?, self.input()?)
    }

    fn input(&self) -> Result<Stdio> {
        Ok(match &self.stdin {
            Some(input) => File::open(scratch::file("stdin", input)?)?.into(),
            None => Stdio::null(),
        })
    }

    fn command(&self) -> Result<Command> {
        let home = scratch::folder("home")?;
        let mut command = Command::new(&self.program);
        command
            .args(&self.args)
            .current_dir(self.folder.as_ref().unwrap_or(&home))
            .env_clear()
            .env("PATH", search_path()?)
            .env("HOME", &home)
            .env("TMPDIR", &home)
            // Shared, or kubectl would discover the whole API on every run.
            .env("KUBECACHEDIR", scratch::root()?.join("kubectl-cache"))
            .envs(self.env.iter().cloned());
        Ok(command)
    }
}

/// The `PATH` that commands get.
pub fn search_path() -> Result<&'static OsStr> {
    static PATH: Once<OsString> = Once::new();
    let path = PATH.get(|| {
        let kubectl = scratch::folder("kubectl")?;
        std::os::unix::fs::symlink(programs::kubernetes("kubectl")?, kubectl.join("kubectl"))?;
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let ours = [programs::built_folder()?.to_owned(), kubectl];
        Ok(std::env::join_paths(
            ours.into_iter().chain(std::env::split_paths(&inherited)),
        )?)
    })?;
    Ok(path)
}

impl fmt::Display for Cmd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.program.display())?;
        self.args
            .iter()
            .try_for_each(|arg| write!(f, " {}", arg.display()))
    }
}

/// What a command did. The checks chain, and a failed one shows all of it.
#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
}

impl Output {
    pub fn exited(self, code: i32) -> Result<Self> {
        ensure!(
            self.code == Some(code),
            "expected exit code {code} from {self}"
        );
        Ok(self)
    }

    pub fn stdout_has(self, text: &str) -> Result<Self> {
        ensure!(
            self.stdout.contains(text),
            "expected {text:?} on stdout of {self}"
        );
        Ok(self)
    }

    pub fn stderr_has(self, text: &str) -> Result<Self> {
        ensure!(
            self.stderr.contains(text),
            "expected {text:?} on stderr of {self}"
        );
        Ok(self)
    }

    /// Requires that `text` is on neither stream.
    pub fn lacks(self, text: &str) -> Result<Self> {
        ensure!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "expected no {text:?} from {self}"
        );
        Ok(self)
    }

    /// Standard output as JSON.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("expected JSON from {self}"))
    }

    /// Standard output as YAML documents.
    pub fn yaml(&self) -> Result<Vec<Value>> {
        serde_saphyr::from_multiple(&self.stdout)
            .with_context(|| format!("expected YAML from {self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            command,
            code,
            stdout,
            stderr,
            ..
        } = self;
        let code = code.map_or("a signal".into(), |code| code.to_string());
        write!(
            f,
            "`{command}`, which ended with {code}\n--- stdout\n{stdout}--- stderr\n{stderr}"
        )
    }
}
