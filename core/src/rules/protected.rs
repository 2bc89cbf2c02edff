//! The protected rule: a cluster that someone has marked stays, used or not, forced or not.

use super::{Refusal, Rule};
use crate::keys::annotation::PROTECTED;
use crate::labels::Labels;
use crate::text::{printable, shortened};

const MAX_REASON_CHARACTERS: usize = 200;

/// Judges a detach or rename by the annotations that the cluster had before it.
pub fn require_unprotected(cluster: &str, annotations: &Labels) -> Result<(), Refusal> {
    let reason = match annotations.get(PROTECTED).map(String::as_str) {
        None => return Ok(()),
        Some("") => String::new(),
        Some(reason) => format!(
            " ({})",
            printable(&shortened(reason, MAX_REASON_CHARACTERS))
        ),
    };
    let message = format!(
        "cluster \"{cluster}\" is protected{reason}; if it must go, first run `kubectl fleet unprotect {cluster}`"
    );
    Err(Rule::Protected.refuse(message))
}
