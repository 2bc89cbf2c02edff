//! Doing kube-proxy's job: one Service address in front of several replicas.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::net::TcpStream;

use crate::background::lock;
use crate::net::{self, Task};

/// Hands each new connection to the next endpoint. Like kube-proxy, it tries no second one, and
/// leaves the connections of a removed endpoint open.
pub struct Balancer {
    endpoints: Arc<Mutex<VecDeque<SocketAddr>>>,
    _task: Task,
}

impl Balancer {
    pub fn start(address: SocketAddr) -> Result<Self> {
        let endpoints = Arc::<Mutex<VecDeque<SocketAddr>>>::default();
        let shared = endpoints.clone();
        let task = net::serve(address, move |mut client| {
            let mut endpoints = lock(&shared);
            let next = endpoints.pop_front();
            endpoints.extend(next);
            async move {
                if let Some(next) = next
                    && let Ok(mut replica) = TcpStream::connect(next).await
                {
                    let _ = replica.set_nodelay(true);
                    let _ = tokio::io::copy_bidirectional(&mut client, &mut replica).await;
                }
            }
        })?;
        Ok(Self {
            endpoints,
            _task: task,
        })
    }

    pub fn add(&self, endpoint: SocketAddr) {
        lock(&self.endpoints).push_back(endpoint);
    }

    pub fn remove(&self, endpoint: SocketAddr) {
        lock(&self.endpoints).retain(|known| *known != endpoint);
    }
}
