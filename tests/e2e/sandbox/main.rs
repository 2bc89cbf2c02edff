//! The sandbox's own promises, on which every other suite relies.

mod clean_up;
mod control_plane;
mod download;
mod pod;
mod proxy;

use anyhow::Result;
use fleet_tests::{ControlPlane, Shared};
use serde_json::{Value, json};

struct Planes {
    plain: ControlPlane,
    managed: ControlPlane,
}

async fn planes() -> Result<&'static Planes> {
    static PLANES: Shared<Planes> = Shared::new();
    PLANES
        .get(async || {
            let (plain, managed) = tokio::try_join!(
                ControlPlane::start("plain"),
                ControlPlane::builder("managed")
                    .controller_manager()
                    .start(),
            )?;
            Ok(Planes { plain, managed })
        })
        .await
}

fn config_map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}})
}
