//! KubeVela Applications that choose clusters by label. One reaches a new cluster only when its
//! workflow runs again.

mod rerun;

use std::fmt;

use anyhow::{Context, Result};
use fleet_client::found;
use fleet_core::{labels::Labels, text::first_few};
use fleet_registry::{
    DryRun,
    api::optional,
    join::{Change, Joined},
};
use fleet_tools::kubevela::{Application, Selector, topology_selectors};
use futures::TryFutureExt;
use kube::{Api, ResourceExt, api::ListParams};

use crate::{hub::Hub, ui};

const PAGE: u32 = 1000;
/// KubeVela computes this label; it is `false` on every member.
const CONTROL_PLANE: &str = "cluster.core.oam.dev/control-plane";

/// Names the Applications whose selector matches a cluster that just joined, and with `rerun`, reruns them.
pub async fn report_matches(
    hub: &Hub<'_>,
    joined: &[&Joined],
    rerun: bool,
    dry_run: DryRun,
) -> Result<()> {
    // A join that was cut off before the rerun finds its cluster unchanged the next time.
    let counts = |cluster: &&&Joined| match cluster.change {
        Change::Joined | Change::Replaced | Change::Relabelled => true,
        Change::Renewed | Change::Unchanged => rerun,
    };
    let clusters: Vec<_> = joined
        .iter()
        .filter(counts)
        .map(|cluster| &cluster.labels)
        .collect();
    if clusters.is_empty() {
        return Ok(());
    }
    let search = async {
        let search = selecting(hub).await;
        if rerun {
            found(search)
        } else {
            optional(search)
        }
    };
    let matches = match hub
        .global
        .deadline()
        .run(search.err_into::<anyhow::Error>())
        .await
        .context("cannot look for Applications that select the new clusters")
    {
        Err(error) if !rerun => {
            ui::warn(ui::describe(&error));
            None
        }
        other => other?,
    };
    let matches: Vec<_> = (matches.into_iter().flatten())
        .filter(|application| clusters.iter().any(|labels| application.selects(labels)))
        .map(|application| (application.namespace, application.name))
        .collect();
    if rerun {
        return rerun::all(hub, &matches, dry_run).await;
    }
    if !matches.is_empty() {
        let names: Vec<_> = matches
            .iter()
            .map(|(namespace, name)| format!("{namespace}/{name}"))
            .collect();
        ui::note(format_args!(
            "Applications whose selector now matches: {}; join again with --rerun-apps to deploy them there",
            first_few(&names, 20)
        ));
    }
    Ok(())
}

/// An Application that chooses clusters by label.
pub struct Selecting {
    namespace: String,
    name: String,
    selectors: Vec<Selector>,
}

impl Selecting {
    pub fn selects(&self, labels: &Labels) -> bool {
        self.selectors
            .iter()
            .any(|selector| selects(selector, labels))
    }
}

impl fmt::Display for Selecting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KubeVela Application {}/{}", self.namespace, self.name)
    }
}

/// None on a hub without KubeVela, or for a user who may not list its Applications.
pub async fn selecting_if_permitted(hub: &Hub<'_>) -> Result<Vec<Selecting>> {
    let search = async { anyhow::Ok(optional(selecting(hub).await)?.unwrap_or_default()) };
    let found = hub.global.deadline().run(search).await;
    found.context("cannot look for Applications that select by label")
}

async fn selecting(hub: &Hub<'_>) -> kube::Result<Vec<Selecting>> {
    let applications = Api::<Application>::all(hub.client.clone());
    let (mut matches, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
    loop {
        let page = applications.list(&params).await?;
        let read = page.items.iter().map(|application| Selecting {
            namespace: application.namespace().unwrap_or_default(),
            name: application.name_any(),
            selectors: topology_selectors(&application.body),
        });
        matches.extend(read.filter(|application| !application.selectors.is_empty()));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(matches);
        }
    }
}

fn selects(selector: &Selector, labels: &Labels) -> bool {
    selector.iter().all(|(key, value)| {
        if key == CONTROL_PLANE {
            value == "false"
        } else {
            labels.get(key) == Some(value)
        }
    })
}
