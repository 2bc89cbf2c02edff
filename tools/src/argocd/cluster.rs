//! A cluster as Argo CD's Applications see it: what is kept of its Secret, without the credential.

use fleet_core::json::Node;
use fleet_core::keys::{annotation, label};
use fleet_core::labels::Labels;
use fleet_core::secret::SecretView;

use super::secret::{NAME, SERVER, TYPE_LABEL};

/// Annotations that Argo CD and the writers of a Secret keep for themselves. The last of them
/// holds the credential.
const BOOKKEEPING: [&str; 5] = [
    "managed-by",
    "argocd.argoproj.io/refresh",
    annotation::LEAVE,
    annotation::FORCE_DETACH_UNTIL,
    annotation::LAST_APPLIED,
];
const PROJECT: &str = "project";
/// Longer addresses are told apart by their start alone, which can only add users.
const MAX_ADDRESS_BYTES: usize = 1024;

/// How an Application names its cluster. Argo CD compares the text as it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Name(Box<str>),
    Server(Box<str>),
}

impl Address {
    pub(crate) fn name(name: &str) -> Option<Self> {
        bounded(name).map(Self::Name)
    }

    pub(crate) fn server(server: &str) -> Option<Self> {
        bounded(server.trim_end_matches('/')).map(Self::Server)
    }

    /// Whether Argo CD knows the hub by it, where no Secret says otherwise.
    pub(crate) fn is_the_hubs(&self) -> bool {
        match self {
            Self::Name(name) => &**name == ArgoCluster::HUB_NAME,
            Self::Server(server) => server.strip_prefix("https://") == Some(ArgoCluster::HUB_HOST),
        }
    }
}

fn bounded(text: &str) -> Option<Box<str>> {
    let start = text.get(..text.floor_char_boundary(MAX_ADDRESS_BYTES))?;
    (!start.is_empty()).then(|| start.into())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArgoCluster {
    /// That of the Argo CD which reads it.
    pub(crate) namespace: String,
    /// `None` for the hub where no Secret describes it.
    pub(crate) secret: Option<String>,
    pub(crate) name: String,
    pub(crate) server: String,
    pub(crate) project: String,
    pub(crate) labels: Labels,
    pub(crate) annotations: Labels,
}

impl ArgoCluster {
    /// Argo CD knows the hub by this name, with or without a Secret.
    pub const HUB_NAME: &str = "in-cluster";
    /// The host of the hub's `server` in Argo CD.
    pub const HUB_HOST: &str = "kubernetes.default.svc";

    /// `None` if Argo CD does not take the Secret for a cluster.
    pub fn of(namespace: &str, secret: SecretView<'_>) -> Option<Self> {
        let text = |key| {
            secret
                .data
                .get(key)
                .map(|it| String::from_utf8_lossy(&it.0))
        };
        let annotations = secret.annotations.iter();
        let annotations = annotations.filter(|(key, _)| !BOOKKEEPING.contains(&key.as_str()));
        (secret.label(TYPE_LABEL.0) == Some(TYPE_LABEL.1)).then(|| Self {
            namespace: namespace.to_owned(),
            secret: Some(secret.name.to_owned()),
            name: text(NAME).unwrap_or_default().into_owned(),
            server: (text(SERVER).unwrap_or_default().trim_end_matches('/')).to_owned(),
            project: text(PROJECT).unwrap_or_default().into_owned(),
            labels: secret.labels.clone(),
            annotations: annotations
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
        })
    }

    /// From a Secret as the API server sends it. The credential is never decoded.
    pub(super) fn read(secret: Node<'_>) -> Option<Self> {
        let [metadata, data] = secret.fields(["metadata", "data"]);
        let [namespace, name, labels, annotations] =
            metadata.fields(["namespace", "name", "labels", "annotations"]);
        let decoded = |key: &str| Some((key.to_owned(), data.get(key).decode()?));
        let view = SecretView {
            name: &name.text()?,
            labels: &labels.decode().unwrap_or_default(),
            annotations: &annotations.decode().unwrap_or_default(),
            data: &[NAME, SERVER, PROJECT]
                .into_iter()
                .filter_map(decoded)
                .collect(),
        };
        Self::of(&namespace.text()?, view)
    }

    /// A copy of `cluster` that is yet to be published, before it gets the cluster's labels.
    pub(crate) fn bare_copy(namespace: &str, cluster: SecretView<'_>) -> Self {
        let markers = [TYPE_LABEL, (label::COPY_OF, cluster.name)];
        Self {
            namespace: namespace.to_owned(),
            secret: Some(String::new()),
            name: cluster.name.to_owned(),
            server: (cluster.endpoint().map(|it| it.as_written())).unwrap_or_default(),
            project: String::new(),
            labels: markers
                .map(|(key, value)| (key.into(), value.into()))
                .into(),
            annotations: Labels::new(),
        }
    }

    /// What Argo CD has at this cluster's server when no Secret names it: the hub, or nothing.
    pub(crate) fn built_in(&self) -> Option<Self> {
        Address::server(&self.server)?.is_the_hubs().then(|| Self {
            namespace: self.namespace.clone(),
            secret: None,
            name: Self::HUB_NAME.to_owned(),
            server: self.server.clone(),
            project: String::new(),
            labels: Labels::new(),
            annotations: Labels::new(),
        })
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = Address> + use<> {
        (Address::name(&self.name).into_iter()).chain(Address::server(&self.server))
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn nothing_of_the_credential_is_kept() {
        let secret = serde_json::json!({
            "metadata": {
                "namespace": "argocd",
                "name": "c",
                "labels": {(TYPE_LABEL.0): "cluster"},
                "annotations": {annotation::LAST_APPLIED: "hunter2"},
            },
            "data": {"server": "aHR0cHM6Ly9oLy8=", "config": "aHVudGVyMg=="},
        });
        let read = ArgoCluster::read(Node::parse(secret.to_string().as_bytes()).unwrap()).unwrap();
        assert_eq!(read.server, "https://h");
        assert!(!format!("{read:?}").contains("hunter2"));
    }
}
