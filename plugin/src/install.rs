//! What `install`, `uninstall` and `doctor` know of the webhook's deployment.

pub mod apply;
pub mod enforcement;
pub mod hooks;
pub mod installed;
pub mod integrations;
pub mod manifests;
pub mod network;
pub mod permissions;
pub mod rollout;
pub mod withdrawal;
