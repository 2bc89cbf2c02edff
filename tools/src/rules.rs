//! The rules that need the objects of external tools, as functions without I/O. The rules that need
//! only a cluster's Secret are in `fleet_core::rules`.

// The three rules.
mod in_use;
mod selector;
mod workloads;

// These two apply the rules to one write: to a cluster's Secret, or to a Secret that a tool reads.
mod cluster_edit;
mod tool_secret;

// The annotation `kubectl-fleet.dev/leave`, which overrides the selector rule.
pub(crate) mod leave_annotation;
// Finds the ApplicationSets that will select a cluster once it has joined.
mod selecting_sets;

pub use self::{
    cluster_edit::{ClusterEdit, Consequences},
    in_use::{all_uses, require_cluster_unused},
    leave_annotation::{leave_value, sets_named_in_refusal},
    selecting_sets::application_sets_selecting,
    selector::{EditedSecret, application_sets_of, require_application_sets_acknowledged},
    tool_secret::{Evidence, SecretWrite, Verdict},
    workloads::{
        Allowance, DeletedObject, HeldRemoval, Removal, UNINSTALL_WARNING, refuse_while_draining,
    },
};

/// A refusal lists at most this many objects by name.
pub(crate) const MOST_OBJECTS_LISTED: usize = 5;
