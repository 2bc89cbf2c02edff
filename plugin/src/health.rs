//! The `health` controller's verdicts, as commands show them.

use anyhow::Result;
use fleet_registry::{Registry, health};
use fleet_tools::Member;

/// Whether the verdicts on a hub still count.
#[derive(Clone, Copy, Default)]
pub struct Verdicts {
    pub are_current: bool,
}

impl Verdicts {
    /// The hub is asked only if there is a verdict among the `recorded` ones.
    pub async fn check<'a>(
        hub: &Registry,
        recorded: impl IntoIterator<Item = Option<&'a str>>,
    ) -> Result<Self> {
        let are_current = recorded.into_iter().any(|verdict| verdict.is_some())
            && hub.deadline().run(health::is_current(&hub.client)).await?;
        Ok(Self { are_current })
    }

    /// Replaces each item's verdict by the one that is to be shown.
    pub async fn discount(hub: &Registry, items: &mut [Member]) -> Result<()> {
        let verdicts = Self::check(hub, items.iter().map(|item| item.health.as_deref())).await?;
        for health in items.iter_mut().filter_map(|item| item.health.as_mut()) {
            *health = verdicts.shown(health).to_owned();
        }
        Ok(())
    }

    pub fn shown(self, recorded: &str) -> &str {
        if self.are_current {
            recorded
        } else {
            health::UNKNOWN
        }
    }
}
