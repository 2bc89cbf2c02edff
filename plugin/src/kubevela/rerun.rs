//! Making KubeVela run an Application's workflow again.
//!
//! From 1.11 an annotation asks for that. Before, the only way is a new publish version, which also
//! pins the Application: KubeVela then ignores edits of its spec until the version changes again.

use anyhow::{Context, Result, ensure};
use fleet_client::has_code;
use fleet_core::labels::Labels;
use fleet_registry::{DryRun, api::optional};
use fleet_tools::kubevela::Application;
use kube::{Api, ResourceExt, api::Patch};
use serde_json::json;

use crate::{
    hub::Hub,
    ui::{self, output},
};

const RESTART: &str = "app.oam.dev/restart-workflow";
const PUBLISH_VERSION: &str = "app.oam.dev/publishVersion";
/// Begins the publish versions that a join sets, vela's too.
const JOIN_PREFIX: &str = "clusterjoin-";
/// The status field in which KubeVela keeps a restart that was asked for.
const RESTART_FIELD: &str = "workflowRestartScheduledAt";

#[derive(Debug, PartialEq, Eq)]
enum Plan {
    Restart,
    Publish,
    /// The annotation that would rerun it holds a value of the user's own.
    Leave(&'static str),
}

impl Plan {
    fn new(annotations: &Labels, can_restart: bool) -> Self {
        let is_users_own =
            |key, ours| (annotations.get(key)).is_some_and(|value| !value.starts_with(ours));
        match can_restart {
            true if is_users_own(RESTART, "true") => Self::Leave(RESTART),
            true => Self::Restart,
            false if is_users_own(PUBLISH_VERSION, JOIN_PREFIX) => Self::Leave(PUBLISH_VERSION),
            false => Self::Publish,
        }
    }
}

/// Reruns each of these, given by namespace and name.
pub async fn all(hub: &Hub<'_>, applications: &[(String, String)], dry_run: DryRun) -> Result<()> {
    if applications.is_empty() {
        return Ok(());
    }
    let can_restart = (hub.deadline().run(can_restart(hub)).await)
        .context("the clusters joined, but KubeVela's API cannot be read; run this again")?;
    let mut failures = 0;
    for (namespace, name) in applications {
        let rerun = one(hub, namespace, name, can_restart, dry_run);
        if let Err(error) = hub.deadline().run(rerun).await {
            ui::error(&error.context(format!("cannot rerun Application {namespace}/{name}")));
            failures += 1;
        }
    }
    ensure!(
        failures == 0,
        "the clusters joined, but {failures} Applications were not rerun; run this again"
    );
    Ok(())
}

/// Asks the published schema, which every user may read, unlike the CRD.
async fn can_restart(hub: &Hub<'_>) -> Result<bool> {
    let request = http::Request::get("/openapi/v3/apis/core.oam.dev/v1beta1").body(Vec::new())?;
    let schema = optional(hub.client.request_text(request).await)?;
    Ok(schema.is_some_and(|schema| schema.contains(RESTART_FIELD)))
}

async fn one(
    hub: &Hub<'_>,
    namespace: &str,
    name: &str,
    can_restart: bool,
    dry_run: DryRun,
) -> Result<()> {
    let api = Api::<Application>::namespaced(hub.client.clone(), namespace);
    let subject = format!("Application {namespace}/{name}");
    let is_pinned_by_join = loop {
        let current = api.get_metadata(name).await?;
        let plan = Plan::new(current.annotations(), can_restart);
        let (key, value) = match plan {
            Plan::Restart => (RESTART, "true".to_owned()),
            Plan::Publish => {
                let now = jiff::Timestamp::now().strftime("%Y%m%d%H%M%S%3f");
                (PUBLISH_VERSION, format!("{JOIN_PREFIX}{now}"))
            }
            Plan::Leave(key) => {
                ui::warn(format_args!(
                    "{subject} is not rerun, since it has its own {key}; change that annotation, or run `vela workflow restart {name} -n {namespace}`"
                ));
                return Ok(());
            }
        };
        let metadata =
            json!({"resourceVersion": current.resource_version(), "annotations": {key: value}});
        let (params, patch) = (dry_run.patch(), Patch::Merge(json!({"metadata": metadata})));
        match dry_run
            .send(api.patch_metadata(name, &params, &patch))
            .await
        {
            Err(error) if has_code(&error, 409) => continue,
            patched => patched?,
        };
        let pin = current.annotations().get(PUBLISH_VERSION);
        break plan == Plan::Publish || pin.is_some_and(|pin| pin.starts_with(JOIN_PREFIX));
    };
    ui::note(output::marked(dry_run, format_args!("rerunning {subject}")));
    if is_pinned_by_join {
        ui::warn(output::marked(
            dry_run,
            format_args!(
                "{subject} is pinned, so KubeVela ignores edits of its spec; once it has rerun, lift that with `kubectl annotate applications.core.oam.dev {name} -n {namespace} {PUBLISH_VERSION}-`"
            ),
        ));
    }
    Ok(())
}
