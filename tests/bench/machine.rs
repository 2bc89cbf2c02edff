//! The machine as a whole: its traffic, and keeping its cores busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use fleet_tests::Process;

/// All that has crossed the loopback interface, with its TCP and TLS framing.
pub fn loopback_bytes() -> Result<f64> {
    let devices = std::fs::read_to_string("/proc/net/dev")?;
    let received = devices
        .lines()
        .find_map(|line| line.trim().strip_prefix("lo:")?.split_whitespace().next());
    Ok(received
        .context("there is no loopback interface")?
        .parse()?)
}

/// The CPU time of the threads that a process has now, in seconds.
pub fn cpu_seconds(process: &Process) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in std::fs::read_dir(format!("/proc/{}/task", process.id()))? {
        // A thread may end meanwhile.
        let times = std::fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
        nanoseconds += times
            .split_whitespace()
            .next()
            .map_or(Ok(0.0), str::parse::<f64>)?;
    }
    Ok(nanoseconds / 1e9)
}

/// The CPU time of all our children that have ended, in seconds and in steps of 10 ms.
pub fn childrens_cpu_seconds() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let (_, after_name) = stat.rsplit_once(") ").context("the stat has no name")?;
    let user_and_system = after_name.split(' ').skip(13).take(2);
    Ok(user_and_system
        .map(str::parse::<f64>)
        .sum::<Result<f64, _>>()?
        / 100.0)
}

/// A thread spins for each core until this is dropped.
pub struct BusyCores(Arc<AtomicBool>);

impl BusyCores {
    pub fn start() -> Result<Self> {
        let busy = Self(Arc::new(AtomicBool::new(true)));
        for _ in 0..std::thread::available_parallelism()?.get() {
            let is_wanted = Arc::clone(&busy.0);
            std::thread::spawn(move || while is_wanted.load(Relaxed) {});
        }
        Ok(busy)
    }
}

impl Drop for BusyCores {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}
