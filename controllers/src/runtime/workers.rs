//! A task for each name, which is told of that name's latest value.
//!
//! The queue suits work that ends. This suits work that goes on for as long as its cluster exists
//! and keeps state between its steps, such as a probe at each interval.

use std::collections::HashMap;
use std::future::pending;

use anyhow::anyhow;
use tokio::sync::watch::{self, Receiver, Sender};
use tokio::task::JoinSet;
use tracing::Instrument;

/// Dropping it aborts every task.
pub struct Workers<T> {
    values: HashMap<String, Sender<T>>,
    tasks: JoinSet<()>,
}

impl<T: PartialEq> Workers<T> {
    pub fn new() -> Self {
        Self {
            values: HashMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Gives the name's task a new value, unless it is the same, or starts one with `work`.
    /// `None` closes its channel; the task must then end, but may first finish what it is doing.
    pub fn set<F>(&mut self, name: &str, value: Option<T>, work: impl FnOnce(Receiver<T>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        match (self.values.get(name), value) {
            (_, None) => drop(self.values.remove(name)),
            (Some(sender), Some(value)) => {
                sender.send_if_modified(|known| {
                    let is_news = *known != value;
                    *known = value;
                    is_news
                });
            }
            (None, Some(value)) => {
                let (sender, receiver) = watch::channel(value);
                self.values.insert(name.to_owned(), sender);
                self.tasks.spawn(work(receiver).in_current_span());
            }
        }
    }

    /// Waits for a task to panic, and meanwhile frees those that have ended. It may be dropped and
    /// called again.
    pub async fn crash(&mut self) -> anyhow::Error {
        loop {
            match self.tasks.join_next().await {
                Some(Ok(())) => {}
                Some(Err(crash)) => return anyhow!(crash),
                None => return pending().await,
            }
        }
    }
}
