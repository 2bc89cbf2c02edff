//! Running two commands one step at a time.
//!
//! Both use the same proxies, because `rotate` and `detach` reach the member at its stored address.
//! Only one runs at a time, so whatever arrives belongs to the one that was released last.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fleet_tests::proxy::{Held, Seen};
use fleet_tests::{Cmd, PATIENCE, Process, Proxy, kinds};
use http::header::HOST;
use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use crate::argocd;
use crate::footprint::{Footprint, Request, Tracer};
use crate::history::{Exit, History};
use crate::operations::{Effect, FIRST_JOIN, FORMER_ID, Pair};
use crate::publisher::{Copies, Publisher};
use crate::schedule::{Move, Side};
use crate::snapshot::Snapshot;
use crate::world::{Registry, World};

/// The proxies of one schedule at a time. They share one record of requests.
pub struct Lane {
    world: &'static World,
    hub: Proxy,
    member: Proxy,
    publisher: Option<Publisher>,
}

impl Lane {
    pub fn new(world: &'static World) -> Result<Self> {
        let hub = Proxy::start(&world.hub)?;
        let member = hub.twin(world.member)?;
        Ok(Self {
            world,
            hub,
            member,
            publisher: None,
        })
    }

    pub async fn publishing(world: &'static World) -> Result<Self> {
        Ok(Self {
            publisher: Some(Publisher::start(&world.hub).await?),
            ..Self::new(world)?
        })
    }

    fn command(&self, registry: &Registry, effect: Effect, side: Side) -> Cmd {
        registry.command(effect, side, self.hub.admin(), self.member.admin())
    }

    fn request(&self, seen: Seen) -> Request {
        let host = seen.headers.get(HOST).and_then(|host| host.to_str().ok());
        Request {
            is_for_hub: host.is_some_and(|host| self.hub.url().ends_with(host)),
            seen,
        }
    }
}

/// A command that has started and not ended. It is killed before its writes are dropped.
struct Running {
    process: Process,
    held: VecDeque<Held>,
}

pub struct Stage<'a> {
    lane: &'a Lane,
    pub registry: Registry,
    pub history: History,
    running: [Option<Running>; 2],
    writes: UnboundedReceiver<Held>,
    tracer: Tracer,
    copies: Option<Copies>,
}

impl<'a> Stage<'a> {
    /// A new registry in the pair's start state.
    pub async fn new(lane: &'a Lane, pair: Pair) -> Result<Self> {
        let registry = Registry::new(&lane.world.hub, lane.world.member).await?;
        lane.hub.restore();
        if pair.effects().contains(&Effect::Import) {
            argocd::add_cluster(&lane.world.hub, &registry.namespace, lane.member.admin()).await?;
        }
        let restores = matches!(pair.effect(Side::First), Effect::Restore(_));
        if !pair.starts_empty() || restores {
            let join = lane.command(&registry, FIRST_JOIN, Side::First);
            join.ok().await?;
            if let Effect::Replace(name) = pair.effect(Side::First) {
                let former = json!({"metadata": {"annotations": {"kubectl-fleet.dev/cluster-id": FORMER_ID}}});
                let secret = format!("{}/{name}", registry.namespace);
                lane.world
                    .hub
                    .patch(kinds::SECRET, &secret, &former)
                    .await?;
            }
        }
        if restores {
            lane.command(&registry, Effect::Backup, Side::First)
                .ok()
                .await?;
            if pair.starts_empty() {
                lane.world
                    .hub
                    .delete(kinds::SECRET, &format!("{}/a", registry.namespace))
                    .await?;
            }
        }
        let start = registry.snapshot().await?;
        let mut copies = None;
        if let Some(publisher) = &lane.publisher {
            let copies = copies.insert(publisher.follow(&registry.namespace).await?);
            copies.catch_up(&start).await?;
        }
        let mut tracer = Tracer::default();
        tracer.learn_tokens(None, &start);
        Ok(Self {
            lane,
            registry,
            history: History::new(pair, start),
            running: [None, None],
            writes: lane.hub.hold_writes(),
            tracer,
            copies,
        })
    }

    pub fn can_step(&self, side: Side) -> bool {
        self.history.run(side).exit.is_none()
    }

    /// Starts the command or releases its write, and waits for its next write or its end.
    pub async fn step(&mut self, side: Side) -> Result<Footprint> {
        self.history.schedule.0.push(Move::Step(side));
        self.lane.hub.forget();
        let before = self.history.last().snapshot.clone();
        let mut after = before.clone();
        let mut requests = Vec::new();
        let (mut running, action) = match self.running[side as usize].take() {
            None => (self.start(side)?, "starts".to_owned()),
            Some(mut running) => {
                let held = running.held.pop_front().context("no write is held")?;
                let write = self.lane.request(held.request.clone());
                let action = self.land(held, &write, &mut after).await?;
                requests.push(write);
                (running, action)
            }
        };
        let outcome = self.run_on(&mut running).await;
        let reads = self.lane.hub.requests().into_iter();
        requests.extend((reads.filter(|it| !it.may_store())).map(|it| self.lane.request(it)));
        self.tracer.learn_tokens(Some(side), &after);
        let footprint = self.tracer.footprint(&requests, &before, &after);

        let frame = self.history.frames.len();
        self.history.record(Some(side), action, after);
        let run = &mut self.history.runs[side as usize];
        run.started.get_or_insert(frame);
        match running.process.status() {
            Some(status) => {
                let code = status.code();
                run.exit = Some(Exit { frame, code });
                run.output += &format!("{}({status} in step {frame})\n", running.process.logs());
            }
            None => self.running[side as usize] = Some(running),
        }
        outcome.map(|()| footprint)
    }

    /// Takes up to `count` steps.
    pub async fn steps(&mut self, side: Side, count: usize) -> Result<()> {
        for _ in 0..count {
            if self.can_step(side) {
                self.step(side).await?;
            }
        }
        Ok(())
    }

    /// Runs the command to its end.
    pub async fn finish(&mut self, side: Side) -> Result<()> {
        const MOST_STEPS: usize = 100;
        self.steps(side, MOST_STEPS).await?;
        if self.can_step(side) {
            bail!("command {side} still writes after {MOST_STEPS} steps");
        }
        Ok(())
    }

    /// SIGKILL, unless it has ended. The write that it waits on never lands.
    pub fn kill(&mut self, side: Side) {
        if let Some(running) = self.running[side as usize].take() {
            running.process.kill();
            self.history.schedule.0.push(Move::Kill(side));
            let step = self.history.frames.len() - 1;
            let run = &mut self.history.runs[side as usize];
            run.was_killed = true;
            run.output += &format!("{}(killed after step {step})\n", running.process.logs());
        }
    }

    /// Records a change that neither command made.
    pub async fn note_outside_edit(&mut self, action: &str) -> Result<()> {
        let snapshot = self.registry.snapshot().await?;
        self.history.record(None, action.to_owned(), snapshot);
        Ok(())
    }

    pub async fn close(mut self) -> Result<History> {
        if let Some(copies) = &mut self.copies {
            let seen = copies.catch_up(&self.history.last().snapshot).await?;
            self.history.saw(self.history.frames.len() - 1, seen);
        }
        for (running, run) in self.running.iter_mut().zip(&mut self.history.runs) {
            if let Some(running) = running.take() {
                run.output += &format!("{}(not run to its end)\n", running.process.logs());
            }
        }
        let member = &self.history.last().snapshot.member;
        self.registry.clean_up(member).await?;
        Ok(self.history)
    }

    fn start(&self, side: Side) -> Result<Running> {
        let effect = self.history.pair.effect(side);
        Ok(Running {
            process: self.lane.command(&self.registry, effect, side).spawn()?,
            held: VecDeque::new(),
        })
    }

    /// Lets a write land and updates `snapshot`. The command gets its answer only then, so that its
    /// next reads do not race with the member's controllers.
    async fn land(&self, held: Held, write: &Request, snapshot: &mut Snapshot) -> Result<String> {
        let answer = held.release().await;
        let server = if write.is_for_hub {
            snapshot.hub = self.registry.on_hub().await?;
            if snapshot.argocd.is_some() {
                snapshot.argocd = self.registry.in_argocd().await?;
            }
            "hub"
        } else {
            snapshot.member = self.registry.on_member_at_rest().await?;
            "member"
        };
        let (method, (kind, name)) = (&write.seen.method, write.target());
        let status = answer.map_or("given up".into(), |it| it.status.as_u16().to_string());
        let name = name.unwrap_or_default();
        Ok(format!("{method} {server} {kind}/{name}: {status}"))
    }

    async fn run_on(&mut self, running: &mut Running) -> Result<()> {
        let frame = self.history.frames.len();
        if let Some(copies) = &self.copies {
            self.history.saw(frame, copies.read().await?);
        }
        let paused = async {
            while running.held.is_empty() && running.process.status().is_none() {
                tokio::select! {
                    held = self.writes.recv() => running.held.extend(held),
                    () = sleep(Duration::from_millis(10)) => {}
                }
                if let Some(copies) = &mut self.copies
                    && copies.are_awaited(&self.lane.hub.requests())
                {
                    self.history.saw(frame, copies.land_one().await?);
                }
            }
            anyhow::Ok(())
        };
        (timeout(PATIENCE, paused).await).context("a command neither writes nor ends")??;
        // Writes that it sent side by side become steps in the order of their arrival.
        while let Ok(held) = self.writes.try_recv() {
            running.held.push_back(held);
        }
        Ok(())
    }
}
