//! The sandbox's PostgreSQL.

use std::process::Command;

use anyhow::Result;
use fleet_tests::postgres::Postgres;

use crate::search::Search;

#[tokio::test]
async fn it_listens_on_loopback_alone_and_leaves_no_process_behind() -> Result<()> {
    let postgres = Postgres::start().await?;
    let search = Search::of(&postgres.database().await?);
    assert_eq!(search.column("SHOW listen_addresses").await?, ["127.0.0.1"]);
    assert_eq!(search.column("SHOW unix_socket_directories").await?, [""]);
    let processes = search
        .column("SELECT pid::text FROM pg_stat_activity")
        .await?;
    assert!(processes.len() > 1);

    let address = postgres.address();
    drop(postgres);
    assert!(std::net::TcpStream::connect(address).is_err());
    for process in processes {
        let alive = Command::new("sh")
            .args(["-c", r#"kill -0 "$0""#, &process])
            .output()?;
        assert!(!alive.status.success(), "{process} still runs");
    }
    Ok(())
}
