//! The rules that weigh other tools' objects, as functions without I/O. Those that a cluster's own
//! Secret decides are in `fleet_core::rules`.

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
    in_use::{all_uses, require_secret_unused, require_unused},
    leave_annotation::{asked_for, leave_value},
    selector::{Edited, application_sets_of, require_application_sets_acknowledged},
    tool_secret::{Evidence, SecretWrite, Verdict},
    workloads::{Allowance, ENDS_THE_GUARD, Held, Removal, Via, refuse_while_draining},
};

/// How many objects a refusal names.
pub(crate) const MOST_OBJECTS_LISTED: usize = 5;
