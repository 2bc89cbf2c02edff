//! ResourceTrackers, whose list of resources is usually compressed.

use std::io::{self, Read};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fleet_core::json::{Node, split::Splitter};

use crate::usage::{ObjectId, References, Role};

const UNPACKED_LIMIT: u64 = 64 << 20;
/// The decoder holds a whole window, so at most 2^24 bytes, or 16 MiB.
const ZSTD_WINDOW_LOG: u32 = 24;
const CHUNK_BYTES: usize = 16 << 10;
const NOT_A_LIST: &str = "its compressed data is not a list of resources";

/// The label selector for the trackers of `application`.
pub fn trackers_of(application: &ObjectId) -> String {
    let (namespace, name) = (
        application.namespace.as_deref().unwrap_or_default(),
        &application.name,
    );
    format!("app.oam.dev/namespace={namespace},app.oam.dev/name={name}")
}

/// Its labels say which Application a tracker belongs to.
pub(super) fn role(labels: Node<'_>) -> Role {
    let [Some(namespace), Some(name)] = labels
        .fields(["app.oam.dev/namespace", "app.oam.dev/name"])
        .map(Node::text)
    else {
        return Role::Independent;
    };
    let application = ObjectId {
        kind: "Application".into(),
        namespace: Some(namespace.into()),
        name: name.into(),
    };
    Role::TrackerOf(application.into())
}

/// A resource marked `deleted` still counts: removing it needs the cluster.
pub(super) fn read(tracker: Node<'_>, found: &mut References) -> Result<(), String> {
    let [plain, compression] = tracker
        .get("spec")
        .fields(["managedResources", "compression"]);
    found.add_clusters_at(plain, &["*", "cluster"]);

    let [format, data] = compression
        .fields(["type", "data"])
        .map(|field| field.text().unwrap_or_default());
    if data.is_empty() {
        return Ok(());
    }
    let packed = STANDARD
        .decode(&*data)
        .map_err(|_| "its compressed data is not base64")?;
    let damaged = |error: io::Error| match error.to_string() {
        // zstd's errors have no kind.
        words if words.contains("too much memory") => {
            "its zstd window is larger than the limit of 16 MiB".to_owned()
        }
        words => format!("its data does not unpack: {words}"),
    };
    check_size(&format, &packed).map_err(damaged)?;

    let mut json = decoder(&format, &packed).map_err(damaged)?;
    let (mut splitter, mut chunk, mut is_list) = (Splitter::new(1), vec![0; CHUNK_BYTES], true);
    while let length @ 1.. = json.read(&mut chunk).map_err(damaged)? {
        let fed = splitter.feed(&chunk[..length], |resource| {
            is_list &= read_resource(resource, found);
        });
        fed.map_err(|error| error.to_string())?;
    }
    let emptied = serde_json::from_slice::<Option<[(); 0]>>(splitter.envelope());
    if is_list && emptied.is_ok() {
        Ok(())
    } else {
        Err(NOT_A_LIST.into())
    }
}

/// Returns whether it is a resource.
fn read_resource(json: &[u8], found: &mut References) -> bool {
    #[derive(serde::Deserialize)]
    struct Resource<'a> {
        #[serde(borrow, default)]
        cluster: Node<'a>,
    }
    // Millions of these fit in a tracker, and starting the parser is most of their cost.
    if matches!(json, [b'{', b'}']) {
        return true;
    }
    serde_json::from_slice(json)
        .map(|resource: Resource<'_>| found.add_clusters_at(resource.cluster, &[]))
        .is_ok()
}

/// Unpacking is far quicker than parsing, so an oversized tracker is refused first.
fn check_size(format: &str, packed: &[u8]) -> io::Result<()> {
    let mut unpacked = decoder(format, packed)?.take(UNPACKED_LIMIT + 1);
    if io::copy(&mut unpacked, &mut io::sink())? > UNPACKED_LIMIT {
        return Err(io::Error::other("it is larger than the limit of 64 MiB"));
    }
    Ok(())
}

fn decoder<'a>(format: &str, packed: &'a [u8]) -> io::Result<Box<dyn Read + 'a>> {
    match format {
        "gzip" => Ok(Box::new(flate2::bufread::MultiGzDecoder::new(packed))),
        "zstd" => {
            let mut decoder = zstd::Decoder::with_buffer(packed)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            Ok(Box::new(decoder))
        }
        _ => Err(io::Error::other("its compression is neither gzip nor zstd")),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    const RESOURCES: &[u8] =
        br#"[{"cluster":"c1","deleted":true},{"name":"on-the-hub"},{"cluster":"c2"}]"#;

    fn named_by(format: &str, packed: &[u8]) -> Result<Vec<String>, String> {
        let tracker =
            json!({"spec": {"compression": {"type": format, "data": STANDARD.encode(packed)}}});
        let mut found = References::default();
        read(
            Node::parse(tracker.to_string().as_bytes()).unwrap(),
            &mut found,
        )?;
        Ok(found
            .take_clusters()?
            .into_iter()
            .map(String::from)
            .collect())
    }

    fn zstd(plain: &[u8]) -> Vec<u8> {
        zstd::encode_all(plain, 1).unwrap()
    }

    #[test]
    fn both_compressions_are_read() {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(RESOURCES).unwrap();
        assert_eq!(
            named_by("gzip", &gzip.finish().unwrap()).unwrap(),
            ["c1", "c2"]
        );
        assert_eq!(named_by("zstd", &zstd(RESOURCES)).unwrap(), ["c1", "c2"]);
    }

    #[test]
    fn an_empty_tracker_names_nothing() {
        assert!(named_by("", b"").unwrap().is_empty());
        assert!(named_by("zstd", &zstd(b"null")).unwrap().is_empty());
    }

    #[test]
    fn damage_is_an_error_rather_than_an_empty_list() {
        let whole = zstd(RESOURCES);
        assert!(
            named_by("zstd", &whole[..whole.len() - 4])
                .unwrap_err()
                .contains("does not unpack")
        );
        assert!(
            named_by("lz4", &whole)
                .unwrap_err()
                .contains("neither gzip nor zstd")
        );
        assert!(
            named_by("zstd", &zstd(b"{}"))
                .unwrap_err()
                .contains("not a list")
        );
    }

    #[test]
    fn a_list_that_is_cut_short_or_holds_something_else_is_an_error() {
        for json in [
            r#"[{"cluster":"c1"}"#,
            "[7]",
            r#"[{"cluster":c1}]"#,
            "[][]",
            "[{}}]",
        ] {
            assert_eq!(
                named_by("zstd", &zstd(json.as_bytes())),
                Err(NOT_A_LIST.into())
            );
        }
    }

    #[test]
    fn too_large_a_window_is_named() {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.window_log(ZSTD_WINDOW_LOG + 1).unwrap();
        encoder.write_all(RESOURCES).unwrap();
        encoder.flush().unwrap();
        let refused = named_by("zstd", &encoder.finish().unwrap());
        assert!(refused.unwrap_err().contains("limit of 16 MiB"));
    }

    #[test]
    fn the_number_of_names_is_limited() {
        let resources = Vec::from_iter((0..10_001).map(|n| json!({"cluster": n.to_string()})));
        let packed = zstd(json!(resources).to_string().as_bytes());
        assert!(
            named_by("zstd", &packed)
                .unwrap_err()
                .contains("10000 clusters")
        );
    }

    #[test]
    fn gigabytes_are_refused_at_the_limit() {
        let four_gib = zstd(&vec![b' '; 1 << 20]).repeat(4096);
        assert!(named_by("zstd", &four_gib).unwrap_err().contains("64 MiB"));
    }
}
