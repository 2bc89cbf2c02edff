//! Answering large reviews so that they hold up no other, and take a bounded amount of memory.

use std::io;
use std::sync::Arc;

use fleet_core::json::Counts;
use http::StatusCode;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::rejection::Rejection;
use crate::admission::{Admission, Phase};
use crate::util::own_thread;

const MAX_VALUES: usize = 50_000;
/// What a value adds to its text once it is an entry of a map.
const VALUE_BYTES: usize = 128;
/// For the parsed objects, which a review keeps while it waits for the hub.
const BUDGET: u32 = 16 << 20;

pub struct LargeReviews {
    admission: Arc<Admission>,
    thread: Handle,
    memory: Arc<Semaphore>,
}

impl LargeReviews {
    pub fn new(admission: Arc<Admission>) -> io::Result<Self> {
        Ok(Self {
            admission,
            thread: own_thread("large reviews")?,
            memory: Arc::new(Semaphore::new(BUDGET as usize)),
        })
    }

    pub async fn answer(&self, phase: Phase, body: Vec<u8>) -> Result<Vec<u8>, Rejection> {
        let (admission, memory) = (Arc::clone(&self.admission), Arc::clone(&self.memory));
        let work = async move {
            let Counts { values, .. } = Counts::of(&body);
            if values > MAX_VALUES {
                return Err(Rejection::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("the review has more values than the limit of {MAX_VALUES}"),
                ));
            }
            let cost = u32::try_from(body.len() + values * VALUE_BYTES).unwrap_or(BUDGET);
            let _memory = memory.acquire_many(cost.min(BUDGET)).await;
            Ok(admission.answer(phase, &body).await?)
        };
        // The set ends the work if the client leaves, as the body is then no longer counted.
        let mut task = JoinSet::new();
        task.spawn_on(work, &self.thread);
        let answer = task.join_next().await.and_then(Result::ok);
        answer.unwrap_or_else(|| {
            let status = StatusCode::INTERNAL_SERVER_ERROR;
            Err(Rejection::new(status, "the review failed"))
        })
    }
}
