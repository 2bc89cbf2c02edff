//! A request's body, through each phase of admission.
#![no_main]

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fleet_client::watch::Watcher;
use fleet_fuzz::{RUNTIME, empty_hub};
use fleet_registry::policy::Follower;
use fleet_webhook::fuzzing::{Admission, Index, Metrics, Phase};
use serde_json::Value;

static ADMISSION: LazyLock<Admission> = LazyLock::new(|| {
    let hub = empty_hub();
    let policy = Arc::new(Follower::new(Watcher::new(hub.clone())));
    RUNTIME.block_on(policy.reload()).unwrap();
    let metrics = Arc::new(Metrics::register(&mut Default::default()));
    let (timeout, _entered) = (Duration::from_secs(25), RUNTIME.enter());
    let index = Index::start(
        hub.clone(),
        policy.clone(),
        metrics.clone(),
        timeout,
        usize::MAX,
    );
    Admission::new(hub, policy, index.unwrap(), Default::default(), metrics)
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let admission = &*ADMISSION;
    for phase in [
        Phase::Mutate,
        Phase::Validate,
        Phase::ValidateIntegration,
        Phase::ValidateWorkloads,
    ] {
        if let Ok(answer) = RUNTIME.block_on(admission.answer(phase, body)) {
            let answer: Value = serde_json::from_slice(&answer).unwrap();
            let response = &answer["response"];
            assert!(response["uid"].is_string());
            assert_eq!(response["allowed"] == true, response["status"].is_null());
        }
    }
});
