//! The protections of the hub and of guarded clusters, which no restored Secret brings along.

use anyhow::Result;
use fleet_registry::{DryRun, backup::Backup, edit::Edited, protection};

use crate::{
    hub::Hub,
    ui::{self, output},
};

pub async fn restore(hub: &Hub<'_>, backup: &Backup, dry_run: DryRun) -> Result<()> {
    for (name, reason) in &backup.protections {
        let cluster = name.parse()?;
        match hub
            .deadline()
            .run(protection::restore(hub, &cluster, reason, dry_run))
            .await?
        {
            Some(Edited::Changed) => ui::note(output::result_line(dry_run, name, "protected")),
            Some(Edited::Unchanged) => {}
            None => ui::warn(format_args!(
                "cluster \"{name}\" was protected, and this hub does not have it; once it does, run `kubectl fleet protect {name}`"
            )),
        }
    }
    Ok(())
}
