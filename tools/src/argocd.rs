//! Argo CD. An Application names one of Argo CD's cluster Secrets, and an ApplicationSet makes and
//! deletes Applications for the Secrets that it selects. Such a Secret may be Argo CD's own, our
//! copy of a cluster, or one that `import` has turned into a copy.

mod application_set;
mod cluster;
mod copy;
mod edit;
mod go_json;
pub(crate) mod limits;
pub(crate) mod listings;
pub mod origin;
pub mod secret;
mod template;
mod usage;
mod workloads;

pub(crate) use self::workloads::RESOURCES_FINALIZER;
pub use self::{
    application_set::ApplicationSet,
    cluster::{Address, ArgoCluster},
    copy::ArgoCopy,
    edit::{ArgoEdit, Harm, generated_for},
    limits::Limits,
    origin::{holds_argocds_token, is_imported, is_made_from},
    secret::Unreadable,
    usage::{APPLICATIONS, secret_sources},
    workloads::{Destination, Resolved, secrets_at},
};
use crate::{integrations::ConfigSection, tool::Description};

pub const USUAL_NAMESPACE: &str = "argocd";

pub(crate) static DESCRIPTION: Description = Description {
    config_sections: &[ConfigSection::Guard, ConfigSection::Publish],
    usual_namespace: Some(USUAL_NAMESPACE),
    is_multi_tenant: false,
    kinds: usage::KINDS,
    format: Some(&ArgoCopy),
    removal_advice: usage::removal_advice,
    forced_detach_advice: "their workloads keep running, unmanaged; delete them, or give Argo CD the cluster again with the same name, server and labels, as a join with the same --name and --labels does unless it was imported",
};
