//! What outlives one test.
//!
//! Each `#[tokio::test]` has a runtime of its own, and its tasks and sockets die with it.
//! Everything that tests share therefore lives on one runtime that lasts as long as the process.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result, anyhow};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{OnceCell, oneshot};

/// The runtime that lasts as long as the process.
pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: Once<Runtime> = Once::new();
    RUNTIME.get(|| Ok(Builder::new_multi_thread().enable_all().build()?))
}

/// A fixture in a `static`, built by the first test that asks for it.
pub struct Shared<T>(OnceCell<Result<T>>);

impl<T: Send + 'static> Shared<T> {
    #[allow(clippy::new_without_default, reason = "only of use in a static")]
    pub const fn new() -> Self {
        Self(OnceCell::const_new())
    }

    /// The fixture. Tasks that `build` spawns outlive the test; a failure is not tried again.
    pub async fn get(&self, build: impl AsyncFnOnce() -> Result<T> + Send + 'static) -> Result<&T> {
        let built = self.0.get_or_init(|| async {
            let runtime = runtime()?;
            let (sender, receiver) = oneshot::channel();
            std::thread::spawn(move || drop(sender.send(runtime.block_on(build()))));
            receiver.await.context("building the fixture panicked")?
        });
        remembered(built.await)
    }
}

/// [`Shared`] for blocking code.
pub(crate) struct Once<T>(OnceLock<Result<T>>);

impl<T> Once<T> {
    pub(crate) const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(crate) fn get(&self, build: impl FnOnce() -> Result<T>) -> Result<&T> {
        remembered(self.0.get_or_init(build))
    }
}

fn remembered<T>(result: &Result<T>) -> Result<&T> {
    result.as_ref().map_err(|error| anyhow!("{error:#}"))
}

/// Locks without regard to poison: one test's panic must not fail the others.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
