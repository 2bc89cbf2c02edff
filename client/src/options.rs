//! Timeouts and callbacks for a client.

use std::{path::PathBuf, sync::Arc, time::Duration};

/// Receives a line of text.
pub type Listener = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Options {
    /// Bounds the wait for each answer's headers. Without it, put a deadline round each operation.
    pub request_timeout: Option<Duration>,
    /// Bounds an exec plugin's first run, but not its wait while another plugin uses the terminal.
    pub exec_timeout: Option<Duration>,
    /// The kuberc whose policy an exec plugin must meet, in place of `$KUBERC` or `~/.kube/kuberc`.
    pub kuberc: Option<PathBuf>,
    /// Called with the API server's `Warning` headers.
    pub on_warning: Option<Listener>,
    /// Called with the method, URL, status and duration of each request; never a header or a body.
    pub on_request: Option<Listener>,
}
