//! Reaching a workspace, and the object that stands for it in its parent.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use fleet_client::{Options, found};
use fleet_core::{Endpoint, kubeconfig};
use kube::api::{ApiResource, GroupVersionKind};
use kube::{Api, Client};
use serde::de::IgnoredAny;

use super::path::WorkspacePath;
use crate::runtime::{
    Conditions, ConditionsStatus, CustomObject, Saved, is_forbidden, is_not_found,
};

/// Short enough that a reconciliation which meets a hung kcp still has the time to say so.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// Group, kind and plural: today's, then that of older releases.
const KINDS: [(&str, &str, &str); 2] = [
    ("tenancy.kcp.io", "Workspace", "workspaces"),
    ("tenancy.kcp.dev", "ClusterWorkspace", "clusterworkspaces"),
];

/// An object of either of the [`KINDS`].
pub type WorkspaceObject = CustomObject<IgnoredAny, ConditionsStatus>;

/// Opens workspaces with the kubeconfig. The file is read for each reconciliation, so a new
/// credential needs no restart.
pub struct Connector {
    kubeconfig: PathBuf,
}

impl Connector {
    pub fn new(kubeconfig: PathBuf) -> anyhow::Result<Self> {
        let gateway = Self { kubeconfig };
        gateway.connection().context(
            "set --kcp-kubeconfig, or in a Pod, put the file in Secret fleet-kcp as `kubeconfig`",
        )?;
        Ok(gateway)
    }

    /// The file usually comes from a Secret, so it may not name a program or another file: that
    /// could be the token of our own account on the hub.
    fn connection(&self) -> anyhow::Result<kubeconfig::Stored> {
        let (mut bytes, limit) = (Vec::new(), kubeconfig::MAX_BYTES as u64 + 1);
        File::open(&self.kubeconfig)
            .and_then(|file| file.take(limit).read_to_end(&mut bytes))
            .map_err(kubeconfig::Error::Read)
            .and_then(|_| kubeconfig::Stored::parse(&bytes))
            .with_context(|| format!("cannot use the kubeconfig {}", self.kubeconfig.display()))
    }

    pub fn open(&self, path: &WorkspacePath) -> anyhow::Result<Workspace> {
        let kubeconfig_modified = self
            .kubeconfig
            .metadata()
            .and_then(|file| file.modified())
            .ok();
        let mut connection = self.connection()?;
        let endpoint = connection.endpoint_mut();
        *endpoint = outside_workspaces(endpoint)?;
        let options = Options {
            request_timeout: Some(REQUEST_TIMEOUT),
            ..Options::default()
        };
        let kcp = fleet_client::for_stored(&connection, &options)?;
        Ok(Workspace {
            client: inside(&kcp, path),
            path: path.clone(),
            kcp,
            kubeconfig_modified,
        })
    }
}

/// `server` without the workspace that it may point at.
fn outside_workspaces(server: &Endpoint) -> anyhow::Result<Endpoint> {
    Ok(match server.path().rsplit_once("/clusters/") {
        Some((prefix, workspace)) if !workspace.contains('/') => server.with_path(prefix)?,
        _ => server.clone(),
    })
}

fn inside(kcp: &Client, path: &WorkspacePath) -> Client {
    fleet_client::under_path(kcp, format!("/clusters/{path}"))
}

pub struct Workspace {
    pub path: WorkspacePath,
    /// A client for the objects in the workspace.
    pub client: Client,
    pub kubeconfig_modified: Option<SystemTime>,
    kcp: Client,
}

/// What a workspace's parent knows of it.
#[derive(Default)]
pub struct ParentView {
    /// Each kind of workspace object that the parent serves.
    pub apis: Vec<Api<WorkspaceObject>>,
    /// The object, and the API that it came from.
    pub entry: Option<(Api<WorkspaceObject>, WorkspaceObject)>,
}

impl ParentView {
    pub fn object(&self) -> Option<&WorkspaceObject> {
        self.entry.as_ref().map(|(_, object)| object)
    }

    /// Edits the object's conditions, if there is an object.
    pub async fn edit(
        &self,
        change: impl FnOnce(&mut Conditions<WorkspaceObject>),
    ) -> anyhow::Result<Saved> {
        let Some((api, object)) = &self.entry else {
            return Ok(Saved::Unchanged);
        };
        let mut conditions = Conditions::of(object);
        change(&mut conditions);
        Ok(found(conditions.save(api).await)?.unwrap_or(Saved::Unchanged))
    }
}

impl Workspace {
    pub async fn parent_view(&self) -> anyhow::Result<ParentView> {
        self.parent_view_of(&self.path).await
    }

    async fn parent_view_of(&self, path: &WorkspacePath) -> anyhow::Result<ParentView> {
        let mut parent_view = ParentView::default();
        let Some((parent, name)) = path.split() else {
            return Ok(parent_view);
        };
        let client = inside(&self.kcp, &parent);
        let unreadable = || format!("cannot read the workspaces in {parent}");
        for (group, kind, plural) in KINDS {
            let resource = ApiResource::from_gvk_with_plural(
                &GroupVersionKind::gvk(group, "v1alpha1", kind),
                plural,
            );
            // Asking for the object at once would get 403, not 404, for a kind that is not served.
            let served = found(client.list_api_group_resources(&resource.api_version).await)
                .with_context(unreadable)?;
            if !served
                .is_some_and(|served| served.resources.iter().any(|served| served.name == plural))
            {
                continue;
            }
            let api = Api::all_with(client.clone(), &resource);
            parent_view.apis.push(api.clone());
            if let Some(object) = found(api.get(name).await).with_context(unreadable)? {
                parent_view.entry = Some((api, object));
                break;
            }
        }
        Ok(parent_view)
    }

    /// Whether `refusal` came because the workspace does not exist.
    ///
    /// kcp answers the same to a lack of permissions or a wrong address, so this looks the workspace up
    /// in its nearest ancestor that can be read.
    pub async fn is_missing(&self, refusal: &anyhow::Error) -> bool {
        let is_refusal =
            |error: &anyhow::Error| is_forbidden(error.as_ref()) || is_not_found(error.as_ref());
        if !is_refusal(refusal) {
            return false;
        }
        let mut path = self.path.clone();
        while let Some((parent, _)) = path.split() {
            match self.parent_view_of(&path).await {
                Ok(parent_view) if !parent_view.apis.is_empty() => {
                    return parent_view.entry.is_none();
                }
                Err(error) if !is_refusal(&error) => return false,
                _ => path = parent,
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubeconfig_may_point_at_any_workspace_or_at_none() {
        for (server, prefix) in [
            ("https://h:1", ""),
            ("https://h:1/clusters/root", ""),
            ("https://h:1/clusters/root:other/", ""),
            ("https://h:1/kcp", "/kcp"),
            (
                "https://h:1/k8s/clusters/c-1/clusters/root",
                "/k8s/clusters/c-1",
            ),
        ] {
            let outside = outside_workspaces(&server.parse().unwrap()).unwrap();
            assert_eq!(outside.to_string(), format!("https://h:1{prefix}"));
        }
    }
}
