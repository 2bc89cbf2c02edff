//! A release's fleet, brought back and upgraded by today's programs.
//!
//! Objects go straight into etcd, as from a snapshot. The API would give them new UIDs and
//! creation times, and on UIDs rest the clusters' ids, the account's name, its tokens and the mark of a rename.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use fleet_tests::objects::{items, text};
use fleet_tests::postgres::{Database, Postgres};
use fleet_tests::web::Http;
use fleet_tests::{
    ControlPlane, Kind, Pod, Shared, base64, control_plane::Builder, eventually, unbase64, unique,
};
use http::Request;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use sqlx::AssertSqlSafe;

use crate::observe::{self, CONTROLLERS, Printed};
use crate::release::{Release, Run};

/// A hub and a member that hold a release's objects, with none of our programs running.
pub struct Restored {
    pub release: Release,
    pub hub: ControlPlane,
    pub member: ControlPlane,
    pub run: Run,
}

impl Restored {
    pub async fn start(release: Release) -> Result<Self> {
        let member = release.member().controller_manager();
        let key = format!(
            "--service-account-key-file={}",
            release.path("pki/accounts.pub")
        );
        let ((hub, hub_prefix), (member, member_prefix)) =
            tokio::try_join!(start(ControlPlane::builder("hub")), start(member.flag(key)))?;
        let crds: Vec<String> = release.json("crds.json")?;
        hub.install_crds(&Vec::from_iter(crds.iter().map(String::as_str)))
            .await?;
        let run = Run::of(&hub, &member).await?;
        let restored = Self {
            release,
            hub,
            member,
            run,
        };
        for object in restored.objects("member.json")? {
            store(&restored.member, &member_prefix, object).await?;
        }
        for object in restored.objects("hub.json")? {
            store(&restored.hub, &hub_prefix, object).await?;
        }
        Ok(restored)
    }

    /// A fixture, with this run's addresses.
    pub fn text(&self, file: &str) -> Result<String> {
        Ok(self
            .run
            .translate(&self.release.json("run.json")?, &self.release.text(file)?))
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        Ok(serde_json::from_str(&self.text(file)?)?)
    }

    /// The objects in a fixture, with this run's addresses inside Secrets too.
    pub fn objects(&self, file: &str) -> Result<Vec<Value>> {
        let recorded = self.release.json("run.json")?;
        let mut objects: Vec<Value> = self.json(file)?;
        let mut digests = HashMap::new();
        for object in &mut objects {
            object["metadata"]
                .as_object_mut()
                .context("no metadata")?
                .remove("resourceVersion");
            if object["kind"] == "Secret"
                && let Some(data) = object.get_mut("data").and_then(Value::as_object_mut)
            {
                let before = digest(data)?;
                for value in data.values_mut() {
                    *value = json!(base64(self.run.translate(&recorded, &unbase64(value)?)));
                }
                digests.insert(before, digest(data)?);
            }
        }
        for object in &mut objects {
            if let Some(mark) = object.pointer_mut(ADOPTED_AT) {
                *mark = json!(
                    digests
                        .get(text(mark)?)
                        .context("no cluster has this digest")?
                );
            }
        }
        Ok(objects)
    }
}

/// An imported Secret holds a digest of its cluster's data, and so of the member's address.
const ADOPTED_AT: &str = "/metadata/annotations/kubectl-fleet.dev~1adopted-at";

fn digest(data: &Map<String, Value>) -> Result<String> {
    let mut pairs = String::new();
    for (key, value) in data {
        pairs += &format!("{key}={}\0", unbase64(value)?);
    }
    let hash = digest::digest(&digest::SHA256, pairs.as_bytes());
    let bytes = hash.as_ref().iter().take(12);
    Ok(bytes.map(|byte| format!("{byte:02x}")).collect())
}

/// Starts a control plane, and returns it with its prefix in etcd.
async fn start(builder: Builder) -> Result<(ControlPlane, String)> {
    let prefix = format!("/{}", unique("restored"));
    Ok((
        builder
            .flag(format!("--etcd-prefix={prefix}"))
            .start()
            .await?,
        prefix,
    ))
}

/// An object's kind, and its `NAMESPACE/NAME`.
pub fn address(object: &Value) -> Result<(Kind<'_>, String)> {
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
    let kind = Kind(text(&object["apiVersion"])?, text(&object["kind"])?);
    Ok((
        kind,
        format!("{namespace}/{}", text(&object["metadata"]["name"])?),
    ))
}

async fn store(cluster: &ControlPlane, prefix: &str, object: Value) -> Result<()> {
    let (kind, name) = address(&object)?;
    let collection = eventually("the kind to be served", || cluster.collection(kind, "")).await?;
    let plural = collection.rsplit('/').next().unwrap_or_default();
    // Only CRDs and custom resources have their group in the key.
    let group = match kind.0.split_once('/') {
        Some((group, _))
            if group == "apiextensions.k8s.io"
                || (group.contains('.') && !group.ends_with(".k8s.io")) =>
        {
            format!("/{group}")
        }
        _ => String::new(),
    };
    let key = format!("{prefix}{group}/{plural}/{}", name.trim_start_matches('/'));
    let put = json!({"key": base64(key), "value": base64(object.to_string())});
    let request = Request::post(format!("{}/v3/kv/put", ControlPlane::etcd_url().await?));
    let etcd = Http::new(cluster.ca_pem(), None)?;
    etcd.send(request.body(put.to_string().into_bytes())?)
        .await?
        .success()?;
    cluster.get(kind, &name).await.map(drop)
}

/// A restored fleet after today's `install`, with today's servers running.
///
/// The tests share it and change clusters of their own, so it is looked at once, before any change.
pub struct Upgraded {
    pub fleet: Restored,
    pub database: Database,
    pub printed: Vec<Printed>,
    pub servers: Value,
    /// The inventory as it took over the release's, and as it then built a lost one anew.
    pub inventories: [Value; 2],
    /// The objects of `hub.json`, in order; null for one that is gone.
    pub objects: Vec<Value>,
    _running: (Pod, Pod, Postgres),
}

pub async fn upgraded() -> Result<&'static Vec<Upgraded>> {
    static FLEETS: Shared<Vec<Upgraded>> = Shared::new();
    FLEETS
        .get(async || {
            let mut fleets = Vec::new();
            for release in Release::all()? {
                fleets.push(upgrade(release).await?);
            }
            Ok(fleets)
        })
        .await
}

async fn upgrade(release: Release) -> Result<Upgraded> {
    let (fleet, postgres) = tokio::try_join!(Restored::start(release), Postgres::start())?;
    let (hub, database) = (&fleet.hub, postgres.database().await?);
    restore_inventory(&database, &fleet.json("inventory.json")?).await?;
    hub.install(CONTROLLERS).await?;
    let (webhook, controllers) = tokio::try_join!(
        hub.webhook().start(),
        observe::start_controllers(hub, &database)
    )?;
    let taken_over = observe::inventory(&database).await?;
    sqlx::raw_sql("DROP SCHEMA search CASCADE")
        .execute(&database.pool())
        .await?;

    let mut printed = Vec::new();
    for old in fleet.json::<Vec<Printed>>("commands.json")? {
        printed.push(observe::printed(hub, &old.command).await?);
    }
    let rebuilt = eventually("the inventory to be rebuilt", || async {
        let rebuilt = observe::inventory(&database).await?;
        let count = |inventory: &Value| inventory["rows"].as_object().map(Map::len);
        ensure!(count(&rebuilt) >= count(&taken_over), "it is {rebuilt}");
        Ok(rebuilt)
    })
    .await?;
    let mut objects = Vec::new();
    for object in fleet.objects("hub.json")? {
        let (kind, name) = address(&object)?;
        objects.push(hub.find(kind, &name).await?.unwrap_or_default());
    }
    Ok(Upgraded {
        servers: observe::servers(hub, &webhook, &controllers).await?,
        inventories: [taken_over, rebuilt],
        _running: (webhook, controllers, postgres),
        fleet,
        database,
        printed,
        objects,
    })
}

async fn restore_inventory(database: &Database, inventory: &Value) -> Result<()> {
    // The controller's user made the schema, and so owns it.
    let owner = format!("SET LOCAL ROLE \"{}\"", database.name);
    let mut statements = vec![owner, "CREATE SCHEMA search".to_owned()];
    for (name, columns) in inventory["tables"].as_object().context("no tables")? {
        let columns = items(columns).map(text).collect::<Result<Vec<_>>>()?;
        statements.push(format!(
            "CREATE TABLE search.{name} ({})",
            columns.join(", ")
        ));
    }
    statements.extend(
        items(&inventory["indexes"])
            .filter_map(Value::as_str)
            .map(str::to_owned),
    );
    let pool = database.pool();
    sqlx::raw_sql(AssertSqlSafe(statements.join(";")))
        .execute(&pool)
        .await?;
    let insert = "INSERT INTO search.resources
        SELECT r.* FROM jsonb_each($1), jsonb_populate_record(NULL::search.resources, value) r";
    sqlx::query(insert)
        .bind(&inventory["rows"])
        .execute(&pool)
        .await?;
    Ok(())
}
