//! A reader's way through the manual, on one sandbox. `--nocapture` prints the whole session.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fleet_tests::tutorial::Tutorial;
use fleet_tests::{Cmd, programs::checkout};

use crate::pages_in;
use crate::transcript::{Step, steps};

const PAGES: [&str; 9] = [
    "docs/get-started.md",
    "README.md",
    "docs/guides/adopt-argocd.md",
    "docs/guides/team-access.md",
    "docs/guides/leaked-token.md",
    "docs/guides/rebuilt-member.md",
    "docs/guides/upgrade.md",
    "docs/guides/backup.md",
    "docs/guides/retire.md",
];

#[tokio::test]
async fn the_first_steps_and_every_guide_work_as_written() -> Result<()> {
    let listed = BTreeSet::from(PAGES.map(|page| checkout().join(page)));
    for guide in pages_in(&checkout().join("docs/guides"))? {
        ensure!(listed.contains(&guide), "add {} to PAGES", guide.display());
    }
    let mut sandbox = Tutorial::start().await?;
    let environment = sandbox.environment();
    let read = async {
        for page in PAGES {
            let steps = steps(&fs::read_to_string(checkout().join(page))?);
            ensure!(!steps.is_empty(), "{page} has no command");
            for step in steps {
                take(&step, &environment).await.context(page)?;
            }
        }
        Ok(())
    };
    tokio::select! {
        outcome = read => outcome,
        Err(error) = sandbox.serve() => Err(error),
    }
}

async fn take(step: &Step, environment: &Path) -> Result<()> {
    let line = format!("exec 2>&1; . '{}'; {}", environment.display(), step.command);
    // A question needs a terminal. A dumb one gets no progress bars.
    let shell = match step.is_asked() {
        true => (Cmd::new("script").args(["-qec", &line, "/dev/null"]))
            .env("TERM", "dumb")
            .stdin("y\n"),
        false => Cmd::new("sh").args(["-c", &line]),
    };
    let output = shell.run().await?;
    println!(
        "$ {}  ({:.1?})\n{}",
        step.command, output.elapsed, output.stdout
    );
    let output = output.exited(step.exit_code())?;
    match step.first_missing(&output.stdout) {
        Some(shown) => bail!("the page shows {shown:?}, which is not in {output}"),
        None => Ok(()),
    }
}
