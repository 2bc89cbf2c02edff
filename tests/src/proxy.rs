//! A TLS proxy in front of an API server, to see what a client asks and to break its connection.
//!
//! It ends TLS, so it passes on tokens but not client certificates.

mod forward;
mod hold;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use http::Method;
use serde_json::Value;
use tokio::sync::{mpsc, watch};

pub use self::hold::{Answer, Held};
use crate::background::lock;
use crate::net::{self, Task};
use crate::{ControlPlane, Kubeconfig};

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    pub path: String,
    pub query: String,
    pub headers: http::HeaderMap,
    pub body: bytes::Bytes,
}

impl Seen {
    /// Whether it asks to change something, which dry runs and access reviews do not.
    pub fn is_write(&self) -> bool {
        !self.method.is_safe() && !self.query.contains("dryRun=") && !self.path.ends_with("reviews")
    }

    /// Whether the server may store something: a write, but no TokenRequest, and no DELETE whose
    /// body makes it a dry run.
    pub fn may_store(&self) -> bool {
        let is_token_request = self.method == Method::POST && self.path.ends_with("/token");
        let is_dry_delete = self.method == Method::DELETE
            && serde_json::from_slice::<Value>(&self.body)
                .is_ok_and(|options| options["dryRun"][0].is_string());
        self.is_write() && !is_token_request && !is_dry_delete
    }

    pub fn is_watch(&self) -> bool {
        self.query
            .split('&')
            .any(|pair| pair == "watch=true" || pair == "watch=1")
    }
}

/// What to do with a request.
pub enum Action {
    Forward,
    /// Answer with a Kubernetes Status of this code and message.
    Fail(u16, String),
    /// Answer 200 with this body.
    Reply(Value),
    /// Never answer.
    Hang,
    /// Close the connection.
    Close,
    /// Answer with this code and a `Retry-After`.
    RetryAfter {
        code: u16,
        seconds: u32,
    },
    /// Answer 200, with a body that never ends.
    Endless,
    /// Add a `Warning` header to that action's answer.
    Warn(String, Box<Action>),
    /// Let the request take effect, and give that action's answer in place of the server's.
    AfterForwarding(Box<Action>),
}

type Rule = Arc<dyn Fn(&Seen) -> Action + Send + Sync>;

#[derive(Default)]
struct Faults {
    seen: Vec<Seen>,
    answered_bytes: usize,
    rule: Option<Rule>,
    writes_left: Option<usize>,
    refusing: bool,
    holder: Option<mpsc::UnboundedSender<Held>>,
}

#[derive(Default)]
struct Switches {
    faults: Mutex<Faults>,
    watches_held: watch::Sender<bool>,
    disconnect: watch::Sender<()>,
}

struct Routes {
    default: Kubeconfig,
    by_prefix: Mutex<Vec<(String, Kubeconfig)>>,
}

/// It stops when dropped.
pub struct Proxy {
    admin: Kubeconfig,
    switches: Arc<Switches>,
    routes: Arc<Routes>,
    _task: Task,
}

impl Proxy {
    pub fn start(upstream: &ControlPlane) -> Result<Self> {
        Self::with_switches(upstream, Arc::default())
    }

    /// A proxy for another server that shares this one's record and faults, so that a client is cut
    /// off from a hub and a member at the same moment.
    pub fn twin(&self, upstream: &ControlPlane) -> Result<Self> {
        Self::with_switches(upstream, self.switches.clone())
    }

    fn with_switches(upstream: &ControlPlane, switches: Arc<Switches>) -> Result<Self> {
        let address = net::reserve()?;
        let tls = upstream
            .ca()
            .server(&["127.0.0.1", "localhost"])?
            .acceptor()?;
        let routes = Arc::new(Routes {
            default: upstream.admin().clone(),
            by_prefix: Mutex::default(),
        });
        let shared = (switches.clone(), routes.clone());
        let task = net::serve(address, move |stream| {
            forward::connection(stream, tls.clone(), shared.0.clone(), shared.1.clone())
        })?;
        Ok(Self {
            admin: upstream.with_server(&format!("https://{address}"))?,
            switches,
            routes,
            _task: task,
        })
    }

    pub fn url(&self) -> &str {
        self.admin.server()
    }

    /// The administrator's kubeconfig through the proxy. For another: `other.with_server(proxy.url())`.
    pub fn admin(&self) -> &Kubeconfig {
        &self.admin
    }

    /// Sends what is under `prefix`, less the prefix, to another server. The administrator's token
    /// becomes the one of `to`.
    pub fn route(&self, prefix: &str, to: &Kubeconfig) {
        self.unroute(prefix);
        lock(&self.routes.by_prefix).push((prefix.into(), to.clone()));
    }

    pub fn unroute(&self, prefix: &str) {
        lock(&self.routes.by_prefix).retain(|(known, _)| known != prefix);
    }

    /// Every request since the last [`Self::forget`], but for those refused.
    pub fn requests(&self) -> Vec<Seen> {
        lock(&self.switches.faults).seen.clone()
    }

    pub fn writes(&self) -> Vec<Seen> {
        self.requests().into_iter().filter(Seen::is_write).collect()
    }

    /// The size of the server's answers and watch events since the last [`Self::forget`].
    pub fn answered_bytes(&self) -> usize {
        lock(&self.switches.faults).answered_bytes
    }

    pub fn forget(&self) {
        let mut faults = lock(&self.switches.faults);
        faults.seen.clear();
        faults.answered_bytes = 0;
    }

    /// Decides on each request from now on.
    pub fn intercept(&self, rule: impl Fn(&Seen) -> Action + Send + Sync + 'static) {
        lock(&self.switches.faults).rule = Some(Arc::new(rule));
    }

    /// Lets `count` more writes take effect, loses the answer to the last, and then refuses
    /// everything: to the servers, the client died just after that write.
    pub fn cut_after_writes(&self, count: usize) {
        let mut faults = lock(&self.switches.faults);
        faults.writes_left = Some(count);
        faults.refusing = count == 0;
    }

    /// Holds each request that [may store](Seen::may_store) something, and hands it to the caller.
    pub fn hold_writes(&self) -> mpsc::UnboundedReceiver<Held> {
        let (holder, held) = mpsc::unbounded_channel();
        lock(&self.switches.faults).holder = Some(holder);
        held
    }

    /// Whether it refuses everything, as it does once the cut has come.
    pub fn is_refusing(&self) -> bool {
        lock(&self.switches.faults).refusing
    }

    /// Closes every connection, and each new one.
    pub fn refuse(&self) {
        lock(&self.switches.faults).refusing = true;
        self.disconnect();
    }

    /// Closes every connection once.
    pub fn disconnect(&self) {
        self.switches.disconnect.send_replace(());
    }

    /// Keeps watches open but holds their events back, until [`Self::restore`].
    pub fn hold_watches(&self) {
        self.switches.watches_held.send_replace(true);
    }

    /// Ends every fault, and delivers the events held back.
    pub fn restore(&self) {
        let mut faults = lock(&self.switches.faults);
        *faults = Faults {
            seen: std::mem::take(&mut faults.seen),
            answered_bytes: faults.answered_bytes,
            ..Faults::default()
        };
        self.switches.watches_held.send_replace(false);
    }
}
