//! Helpers that every part of the server uses.

use std::future::pending;
use std::io;

use tokio::runtime::{Builder, Handle};

pub use fleet_core::lock;

/// `kube::Error`'s own text is a debug dump that can quote an object.
pub fn describe(error: kube::Error) -> anyhow::Error {
    anyhow::Error::msg(fleet_client::explain(&error))
}

/// How many threads may share a kind of work. A Pod without a CPU limit sees every core of its
/// node, and each thread costs memory.
pub fn thread_count() -> usize {
    const MOST: usize = 4;
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST))
}

/// A runtime on a new thread, whose work neither holds up nor waits for any other's.
pub fn own_thread(name: &str) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name(name.into());
    thread.spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}
