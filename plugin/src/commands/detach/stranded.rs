//! What a forced detach leaves without a cluster, and what to do about it.

use std::{collections::BTreeMap, time::Duration};

use fleet_core::text::first_few;
use fleet_tools::usage::{Lookup, Usage, Use};
use tokio::time::timeout;

use crate::{hub::Hub, ui};

/// `--force` is also for a hub where nobody can tell, so it does not wait long to find out.
const PATIENCE: Duration = Duration::from_secs(10);

/// The users of every cluster, from before the first delete takes a copy away.
pub struct Stranded<'a>(Result<&'a Usage, String>);

impl<'a> Stranded<'a> {
    pub async fn read(hub: &'a Hub<'_>) -> Self {
        Self(match timeout(PATIENCE, hub.usage()).await {
            Ok(usage) => usage.map_err(|unknown| unknown.to_string()),
            Err(_) => Err("the hub took too long to list its users".to_owned()),
        })
    }

    pub fn report(&self, cluster: &str) {
        let uses = match &self.0 {
            Ok(usage) => usage.uses_of(cluster).unwrap_or_default(),
            Err(why) => {
                return ui::note(format_args!(
                    "{cluster}: what this strands is not known: {why}"
                ));
            }
        };
        warnings(cluster, &uses).into_iter().for_each(ui::warn);
    }
}

pub fn warnings(cluster: &str, uses: &[Use]) -> Vec<String> {
    let mut by_remedy = BTreeMap::<_, Vec<_>>::new();
    for stranded in uses {
        let remedy = stranded.forced_detach_advice();
        by_remedy.entry(remedy).or_default().push(stranded);
    }
    let warning = |(remedy, these): (_, Vec<_>)| {
        format!(
            "{cluster}: this strands {}: {remedy}",
            first_few(&these, 20)
        )
    };
    by_remedy.into_iter().map(warning).collect()
}
