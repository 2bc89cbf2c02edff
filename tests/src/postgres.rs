//! A real PostgreSQL on loopback, with TLS. Under root it runs as `nobody`.
//!
//! It is not a [`Process`](crate::Process), because SIGKILL would leave its shared memory behind
//! and its children to notice by themselves. It is told to quit instead, by a shell that waits on
//! a pipe from this process: the pipe closes on `stop`, on drop and however this process ends.

mod programs;

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgPool};

use crate::background::lock;
use crate::pki::{self, Authority};
use crate::process::run_tool;
use crate::{PATIENCE, eventually, net, scratch, unique};

const NOBODY: u32 = 65534;
const ADMIN: &str = "admin";

const SUPERVISOR: &str = r#"
exec 3<&0 </dev/null
(read -r _ <&3; kill -s QUIT 0) &
exec "$@" 3<&-
"#;

/// SCRAM is slow in a debug build, so the tests' own user is spared it.
const ACCESS: &str =
    "host all admin 127.0.0.0/8 password\nhost all all 127.0.0.0/8 scram-sha-256\n";

/// It stops when dropped.
pub struct Postgres {
    address: SocketAddr,
    ca: Authority,
    password: String,
    folder: PathBuf,
    programs: PathBuf,
    user: Option<u32>,
    server: Mutex<Option<Child>>,
}

/// An empty database, and the user who owns it and is no superuser.
pub struct Database {
    /// The name of both.
    pub name: String,
    pub password: String,
    admin: PgConnectOptions,
}

impl Postgres {
    /// Its certificate is for 127.0.0.1 alone, and it takes connections without TLS too.
    pub async fn start() -> Result<Self> {
        let folder = scratch::folder("postgres")?;
        let user = (folder.metadata()?.uid() == 0).then_some(NOBODY);
        let postgres = Self {
            address: net::reserve()?,
            ca: Authority::new("PostgreSQL sandbox CA")?,
            password: pki::random_token()?,
            programs: programs::folder(user.is_some())?,
            folder,
            user,
            server: Mutex::default(),
        };
        let postgres =
            tokio::task::spawn_blocking(|| postgres.initialise().map(|()| postgres)).await??;
        postgres.restart().await?;
        Ok(postgres)
    }

    fn initialise(&self) -> Result<()> {
        chown(&self.folder, self.user, self.user)?;
        self.write("password", &self.password)?;
        run_tool(self.command(self.programs.join("initdb")).args([
            "--pgdata=data",
            "--username",
            ADMIN,
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        ]))?;
        let pair = self.ca.server(&["127.0.0.1"])?;
        self.write("data/server.crt", &pair.certificate)?;
        self.write("data/server.key", &pair.key)?;
        self.write("data/pg_hba.conf", ACCESS)?;
        let settings = format!(
            "listen_addresses = '{}'\nport = {}\nunix_socket_directories = ''\nssl = on\nfsync = off\n\
             dynamic_shared_memory_type = mmap\n",
            self.address.ip(),
            self.address.port()
        );
        self.write("data/postgresql.conf", &settings)
    }

    fn write(&self, name: &str, contents: &str) -> Result<()> {
        let path = self.folder.join(name);
        fs::write(&path, contents)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        Ok(chown(&path, self.user, self.user)?)
    }

    fn command(&self, program: impl Into<PathBuf>) -> Command {
        let mut command = Command::new(program.into());
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("LC_ALL", "C")
            .current_dir(&self.folder);
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Ends it as a crash would, and returns once all its processes have gone. The data stays.
    pub fn stop(&self) {
        if let Some(mut server) = lock(&self.server).take() {
            drop(server.stdin.take());
            let _ = server.wait();
        }
    }

    /// Stops it if it runs, and starts it again with the same address and data.
    pub async fn restart(&self) -> Result<()> {
        self.stop();
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.folder.join("log"))?;
        let server = self
            .command("/bin/sh")
            .args(["-c", SUPERVISOR, "fleet-sandbox-postgres"])
            .arg(self.programs.join("postgres"))
            .args(["-D", "data"])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn();
        *lock(&self.server) = Some(server.context("starting PostgreSQL")?);
        let exit = eventually("PostgreSQL to be ready", || async {
            let exit = lock(&self.server)
                .as_mut()
                .and_then(|server| server.try_wait().ok()?);
            if exit.is_none() {
                self.admin("postgres").connect().await?;
            }
            Ok(exit)
        });
        match exit.await.with_context(|| self.logs())? {
            Some(status) => bail!("PostgreSQL ended ({status}):\n{}", self.logs()),
            None => Ok(()),
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// It signed the server's certificate.
    pub fn ca(&self) -> &Authority {
        &self.ca
    }

    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join("log")).unwrap_or_default()).into_owned()
    }

    fn admin(&self, database: &str) -> PgConnectOptions {
        PgConnectOptions::new_without_pgpass()
            .host(&self.address.ip().to_string())
            .hostaddr(self.address.ip())
            .port(self.address.port())
            .ssl_mode(sqlx::postgres::PgSslMode::Disable)
            .username(ADMIN)
            .password(&self.password)
            .database(database)
    }

    pub async fn database(&self) -> Result<Database> {
        self.database_with(&pki::random_token()?, "UTF8").await
    }

    /// [`Self::database`] with this password and encoding.
    pub async fn database_with(&self, password: &str, encoding: &str) -> Result<Database> {
        let name = unique("search").replace('-', "_");
        let mut admin = self.admin("postgres").connect().await?;
        for statement in [
            format!(
                "CREATE USER {name} PASSWORD '{}'",
                password.replace('\'', "''")
            ),
            format!("CREATE DATABASE {name} OWNER {name} TEMPLATE template0 ENCODING '{encoding}'"),
        ] {
            admin.execute(AssertSqlSafe(statement)).await?;
        }
        Ok(Database {
            admin: self.admin(&name),
            name,
            password: password.to_owned(),
        })
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Database {
    /// Its owner's `DATABASE_URL`.
    pub fn url(&self) -> String {
        let password: String = self
            .password
            .bytes()
            .map(|byte| format!("%{byte:02X}"))
            .collect();
        let (name, host, port) = (&self.name, self.admin.get_host(), self.admin.get_port());
        format!("postgres://{name}:{password}@{host}:{port}/{name}")
    }

    /// The superuser's connections. They belong to the calling test's runtime, so do not share them.
    pub fn pool(&self) -> PgPool {
        PgPoolOptions::new()
            .acquire_timeout(PATIENCE)
            .connect_lazy_with(self.admin.clone())
    }
}
