//! A limit on how many large objects the process receives at once.
//!
//! Every list and watch holds the object that is arriving. Dozens of them can be sent a large one
//! at the same moment, so they take turns, and the rest of their data waits in the network.

use std::time::Duration;

use fleet_core::json::split::LARGE_BYTES;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

const AT_ONCE: usize = 4;
/// A stalled connection keeps its turn, and must not stall the others for long.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

static TURNS: Semaphore = Semaphore::const_new(AT_ONCE);

/// One reader's turn to receive a large object, once it needs one.
#[derive(Default)]
pub(crate) struct LargeRead {
    turn: Option<SemaphorePermit<'static>>,
    has_given_up: bool,
}

impl LargeRead {
    /// Waits until the reader, which holds `bytes` of an unfinished object, may read on.
    pub async fn wait(&mut self, bytes: usize) {
        if bytes <= LARGE_BYTES {
            self.turn = None;
        } else if self.turn.is_none() && !self.has_given_up {
            let turn = timeout(LONGEST_WAIT, TURNS.acquire()).await;
            self.turn = turn.ok().and_then(Result::ok);
            self.has_given_up = self.turn.is_none();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_large_object_waits_for_a_turn_and_a_small_one_never() {
        let mut readers: [LargeRead; AT_ONCE] = Default::default();
        for reader in &mut readers {
            reader.wait(LARGE_BYTES + 1).await;
        }
        let mut late = LargeRead::default();
        assert!(late.wait(LARGE_BYTES).now_or_never().is_some());
        assert!(late.wait(LARGE_BYTES + 1).now_or_never().is_none());

        readers[0].wait(0).await;
        late.wait(LARGE_BYTES + 1).await;
        assert!(late.turn.is_some());
    }
}
