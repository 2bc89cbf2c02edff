//! What every controller is made of.
//!
//! | Need | Part |
//! |---|---|
//! | Work only while a CRD is served, or follow an optional one | [`Context::while_served`], [`Context::with_optional`], [`Context::served`] |
//! | A typed object in the version that is served | `CustomObject`, [`Context::typed_api`] |
//! | A watch that backs off | `Context::objects` for objects, [`Context::changes`] for their names |
//! | Reconcile each object, retried with backoff | [`Context::reconcile`] and [`Reconciler`] |
//! | Reconcile an object when something that it reads changes | [`Readers`] |
//! | Status, finalizers and events, written only on change | [`Conditions`], [`finalizer`], [`Events`] |
//! | A task with timers of its own for each object | `Workers` |
//! | A loop of one's own | [`Backoff`], [`Context::record_reconcile`], [`Queue`] |
//!
//! ```text
//! fn run(&self) -> BoxFuture<'_, anyhow::Result<()>> {
//!     Box::pin(self.context.while_served(&WIDGETS, move |widgets| async move {
//!         let reconciler = WidgetReconciler::new(&self.context, &widgets);
//!         let secrets = self.context.changes(Api::<PartialObjectMeta<Secret>>::all(..), None);
//!         self.context.reconcile(&widgets, reconciler.secret_readers.wake(secrets), &reconciler).await
//!     }))
//! }
//! ```

mod cluster_gauge;
mod conditions;
mod context;
mod crds;
mod durations;
mod errors;
mod events;
mod field_manager;
pub mod finalizer;
mod key;
pub(crate) mod leader;
mod metrics;
mod object;
mod queue;
mod readers;
mod reconcile;
mod watch;
mod workers;

use futures::future::BoxFuture;

pub(crate) use cluster_gauge::{ClusterGauge, Series};
pub(crate) use conditions::ConditionsStatus;
pub use conditions::{Condition, Conditions, HasConditions, Saved};
pub use context::Context;
pub use durations::{call_timeout, positive_duration};
pub use errors::{is_conflict, is_forbidden, is_not_found};
pub use events::Events;
pub use field_manager::{FIELD_MANAGER, post_params};
pub use fleet_client::backoff::{Backoff, jittered};
pub use fleet_core::lock;
pub use key::Key;
pub use metrics::AddMetric;
pub(crate) use metrics::Metrics;
pub use object::{CapiCluster, CustomObject};
pub use queue::{Cause, Next, Queue};
pub use readers::Readers;
pub use reconcile::Reconciler;
pub use watch::Change;
pub(crate) use workers::Workers;

/// One of the jobs that `--controllers` chooses from.
pub trait Controller: Send + Sync + 'static {
    /// Runs while this replica leads, and is called again each time it regains the Lease.
    ///
    /// Losing the Lease drops the future, so a task that it spawns must end with it (keep it in a
    /// `JoinSet`), and no state may carry over to the next call. Returning ends the process.
    fn run(&self) -> BoxFuture<'_, anyhow::Result<()>>;
}
