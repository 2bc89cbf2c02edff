//! KubeVela. Its objects name clusters directly, and it reads the clusters' own Secrets, whose
//! format is in `fleet_core::secret`.

mod application;
mod placement;
mod tracker;
mod usage;

pub(crate) use self::usage::addon_of;
pub use self::{
    application::Application,
    placement::{Displaced, lost_labels},
    tracker::trackers_of,
    usage::{Selector, TRACKERS, topology_selectors},
};
use crate::tool::Description;

pub(crate) static DESCRIPTION: Description = Description {
    kinds: usage::KINDS,
    ..Description::EMPTY
};
