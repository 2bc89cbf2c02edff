//! The rules that need the objects of external tools, as functions without I/O. The rules that need
//! only a cluster's Secret are in `fleet_core::rules`.

mod arrival;
mod cluster_edit;
mod in_use;
pub(crate) mod leave_annotation;
mod selector;
mod tool_secret;
mod workloads;

pub use self::{
    arrival::application_sets_selecting,
    cluster_edit::{ClusterEdit, Consequences},
    in_use::{all_uses, require_cluster_unused, require_secret_unused},
    leave_annotation::{leave_value, sets_named_in_refusal},
    selector::{EditedSecret, application_sets_of, require_application_sets_acknowledged},
    tool_secret::{Evidence, SecretWrite, Verdict},
    workloads::{
        Allowance, DeletedObject, HeldRemoval, Removal, UNINSTALL_WARNING, refuse_while_draining,
    },
};

/// How many objects a refusal names.
pub(crate) const MOST_OBJECTS_LISTED: usize = 5;
