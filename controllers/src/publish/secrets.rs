//! One entry whose copies are Secrets: for Argo CD, or for Flux.
//!
//! It watches every Secret in the namespace, since one that is not ours can stand in a copy's way.
//! Plans are made one at a time, so that two clusters never both get one server; writes overlap.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use fleet_tools::copies::team::TeamToken;
use fleet_tools::copies::{Clusters, CopyRecords, Destination, Format};
use fleet_tools::integrations::Publish;
use fleet_tools::{Cluster, Tool};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::accounts::{self, NO_ACCOUNT, ROLE_TOO_WIDE};
use super::fleet::PublishContext;
use super::hook::Hook;
use super::neighbours::{self, News};
use super::new_queue;
use super::planning::{Planned, plan, plan_record};
use super::report::{Problem, Reporter};
use super::write::{Verb, Written};
use crate::hub::event_subject_of;
use crate::runtime::{Change, Key, Next, Queue};

/// More than for ClusterProfiles, since a write may wait for the webhook or for a member.
const WRITES_AT_ONCE: usize = 32;
const NOT_WRITTEN: &str = "NotWritten";

struct Publisher {
    fleet: Arc<PublishContext>,
    format: &'static dyn Format,
    entry: Arc<Publish>,
    hook: Arc<Hook>,
    /// `None` until the namespace has been listed.
    destination: Option<Destination>,
    queue: Queue,
    reporter: Reporter,
    tasks: JoinSet<(String, Ended)>,
}

/// How a task for one cluster has ended.
enum Ended {
    Written(Next),
    /// `claimed` names the Secret whose claim on a server and a name is to be released.
    NotWritten {
        claimed: Option<String>,
        problem: Option<Box<Problem>>,
    },
    /// A token was requested for the cluster `member`. With a problem, `token` is the placeholder.
    Requested {
        member: String,
        token: Option<TeamToken>,
        problem: Option<Box<Problem>>,
    },
    /// With the cluster's record as it is to be now.
    RemovedAccount(Cluster, CopyRecords),
    /// The Event about a problem is written.
    Reported(Next),
}

impl Ended {
    fn not_written(
        claimed: Option<String>,
        error: Option<anyhow::Error>,
        reason: &'static str,
        about: ObjectReference,
    ) -> Self {
        let problem = error.map(|error| Problem::failure(reason, &error, Some(about)).into());
        Self::NotWritten { claimed, problem }
    }
}

pub async fn run(
    fleet: Arc<PublishContext>,
    format: &'static dyn Format,
    entry: Publish,
    reporter: Reporter,
) -> Result<()> {
    let mut changes = fleet.subscribe();
    let mut secrets = neighbours::watch(&fleet.hub.context, &entry);
    let mut this = Publisher {
        fleet,
        format,
        entry: entry.into(),
        hook: Arc::default(),
        destination: None,
        queue: new_queue(WRITES_AT_ONCE),
        reporter,
        tasks: JoinSet::new(),
    };
    loop {
        tokio::select! {
            Some(change) = changes.recv() => match change {
                Change::One(cluster) => this.queue.add(&cluster.name),
                Change::All => this.add_all(),
            },
            Some(news) = secrets.next() => this.observe(news),
            Some(ended) = this.tasks.join_next() => this.end(ended.context("a write crashed")?),
            () = this.queue.ready() => this.start_next(),
        }
        if let Some(destination) = this.destination.as_ref() {
            let copies = destination.published().len();
            this.reporter
                .count(copies, this.queue.pending() + this.queue.failing());
        }
    }
}

impl Publisher {
    fn add_all(&mut self) {
        let state = self.fleet.state();
        let clusters = state.clusters().into_iter();
        let names = clusters.flat_map(Clusters::names);
        let copied = self.destination.iter().flat_map(Destination::published);
        for name in names.chain(copied).chain(self.reporter.clusters()) {
            self.queue.add(name);
        }
    }

    fn observe(&mut self, news: News) {
        let (secret, found) = match news {
            News::All(found) => {
                let new = || Destination::new(self.format, (*self.entry).clone(), []);
                self.destination.get_or_insert_with(new).reset(found);
                return self.add_all();
            }
            News::One(secret, found) => (secret, found),
        };
        let Some(destination) = &mut self.destination else {
            return;
        };
        let before = destination.cluster_of(&secret).map(str::to_owned);
        match found {
            Some(found) => destination.insert(found),
            None => destination.remove(&secret),
        }
        let owners = before.as_deref().into_iter();
        let owners = owners.chain(destination.cluster_of(&secret));
        for name in owners.chain(self.reporter.waiting_for(&secret)) {
            self.queue.add(name);
        }
    }

    fn start_next(&mut self) {
        let Some(cluster) = self.queue.take_one() else {
            return;
        };
        if self.entry.kind == Tool::Flux {
            self.tell_profiles(&cluster);
        }
        let planned = {
            let state = self.fleet.state();
            match (state.clusters(), &mut self.destination) {
                (Some(clusters), Some(destination)) => {
                    destination.prune(clusters);
                    let planned = plan(
                        clusters,
                        destination,
                        &cluster,
                        state.forced_until(&cluster),
                    );
                    // The copy comes first, but one that cannot be written must not starve the record.
                    let reason = self.reporter.reason(&cluster);
                    let has_failed =
                        matches!(reason, Some(NOT_WRITTEN | NO_ACCOUNT | ROLE_TOO_WIDE));
                    match planned {
                        Planned::Write(..) | Planned::RequestToken(_) if !has_failed => planned,
                        Planned::Record(..) => planned,
                        _ => plan_record(clusters, destination, &cluster).unwrap_or(planned),
                    }
                }
                // A watch has yet to list. When it has, every name is queued again.
                _ => Planned::Rest(None),
            }
        };
        let (write, about) = match planned {
            Planned::Write(write, about) => (write, about),
            Planned::Record(owner, records) => return self.record(cluster, owner, records),
            Planned::RequestToken(member) => return self.request_token(cluster, member),
            Planned::RemoveAccount(member, records) => return self.remove_account(member, records),
            Planned::RenewAt(due) => {
                let wait = Duration::try_from(due.duration_since(Timestamp::now()));
                return self.report(cluster, None, Next::After(wait.unwrap_or_default()));
            }
            Planned::Rest(problem) => return self.report(cluster, problem, Next::OnChange),
            Planned::Later => return self.queue.finish(cluster, Next::Retry),
        };
        if let Some(destination) = self
            .destination
            .as_mut()
            .filter(|_| write.verb != Verb::Delete)
        {
            destination.claim(&write.copy);
        }
        let (fleet, entry) = (Arc::clone(&self.fleet), Arc::clone(&self.entry));
        let hook = Arc::clone(&self.hook);
        let send = async move {
            let started = Instant::now();
            let outcome = write.send(&fleet, &entry, &hook).await;
            (fleet.hub.context).record_reconcile(outcome.is_ok(), started.elapsed());
            let (secret, is_delete) = (write.copy.name_any(), write.verb == Verb::Delete);
            if !matches!(outcome, Ok(Written::Done)) {
                let reason = if is_delete { "NotRemoved" } else { NOT_WRITTEN };
                return (
                    cluster,
                    Ended::not_written(Some(secret), outcome.err(), reason, about),
                );
            }
            if is_delete {
                tracing::info!(cluster, secret, "removed the copy");
            }
            (cluster, Ended::Written(Next::OnChange))
        };
        self.tasks.spawn(send.in_current_span());
    }

    fn record(&mut self, cluster: String, owner: Cluster, records: CopyRecords) {
        let (registry, about) = (self.fleet.hub.registry(), event_subject_of(&owner));
        let is_renamed = owner.name() != cluster;
        let send = async move {
            let ended = match fleet_registry::copies::record(&registry, owner, &records).await {
                Ok(()) if !is_renamed => Ended::Written(Next::OnChange),
                // No watch brings up a former name again, and a conflict means that the watch lags.
                Ok(()) | Err(fleet_registry::Error::Conflict) => Ended::Written(Next::Retry),
                Err(error) => {
                    let error = anyhow::Error::new(error).context("cannot record the copy");
                    Ended::not_written(None, Some(error), "NotRecorded", about)
                }
            };
            (cluster, ended)
        };
        self.tasks.spawn(send.in_current_span());
    }

    /// After a rename, `member` has another name than `cluster`.
    fn request_token(&mut self, cluster: String, member: Cluster) {
        let (hub, entry) = (Arc::clone(&self.fleet.hub), Arc::clone(&self.entry));
        let request = async move {
            let (token, problem) = match accounts::request_token(&hub, &member, &entry).await {
                Ok(token) => (Some(token), None),
                Err(problem) => (TeamToken::placeholder(&member, &entry), Some(problem)),
            };
            let member = member.name().to_owned();
            (
                cluster,
                Ended::Requested {
                    member,
                    token,
                    problem,
                },
            )
        };
        self.tasks.spawn(request.in_current_span());
    }

    fn remove_account(&mut self, member: Cluster, records: CopyRecords) {
        let (hub, entry) = (Arc::clone(&self.fleet.hub), Arc::clone(&self.entry));
        let remove = async move {
            let (name, about) = (member.name().to_owned(), event_subject_of(&member));
            let ended = match accounts::remove_spare(&hub, &member, &entry).await {
                Ok(()) => Ended::RemovedAccount(member, records),
                Err(error) => Ended::not_written(None, Some(error), "NotRemoved", about),
            };
            (name, ended)
        };
        self.tasks.spawn(remove.in_current_span());
    }

    fn tell_profiles(&self, cluster: &str) {
        let mut state = self.fleet.state();
        let (Some(clusters), Some(destination)) = (state.clusters(), &self.destination) else {
            return;
        };
        let is_member = clusters.contains(cluster);
        let exists = is_member.then(|| destination.has_copy(&clusters.namespace, cluster));
        state.set_kubeconfig(Key::namespaced(&self.entry.namespace, cluster), exists);
    }

    fn end(&mut self, (cluster, ended): (String, Ended)) {
        match ended {
            Ended::Written(next) => self.report(cluster, None, next),
            Ended::Requested {
                member,
                token,
                problem,
            } => {
                if let Some((destination, token)) = self.destination.as_mut().zip(token) {
                    destination.supply(member, token);
                }
                match problem {
                    Some(problem) => self.report(cluster, Some(*problem), Next::Retry),
                    None => self.report(cluster, None, Next::After(Duration::ZERO)),
                }
            }
            Ended::RemovedAccount(owner, records) => self.record(cluster, owner, records),
            Ended::Reported(next) => self.queue.finish(cluster, next),
            Ended::NotWritten { claimed, problem } => {
                if let Some((destination, secret)) = self.destination.as_mut().zip(claimed) {
                    destination.release(&secret);
                    (self.reporter.waiting_for(&secret)).for_each(|name| self.queue.add(name));
                }
                match problem {
                    Some(problem) => self.report(cluster, Some(*problem), Next::Retry),
                    None => self.queue.finish(cluster, Next::Retry),
                }
            }
        }
    }

    /// Ends the work on `cluster`, once any Event is written.
    fn report(&mut self, cluster: String, problem: Option<Problem>, next: Next) {
        let Some(event) = self.reporter.set(&cluster, problem) else {
            return self.queue.finish(cluster, next);
        };
        let write = event.map(move |()| (cluster, Ended::Reported(next)));
        self.tasks.spawn(write.in_current_span());
    }
}
