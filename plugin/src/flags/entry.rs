//! `KIND [NAMESPACE]`, which names a `publish` entry.

use anyhow::Result;
use fleet_core::name::is_dns_label;
use fleet_tools::{
    Tool,
    integrations::{ConfigSection, Publish},
};

use crate::exit::Misuse;

#[derive(clap::Args)]
pub struct EntryArgs {
    /// argocd, flux or clusterprofile
    #[arg(value_parser = |kind: &str| ConfigSection::Publish.tool(kind))]
    kind: Tool,
    /// The hub's namespace for the copies [default: argocd, or flux-system]
    #[arg(value_name = "NAMESPACE")]
    copies_namespace: Option<String>,
}

impl EntryArgs {
    /// An entry with that kind and namespace, and nothing else set.
    pub fn bare(&self) -> Result<Publish, Misuse> {
        let namespace =
            (self.copies_namespace.as_deref()).or(self.kind.description().usual_namespace);
        match namespace.ok_or(Misuse("name the namespace of the copies after the kind"))? {
            namespace if is_dns_label(namespace) => {
                Ok(Publish::new(self.kind, namespace.to_owned()))
            }
            _ => Err(Misuse(
                "the namespace of the copies is not a legal name; use lower-case letters, digits and hyphens",
            )),
        }
    }
}
