//! Loopback ports, and members that are dead or hung.
//!
//! A port is claimed by binding the *UDP* port of the same number until the process ends. Other
//! sandboxes see that claim, and the range lies below the one from which the kernel picks ports,
//! so the TCP port stays free for a child to bind, release and bind again.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Context, Result};

use crate::background::lock;

pub(crate) const PORTS: Range<u16> = 12_000..32_000;

/// A port on 127.0.0.1 that is this process's alone, and on which nothing listens yet.
pub fn reserve() -> Result<SocketAddr> {
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let mut claims = lock(&CLAIMS);
    // Processes start far apart, so that a port is seldom taken again just after its release.
    let start = (std::process::id() as usize * 211 + claims.len()) % PORTS.len();
    let (address, claim) = (PORTS.cycle().skip(start).take(PORTS.len()))
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
        .find_map(|address| {
            let claim = UdpSocket::bind(address).ok()?;
            // Connecting, since a trial listener could linger in a child that is being forked.
            std::net::TcpStream::connect(address)
                .is_err()
                .then_some((address, claim))
        })
        .with_context(|| {
            format!("no free loopback port in {PORTS:?}; is the limit on open files reached?")
        })?;
    claims.push(claim);
    Ok(address)
}

/// The Service range of the API server on this reserved port, which no other can therefore have.
pub(crate) fn service_range(api_server: SocketAddr) -> String {
    let [high, low] = api_server.port().to_be_bytes();
    format!("127.{high}.{low}.0/24")
}

/// The URL of a dead member: connections to it are refused.
pub fn dead_url() -> Result<String> {
    Ok(format!("https://{}", reserve()?))
}

/// A hung member: until dropped, it takes connections and never answers.
pub struct Hung {
    address: SocketAddr,
    _task: Task,
}

impl Hung {
    pub fn start() -> Result<Self> {
        let address = reserve()?;
        let task = serve(address, |mut stream| async move {
            let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
        })?;
        Ok(Self {
            address,
            _task: task,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }
}

/// A server that stops, with its connections, when this is dropped.
pub struct Task(tokio::task::JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Listens on `address` and runs `connection` for each client, whichever test is running.
pub fn serve<F>(
    address: SocketAddr,
    connection: impl Fn(tokio::net::TcpStream) -> F + Send + 'static,
) -> Result<Task>
where
    F: Future<Output = ()> + Send + 'static,
{
    let runtime = crate::background::runtime()?;
    let _entered = runtime.enter();
    let listener = TcpListener::bind(address).with_context(|| format!("listening on {address}"))?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    Ok(Task(runtime.spawn(async move {
        let mut connections = tokio::task::JoinSet::new();
        loop {
            if let Ok((stream, _)) = listener.accept().await {
                let _ = stream.set_nodelay(true);
                connections.spawn(connection(stream));
            }
            while connections.try_join_next().is_some() {}
        }
    })))
}
