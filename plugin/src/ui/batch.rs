//! Work on many clusters at once. One cluster's failure never stops another's work.

use std::{
    collections::BTreeMap,
    fmt::Display,
    future::pending,
    io::{self, IsTerminal},
    num::NonZeroUsize,
    pin::pin,
    time::Duration,
};

use anyhow::{Result, bail};
use fleet_core::text::{first_few, printable};
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};

use super::stderr::{self, Reported};

const OPEN_FILES: u64 = 10_240;
const USUAL_WIDTH: NonZeroUsize = NonZeroUsize::MIN.saturating_add(63);

#[derive(Clone, Copy, clap::Args)]
pub struct Batch {
    /// How many clusters to work on at once
    #[arg(long, value_name = "N", default_value_t = USUAL_WIDTH)]
    parallel: NonZeroUsize,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            parallel: USUAL_WIDTH,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("interrupted; there is no result for {0}")]
pub struct Interrupted(String);

/// What a batch's successful jobs gave, and how many failed.
#[must_use]
pub struct Outcomes<T> {
    pub done: Vec<T>,
    failed: usize,
}

impl Batch {
    /// Each job's result, in the order of `items`, with a progress bar meanwhile.
    pub async fn map<I: Display, F: Future>(
        self,
        items: Vec<I>,
        job: impl Fn(I) -> F,
    ) -> Vec<F::Output> {
        self.map_until(pending(), items, job).await.0
    }

    /// As [`Self::map`], for jobs that may be dropped half done. On Ctrl-C or `stop` it gives the
    /// results so far, with an error as the second value.
    pub async fn map_interruptibly<I: Display, F: Future>(
        self,
        stop: impl Future<Output = ()>,
        items: Vec<I>,
        job: impl Fn(I) -> F,
    ) -> (Vec<F::Output>, Result<(), Interrupted>) {
        let stop = async {
            tokio::select! {
                () = super::interrupt::requested() => {}
                () = stop => {}
            }
        };
        let (results, unfinished) = self.map_until(stop, items, job).await;
        let interrupted = Interrupted(first_few(&unfinished, 20));
        (
            results,
            unfinished.is_empty().then_some(()).ok_or(interrupted),
        )
    }

    /// Also gives the names of the items whose jobs had not ended at `stop`.
    async fn map_until<I: Display, F: Future>(
        self,
        stop: impl Future<Output = ()>,
        items: Vec<I>,
        job: impl Fn(I) -> F,
    ) -> (Vec<F::Output>, Vec<String>) {
        // Each job holds connections, and macOS starts a program with room for 256 open files.
        let _ = rlimit::increase_nofile_limit(OPEN_FILES);
        let bar = progress_bar(items.len());
        let mut waiting: BTreeMap<_, _> = items.iter().map(I::to_string).enumerate().collect();
        let jobs = items.into_iter().map(job).enumerate();
        let jobs = jobs.map(|(place, job)| async move { (place, job.await) });
        let ended = stream::iter(jobs).buffer_unordered(self.parallel.get());
        let (mut ended, mut results) = (pin!(ended.take_until(stop)), BTreeMap::new());
        loop {
            if !bar.is_hidden() {
                // Jobs start in order, so the first that are left have run longest.
                let longest = Vec::from_iter(waiting.values().take(3).map(|name| printable(name)));
                let lead = if longest.is_empty() {
                    ""
                } else {
                    ", waiting for "
                };
                bar.set_message(lead.to_owned() + &longest.join(", "));
            }
            let Some((place, result)) = ended.next().await else {
                break;
            };
            waiting.remove(&place);
            results.insert(place, result);
            bar.inc(1);
        }
        if !waiting.is_empty() {
            bar.disable_steady_tick();
            stderr::erase_echo(!bar.is_hidden());
        }
        bar.finish_and_clear();
        (
            results.into_values().collect(),
            waiting.into_values().collect(),
        )
    }

    /// [`Self::map`] for jobs that can fail. Each failure is reported as it happens, as
    /// "cannot `verb` ITEM".
    pub async fn run<I: Display, T, F>(
        self,
        verb: &str,
        items: Vec<I>,
        job: impl Fn(I) -> F,
    ) -> Outcomes<T>
    where
        F: Future<Output = Result<T>>,
    {
        let results = self.map(items, |item| {
            let attempt = format!("cannot {verb} {item}");
            let job = job(item);
            async move {
                job.await
                    .map_err(|error| stderr::error(&error.context(attempt)))
                    .ok()
            }
        });
        let results = results.await;
        Outcomes {
            failed: results.iter().filter(|result| result.is_none()).count(),
            done: results.into_iter().flatten().collect(),
        }
    }
}

impl<T> Outcomes<T> {
    pub fn finish(self) -> Result<()> {
        match (self.failed, self.done.len()) {
            (0, _) => Ok(()),
            (1, 0) => Err(Reported.into()),
            (failed, done) => bail!(
                "{failed} of {} clusters failed; the reasons are above",
                failed + done
            ),
        }
    }
}

fn progress_bar(total: usize) -> ProgressBar {
    const TEMPLATE: &str = "{bar:20} {pos}/{len} clusters, {elapsed}{wide_msg}";
    match ProgressStyle::with_template(TEMPLATE) {
        Ok(style) if total > 1 && io::stderr().is_terminal() => {
            let bar = stderr::show(ProgressBar::new(total as u64).with_style(style));
            bar.enable_steady_tick(Duration::from_millis(250));
            bar
        }
        _ => ProgressBar::hidden(),
    }
}
