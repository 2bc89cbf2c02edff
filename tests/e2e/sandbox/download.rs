//! The download of Kubernetes' programs, from a local server with placeholders for them.

use std::fs;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, SHA512, digest};
use fleet_tests::pki::hex;
use fleet_tests::programs::{Cache, Download};
use fleet_tests::{Cmd, FileServer, scratch};

const MANAGER: &str = "#!/bin/sh\necho managing\n";

struct Mirror {
    download: Download,
    server: FileServer,
}

async fn mirror(served_manager: &str) -> Result<Mirror> {
    let folder = scratch::folder("mirror")?;
    let pack = "mkdir -p tools/envtest && touch tools/envtest/etcd && tar -czf archive tools";
    Cmd::new("sh")
        .args(["-c", pack])
        .current_dir(&folder)
        .ok()
        .await?;
    fs::write(folder.join("manager"), served_manager)?;
    fs::write(
        folder.join("manager.sha256"),
        hex(digest(&SHA256, MANAGER.as_bytes()).as_ref()),
    )?;

    let server = FileServer::start(&folder)?;
    let download = Download {
        version: "0.0.0".into(),
        archive_url: format!("{}/archive", server.url()),
        archive_sha512: hex(digest(&SHA512, &fs::read(folder.join("archive"))?).as_ref()),
        controller_manager_url: format!("{}/manager", server.url()),
    };
    Ok(Mirror { download, server })
}

#[tokio::test]
async fn callers_that_start_together_share_one_download() -> Result<()> {
    let (mirror, cache) = (mirror(MANAGER).await?, Cache::at(scratch::folder("cache")?));
    let folders = std::thread::scope(|scope| {
        let callers = [(); 4].map(|()| scope.spawn(|| mirror.download.fetch(&cache)));
        callers.map(|caller| caller.join().unwrap())
    });
    for folder in folders {
        let folder = folder?;
        assert!(folder.join("etcd").is_file());
        Cmd::new(folder.join("kube-controller-manager"))
            .ok()
            .await?
            .stdout_has("managing")?;
    }
    assert_eq!(mirror.server.requests(), 3);
    Ok(())
}

#[tokio::test]
async fn a_wrong_checksum_or_a_missing_file_fails_and_is_not_cached() -> Result<()> {
    let cache = Cache::at(scratch::folder("cache")?);
    let failure = |mirror: &Mirror| {
        mirror
            .download
            .fetch(&cache)
            .err()
            .context("it was accepted")
    };

    let mut altered = mirror(MANAGER).await?;
    altered.download.archive_sha512 = "00".into();
    assert!(
        failure(&altered)?
            .to_string()
            .contains("/archive has the checksum")
    );
    altered.download.archive_url.push_str("-moved");
    assert!(failure(&altered)?.to_string().contains("404"));
    assert!(
        failure(&mirror("cut short").await?)?
            .to_string()
            .contains("/manager has the checksum")
    );

    let folder = mirror(MANAGER).await?.download.fetch(&cache)?;
    assert_eq!(
        fs::read_to_string(folder.join("kube-controller-manager"))?,
        MANAGER
    );
    Ok(())
}
