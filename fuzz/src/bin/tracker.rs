//! A ResourceTracker's list of resources, its packed data, and a whole object of any built-in source.
#![no_main]

use std::collections::BTreeSet;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use fleet_fuzz::{RUNTIME, empty_hub};
use fleet_core::Policy;
use fleet_core::json::Node;
use fleet_registry::usage::Collection;
use fleet_tools::usage::Source;
use serde_json::{Map, Value};

static SOURCES: LazyLock<Vec<(String, Collection)>> = LazyLock::new(|| {
    let hub = empty_hub();
    let locate = |source: Source| {
        let collection = RUNTIME.block_on(Collection::locate(&source, &hub)).unwrap();
        (source.to_string(), collection.unwrap())
    };
    Vec::from_iter(Source::all(&Policy::default()).into_iter().map(locate))
});

/// `None` if the tracker makes usage unknown.
fn named_by(format: &str, packed: &[u8]) -> Option<BTreeSet<String>> {
    let data = BASE64_STANDARD.encode(packed);
    let tracker = format!(r#"{{"spec":{{"compression":{{"type":"{format}","data":"{data}"}}}}}}"#);
    let mut sources = SOURCES.iter();
    let (_, trackers) = sources.find(|(name, _)| name.starts_with("resourcetrackers"))?;
    let record = trackers.entry(Node::parse(tracker.as_bytes()).unwrap());
    Some(
        record
            .clusters
            .ok()?
            .iter()
            .map(|name| name.to_string())
            .collect(),
    )
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    named_by("gzip", bytes);
    named_by("zstd", bytes);
    if let Ok(object) = Node::parse(bytes) {
        SOURCES
            .iter()
            .for_each(|(_, source)| _ = source.entry(object));
    }

    // The streaming reader may give up, but must not miss a cluster that a plain parser finds.
    let streamed = named_by("zstd", &zstd::bulk::compress(bytes, 1).unwrap());
    let plain = serde_json::from_slice::<Vec<Map<String, Value>>>(bytes);
    if let (Some(streamed), Ok(resources)) = (streamed, plain) {
        let names = resources
            .iter()
            .filter_map(|it| it.get("cluster")?.as_str());
        let members = names.filter(|name| (1..=253).contains(&name.len()) && *name != "local");
        assert_eq!(streamed, members.map(String::from).collect());
    }
});
