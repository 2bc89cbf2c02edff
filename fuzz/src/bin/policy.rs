//! `policy.yaml`, whose usage rules are then run on an object, and `integrations.yaml`.
#![no_main]

use fleet_tools::integrations::Integrations;
use fleet_core::{Policy, yaml};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(policy) = Policy::parse(text) {
        let targets = json!([{"kind": "Cluster", "name": "a"}, {"name": ["b", -1.5, null]}, []]);
        let object =
            json!({"metadata": {"name": "x"}, "spec": {"cluster": "c", "targets": targets}});
        for rule in &policy.usage_rules {
            rule.json_path.query(&object);
        }
    }
    // `install` writes the file again when it adds an entry.
    if let Ok(integrations) = Integrations::parse(text) {
        let written = yaml::to_string(&integrations).unwrap();
        assert_eq!(Integrations::parse(&written), Ok(integrations));
    }
});
