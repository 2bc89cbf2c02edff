//! The download of Kubernetes' programs, from a local server with placeholders for them.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, SHA512, digest};
use fleet_tests::pki::hex;
use fleet_tests::programs::{Cache, Download};
use fleet_tests::{Cmd, net, scratch};
use http::{Request, Response};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;

const MANAGER: &str = "#!/bin/sh\necho managing\n";

struct Mirror {
    download: Download,
    requests: Arc<AtomicUsize>,
    _server: net::Task,
}

async fn mirror(served_manager: &str) -> Result<Mirror> {
    let pack = "mkdir -p tools/envtest && touch tools/envtest/etcd tools/envtest/kubectl && tar -czf all.tgz tools";
    let folder = scratch::folder("mirror")?;
    Cmd::new("sh")
        .args(["-c", pack])
        .current_dir(&folder)
        .ok()
        .await?;
    let archive = fs::read(folder.join("all.tgz"))?;

    let address = net::reserve()?;
    let download = Download {
        archive_url: format!("http://{address}/archive"),
        archive_sha512: hex(digest(&SHA512, &archive).as_ref()),
        controller_manager_url: format!("http://{address}/manager"),
    };
    let files = HashMap::from([
        ("/archive", archive),
        ("/manager", served_manager.into()),
        (
            "/manager.sha256",
            hex(digest(&SHA256, MANAGER.as_bytes()).as_ref()).into(),
        ),
    ]);
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    let service = hyper::service::service_fn(move |request: Request<_>| {
        counter.fetch_add(1, Ordering::SeqCst);
        let file = files
            .get(request.uri().path())
            .cloned()
            .map(bytes::Bytes::from);
        let response = Response::builder().status(if file.is_some() { 200 } else { 404 });
        std::future::ready(response.body(Full::new(file.unwrap_or_default())))
    });
    let server = net::serve(address, move |stream| {
        let serving = http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone());
        async { drop(serving.await) }
    })?;
    Ok(Mirror {
        download,
        requests,
        _server: server,
    })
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
    assert_eq!(mirror.requests.load(Ordering::SeqCst), 3);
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
