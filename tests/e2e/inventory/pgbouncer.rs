//! A real PgBouncer before the database, with its default settings but for the mode.

use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use fleet_tests::{Cmd, Pod, Process, kinds, net, programs, scratch};
use serde_json::json;

use crate::objects::cluster;
use crate::rig::{Stage, metric, postgres, reaches, swept};

/// Starts PgBouncer, and behind it a controller that sweeps all the time.
async fn behind_pgbouncer(stage: &Stage, mode: &str) -> Result<(Process, Pod)> {
    let program = programs::setting("FLEET_TEST_PGBOUNCER");
    let program =
        program.context("set FLEET_TEST_PGBOUNCER; see docs/contributing/development.md")?;
    let (server, address) = (postgres().await?.address(), net::reserve()?);
    let (name, password) = (&stage.database.name, &stage.database.password);
    let users = scratch::file("users.txt", format!("\"{name}\" \"{password}\"\n"))?;
    // Taking the sessions in turn gives each transaction another than the last.
    let settings = format!(
        "[databases]\n{name} = host={} port={}\n\
         [pgbouncer]\nlisten_addr = {}\nlisten_port = {}\nunix_socket_dir =\n\
         auth_type = plain\nauth_file = {}\npool_mode = {mode}\nserver_round_robin = 1\n",
        server.ip(),
        server.port(),
        address.ip(),
        address.port(),
        users.display(),
    );
    // It refuses to run as root.
    let user = (users.metadata()?.uid() == 0).then_some("--user=nobody");
    let pgbouncer = Cmd::new(program)
        .args(user)
        .arg(scratch::file("pgbouncer.ini", settings)?)
        .spawn()?;
    pgbouncer
        .until("its port", || async { Ok(TcpStream::connect(address)?) })
        .await?;

    let url = stage
        .database
        .url()
        .replace(&server.to_string(), &address.to_string());
    let pod = stage.sweeper().env("DATABASE_URL", url).start().await?;
    Ok((pgbouncer, pod))
}

#[tokio::test]
#[ignore = "needs pgbouncer in FLEET_TEST_PGBOUNCER"]
async fn rows_are_written_and_purged_in_session_and_transaction_mode() -> Result<()> {
    for mode in ["session", "transaction"] {
        let stage = Stage::take().await?;
        let (hub, search) = (stage.hub, &stage.search);
        let (_pgbouncer, pod) = behind_pgbouncer(&stage, mode).await?;
        let names = ["a", "b", "c", "d", "e"];
        for name in names {
            cluster(hub, name, json!({})).await?;
        }
        search.lists(&names).await.with_context(|| pod.logs())?;
        search.collect(&["a"]).await?;
        hub.delete(kinds::MANAGED_CLUSTER, "a").await?;
        search.purges("a").await?;
        search.lists(&names[1..]).await?;
        swept(&pod).await?;
        assert_eq!(metric(&pod, "database_up").await?, 1.0);
        assert!(!pod.logs().contains("will retry"), "{mode}: {}", pod.logs());

        let revoke = format!(
            "REVOKE INSERT ON search.resources FROM {}",
            stage.database.name
        );
        search.execute(&revoke).await?;
        cluster(hub, "refused", json!({})).await?;
        pod.logged("permission denied").await?;
        reaches(&pod, "database_up", |up| up == 0.0).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs pgbouncer in FLEET_TEST_PGBOUNCER"]
async fn statement_mode_is_named_and_counts_as_down() -> Result<()> {
    let stage = Stage::take().await?;
    let (_pgbouncer, pod) = behind_pgbouncer(&stage, "statement").await?;
    pod.logged("statement pooling mode").await?;
    assert_eq!(metric(&pod, "database_up").await?, 0.0);
    Ok(())
}
