//! Overlaps that are known to be dangerous. They run every time, whatever the sample holds.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fleet_tests::within;

use crate::explore::{self, Plan};
use crate::invariants::judge;
use crate::operations::{Effect, FIRST_JOIN, Pair};
use crate::schedule::Side::{self, First, Second};
use crate::snapshot::token_in;
use crate::stage::{Lane, Stage};
use crate::world::{Registry, start_member, world};

/// The edit makes the first run give up and undo its copy, which the second has adopted.
#[tokio::test]
async fn one_secret_stays_when_a_rename_is_repeated_after_an_outside_edit() -> Result<()> {
    let world = world().await?;
    let lane = Lane::new(world)?;
    let mut edits = 0;
    for steps in 1.. {
        let mut stage = Stage::new(&lane, Pair::named("rename-b+rename-b")?).await?;
        stage.steps(First, steps).await?;
        if !stage.can_step(First) {
            let history = &stage.history;
            ensure!(history.run(First).succeeded(), "it failed alone\n{history}");
            break;
        }
        let hub = &stage.history.last().snapshot.hub;
        if !hub.contains_key("a") || !hub.contains_key("b") {
            continue;
        }
        let annotate = format!("annotate secret a -n {} note=1", stage.registry.namespace);
        world.hub.kubectl(annotate).ok().await?;
        stage.note_outside_edit("kubectl annotate secret a").await?;
        edits += 1;
        while !stage.history.is_complete() {
            stage.steps(Second, 1).await?;
            stage.steps(First, 1).await?;
        }
        let history = stage.close().await?;
        let mut marks = world.lasting_marks.clone();
        marks.insert("note".into());
        let violations = judge(&history, &marks);
        ensure!(violations.is_empty(), "{violations:?}\n{history}");
        assert_eq!(history.last().snapshot.hub.len(), 1, "{history}");
    }
    assert!(edits > 0, "the two names never existed together");
    Ok(())
}

#[tokio::test]
async fn a_rename_beside_a_detach_leaves_no_revoked_token_in_use() -> Result<()> {
    each_inside_the_other("rename-b+detach").await
}

#[tokio::test]
async fn of_two_renames_to_different_names_one_fails_and_leaves_nothing() -> Result<()> {
    each_inside_the_other("rename-b+rename-c").await
}

#[tokio::test]
async fn a_second_join_beside_a_detach_gets_a_working_token() -> Result<()> {
    each_inside_the_other("duplicate-b+detach").await
}

#[tokio::test]
async fn an_import_beside_a_detach_never_gives_up_argo_cds_own_secret() -> Result<()> {
    each_inside_the_other("import+detach").await
}

async fn each_inside_the_other(pair: &str) -> Result<()> {
    let plans = Plan::nested(Pair::named(pair)?, false);
    explore::run(plans).await?.verdict()
}

#[tokio::test]
async fn a_detached_token_stays_revoked_while_garbage_collection_lags() -> Result<()> {
    let (world, member) = tokio::try_join!(world(), start_member())?;
    let manager = (member.controller_manager()).context("no controller manager")?;
    let registry = Registry::new(&world.hub, &member).await?;
    let command = |effect| registry.command(effect, Side::First, &world.hub, &member);
    command(FIRST_JOIN).ok().await?;
    let joined = registry.snapshot().await?;
    let token = joined.cluster("a").and_then(token_in).context("no token")?;
    assert!(joined.member.accepts(token));

    manager.signal("STOP")?;
    command(Effect::Detach("a")).ok().await?;
    assert!(!registry.on_member().await?.accepts(token), "not revoked");
    let join = command(Effect::Join("b")).spawn()?;
    // A join may instead wait for the old account to go, so running out of time is no failure.
    let _ = within(Duration::from_secs(10), "a new binding", || async {
        registry.on_member().await?.binding.context("there is none")
    })
    .await;
    let while_paused = registry.on_member().await?;
    manager.signal("CONT")?;
    assert!(join.wait().await?.success(), "{}", join.logs());

    let end = registry.snapshot().await?;
    assert!(
        !while_paused.accepts(token) && !end.member.accepts(token),
        "the token of the detached cluster works again"
    );
    let new = end.cluster("b").and_then(token_in).context("no token")?;
    assert!(end.member.accepts(new), "the new token is dead");
    Ok(())
}
