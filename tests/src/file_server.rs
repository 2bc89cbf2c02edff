//! A folder served over plain HTTP, in the place of a release page.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;

use crate::net;

/// It serves the files directly in the folder, until it is dropped.
pub struct FileServer {
    address: SocketAddr,
    requests: Arc<AtomicUsize>,
    _task: net::Task,
}

impl FileServer {
    pub fn start(folder: &Path) -> Result<Self> {
        let (address, requests) = (net::reserve()?, Arc::new(AtomicUsize::new(0)));
        let (folder, counter) = (folder.to_owned(), requests.clone());
        let service = hyper::service::service_fn(move |request: Request<_>| {
            counter.fetch_add(1, Ordering::SeqCst);
            let name = Path::new(request.uri().path()).file_name();
            let file = name.and_then(|name| std::fs::read(folder.join(name)).ok());
            let response = Response::builder().status(if file.is_some() { 200 } else { 404 });
            std::future::ready(response.body(Full::new(Bytes::from(file.unwrap_or_default()))))
        });
        let task = net::serve(address, move |stream| {
            let serving =
                http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone());
            async { drop(serving.await) }
        })?;
        Ok(Self {
            address,
            requests,
            _task: task,
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}
