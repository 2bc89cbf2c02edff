//! A kubeconfig, as a user's file and as one that is stored on the hub.
#![no_main]

use std::path::Path;

use fleet_core::kubeconfig::{Kubeconfig, stored};
use fleet_client::explain;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    // A user's file is not resolved, as that would open the paths in it.
    let parsed = Kubeconfig::parse(text, Path::new(""));
    match stored(text) {
        Ok(_) => assert!(parsed.is_ok()),
        // An error goes to a terminal.
        Err(error) => assert!(!explain(&error).contains('\u{1b}')),
    }
});
