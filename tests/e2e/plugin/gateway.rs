//! Hubs that run KubeVela's cluster gateway. A proxy stands in for it here; `real` has the program itself.

mod real;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use anyhow::{Result, ensure};
use fleet_tests::{
    Cmd, Kubeconfig, Output, Proxy, eventually, kinds, net, objects::text, proxy::Action, scratch,
    unbase64, unique,
};
use http::Method;
use serde_json::json;

use crate::world::{ID, Registry, World, id_of, registry, save};

const GATEWAYS: &str = "/apis/cluster.core.oam.dev/v1alpha1/clustergateways/";

fn cluster_in(path: &str) -> Option<&str> {
    path.strip_prefix(GATEWAYS)?.split('/').next()
}

/// Announces itself as the gateway does, and forwards to the member with a Secret's token once it has seen that Secret.
struct StandIn<'a> {
    registry: &'a Registry,
    member: &'a Kubeconfig,
    proxy: Proxy,
    seen: Arc<Mutex<BTreeSet<String>>>,
}

impl<'a> StandIn<'a> {
    fn start(registry: &'a Registry, world: &'a World, forbids_deletes: bool) -> Result<Self> {
        let (proxy, seen) = (
            Proxy::start(&world.hub)?,
            Arc::<Mutex<BTreeSet<String>>>::default(),
        );
        let (known, namespace) = (seen.clone(), registry.namespace.clone());
        proxy.intercept(move |request| match cluster_in(&request.path) {
            Some(name) if !known.lock().unwrap().contains(name) => {
                Action::Fail(500, format!("no such cluster {name}"))
            }
            None if request
                .path
                .ends_with("/apiservices/v1alpha1.cluster.core.oam.dev") =>
            {
                Action::Reply(
                    json!({"metadata": {}, "spec": {"service": {"namespace": namespace}}}),
                )
            }
            None if forbids_deletes && request.method == Method::DELETE => {
                Action::Fail(403, "no deleting".into())
            }
            _ => Action::Forward,
        });
        Ok(Self {
            registry,
            member: &world.member,
            proxy,
            seen,
        })
    }

    async fn read_secrets(&self) -> Result<()> {
        for secret in self.registry.secrets().await? {
            let name = text(&secret["metadata"]["name"])?;
            self.proxy.route(
                &format!("{GATEWAYS}{name}/proxy"),
                &self
                    .member
                    .with_token(&unbase64(&secret["data"]["token"])?)?,
            );
            self.seen.lock().unwrap().insert(name.to_owned());
        }
        Ok(())
    }

    /// Joins a member that only the gateway reaches, which at first has not seen the Secret.
    async fn join(&self, token: &str, flags: &str) -> Result<Output> {
        let unreachable = self
            .member
            .with_server(&net::dead_url()?)?
            .with_token(token)?;
        self.proxy.forget();
        let catch_up = async {
            loop {
                eventually(
                    "a request for a Secret that the gateway has not seen",
                    || async {
                        let (requests, seen) = (self.proxy.requests(), self.seen.lock().unwrap());
                        ensure!(
                            requests
                                .iter()
                                .filter_map(|request| cluster_in(&request.path))
                                .any(|name| !seen.contains(name))
                        );
                        Ok(())
                    },
                )
                .await?;
                self.read_secrets().await?;
            }
        };
        tokio::select! {
            output = self.proxy.admin().fleet(format!("join {unreachable} --name prod --via-gateway {flags}")).run() => output,
            failure = catch_up => failure,
        }
    }
}

#[tokio::test]
async fn a_member_that_only_the_hub_reaches_joins_and_is_probed_and_exported() -> Result<()> {
    let (registry, world @ World { member, .. }) = registry().await?;
    let gateway = StandIn::start(&registry, world, false)?;
    gateway.join(member.token()?, "").await?.exited(0)?;
    assert_eq!(registry.names().await?, ["prod"]);
    assert_eq!(
        registry.secret("prod").await?["metadata"]["annotations"][ID],
        id_of(member).await?
    );
    member.get(kinds::NAMESPACE, &registry.namespace).await?;

    gateway.read_secrets().await?;
    let hub = gateway.proxy.admin();
    hub.fleet("probe prod")
        .run()
        .await?
        .exited(1)?
        .stdout_has("Refused")?;
    hub.fleet("probe prod --via-gateway").ok().await?;
    let exported = scratch::file("fleet.yaml", hub.fleet("export-config").ok().await?.stdout)?;
    // The user's own entry of that name must not get the hub's token.
    let mut own = member.with_name("prod")?.document();
    own["contexts"][0]["name"] = json!("admin@prod");
    let own = save(&own)?;
    let through = Cmd::kubectl("--context prod get namespace kube-system -o json").env(
        "KUBECONFIG",
        std::env::join_paths([hub.path(), &own, &exported])?,
    );
    assert_eq!(
        through.ok().await?.json()?["metadata"]["uid"],
        id_of(member).await?
    );
    Ok(())
}

#[tokio::test]
async fn a_credential_that_fails_is_rolled_back_and_the_old_one_stands() -> Result<()> {
    let (registry, world @ World { member, .. }) = registry().await?;
    let gateway = StandIn::start(&registry, world, false)?;
    gateway
        .join("wrong", "")
        .await?
        .exited(1)?
        .stderr_has("401")?;
    assert!(registry.names().await?.is_empty());

    registry
        .fleet(format!("join {member} --name prod"))
        .ok()
        .await?;
    let before = registry.secrets().await?;
    gateway.join("wrong", "--overwrite").await?.exited(1)?;
    assert_eq!(registry.secrets().await?, before);
    Ok(())
}

#[tokio::test]
async fn a_failed_rollback_is_reported_and_the_next_join_tidies_up() -> Result<()> {
    let (registry, world @ World { member, .. }) = registry().await?;
    let failed = StandIn::start(&registry, world, true)?
        .join("wrong", "")
        .await?;
    failed
        .exited(1)?
        .stderr_has("401")?
        .stderr_has("rolling back failed too")?
        .stderr_has("kubectl fleet detach fleet-trial-")?;
    registry
        .fleet("doctor")
        .run()
        .await?
        .stdout_has("through the gateway was cut off")?;

    StandIn::start(&registry, world, false)?
        .join(member.token()?, "")
        .await?
        .exited(0)?;
    assert_eq!(registry.names().await?, ["prod"]);
    Ok(())
}

#[tokio::test]
async fn velas_meaning_of_n_is_refused_and_the_gateway_must_be_there() -> Result<()> {
    let (registry, world @ World { member, .. }) = registry().await?;
    let gateway = StandIn::start(&registry, world, false)?;
    gateway
        .proxy
        .admin()
        .fleet(format!("join {member} -n default"))
        .fails("use --name default")
        .await?;
    registry
        .fleet(format!("join {member} --via-gateway"))
        .fails("does not run KubeVela's cluster gateway")
        .await?;
    Ok(())
}

#[tokio::test]
async fn an_overwrite_cut_off_after_any_write_keeps_a_working_credential() -> Result<()> {
    for cut in 1.. {
        let (registry, world @ World { member, .. }) = registry().await?;
        let old = member
            .user(
                &unique("old"),
                &json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}]),
            )
            .await?;
        registry
            .fleet(format!("join {old} --name prod"))
            .ok()
            .await?;
        let gateway = StandIn::start(&registry, world, false)?;
        gateway.proxy.cut_after_writes(cut);
        gateway.join(member.token()?, "--overwrite").await?;
        let was_cut = gateway.proxy.is_refusing();
        let gateway = StandIn::start(&registry, world, false)?;
        registry.fleet("probe prod").ok().await?;

        gateway
            .join(member.token()?, "--overwrite")
            .await?
            .exited(0)?;
        assert_eq!(registry.names().await?, ["prod"]);
        assert_eq!(registry.value("prod", "token").await?, member.token()?);
        if !was_cut {
            assert!(cut > 3);
            break;
        }
    }
    Ok(())
}
