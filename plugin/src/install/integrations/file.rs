//! `integrations.yaml` as the hub holds it. It is kept as text, and so with its comments.

use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use fleet_core::keys::{INTEGRATIONS_KEY, POLICY, SYSTEM_NAMESPACE};
use fleet_core::{
    policy::{BinaryFile, file_in},
    yaml,
};
use fleet_registry::DryRun;
use fleet_tools::integrations::{BrokenIntegrations, Integrations, Publish};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, api::Patch};
use serde_json::json;
use tokio::time::sleep;

const CHANGED: &str =
    "someone else has changed integrations.yaml meanwhile; look at that, and run this again";

/// Empty where the hub has none.
#[derive(Default)]
pub struct File {
    pub text: String,
    pub integrations: Integrations,
}

/// What the hub holds, which may be broken, or no text at all.
#[derive(PartialEq)]
pub struct Stored(Result<String, BinaryFile>);

impl Default for Stored {
    fn default() -> Self {
        Self(Ok(String::new()))
    }
}

impl Stored {
    fn of(config_map: &ConfigMap) -> Self {
        Self(file_in(config_map, INTEGRATIONS_KEY).map(|text| text.unwrap_or_default().to_owned()))
    }

    pub fn parse(&self) -> Result<File, BrokenIntegrations> {
        File::parse(self.0.clone()?)
    }

    pub fn is(&self, file: &File) -> bool {
        self.0.as_ref() == Ok(&file.text)
    }
}

impl File {
    pub fn parse(text: String) -> Result<Self, BrokenIntegrations> {
        let integrations = Integrations::parse(&text)?;
        Ok(Self { text, integrations })
    }

    /// As [`Stored::parse`], with advice.
    pub fn of_hub(stored: &Stored) -> Result<Self> {
        stored.parse().map_err(|broken| {
            anyhow!("the hub's {broken}; replace it with `kubectl fleet install --integrations FILE`, or mend it with `kubectl -n {SYSTEM_NAMESPACE} edit configmap {POLICY}`")
        })
    }

    /// If `edit` changes anything the text is written anew, and its comments move to the top.
    pub fn edited(self, edit: impl FnOnce(&mut Integrations)) -> Result<Self> {
        let mut wanted = self.integrations.clone();
        edit(&mut wanted);
        if wanted == self.integrations {
            return Ok(self);
        }
        let comments = self
            .text
            .lines()
            .filter_map(|line| line.find('#').map(|at| &line[at..]));
        let comments = String::from_iter(comments.flat_map(|comment| [comment, "\n"]));
        Self::parse(comments + &yaml::to_string(&wanted)?).context("cannot add the entry")
    }

    /// No entry may begin to give a team the hub's own credential. One that `did_already` goes on.
    pub fn require_roles_for_teams(
        &self,
        registry: &str,
        did_already: impl Fn(&Publish) -> bool,
    ) -> Result<()> {
        let mut entries = self.integrations.publish.iter();
        match entries.find(|it| it.exposes_the_hubs_credential(registry) && !did_already(it)) {
            Some(Publish {
                kind, namespace, ..
            }) => bail!(
                "publish {kind}={namespace} would give that namespace the hub's own credential, so nothing was changed; give the entry a clusterRole, as `kubectl fleet publish --cluster-role` does"
            ),
            None => Ok(()),
        }
    }

    /// Writes it, unless the hub no longer holds `replaced`.
    pub async fn store(&self, client: &Client, replaced: &Stored, dry_run: DryRun) -> Result<()> {
        let Some(stored) = read_config_map(client).await? else {
            ensure!(dry_run.is_on(), CHANGED);
            return Ok(());
        };
        let now = Stored::of(&stored);
        ensure!(now == *replaced || now.is(self), CHANGED);
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": stored.metadata.resource_version},
            "data": {INTEGRATIONS_KEY: Some(&self.text).filter(|text| !text.is_empty())},
            "binaryData": {INTEGRATIONS_KEY: null},
        }));
        let (api, params) = (config_maps(client), dry_run.patch());
        let written = dry_run.send(api.patch(POLICY, &params, &patch)).await;
        (written.map(drop)).with_context(|| format!("cannot write {INTEGRATIONS_KEY}"))
    }

    /// Ends, with the error of [`Self::store`], only once someone else has changed the hub's file.
    pub async fn overtaken(&self, client: &Client, replaced: &Stored) -> Error {
        loop {
            sleep(Duration::from_secs(1)).await;
            if let Ok(Some(stored)) = read(client).await
                && stored != *replaced
                && !stored.is(self)
            {
                return anyhow!(CHANGED);
            }
        }
    }

    /// Fails if the hub holds another, whose hooks and permissions must then not be removed.
    pub async fn ensure_stored(&self, client: &Client) -> Result<()> {
        let stored = read(client).await?;
        ensure!(stored.unwrap_or_default().is(self), CHANGED);
        Ok(())
    }
}

/// `None` if the hub has no policy to hold it.
pub async fn read(client: &Client) -> Result<Option<Stored>> {
    Ok(read_config_map(client).await?.as_ref().map(Stored::of))
}

/// Empty if the ConfigMap has no such file.
pub fn text_of(config_map: &ConfigMap, key: &str) -> Result<String> {
    let text = file_in(config_map, key)
        .with_context(|| format!("cannot read {key} in configmap/{POLICY}"))?;
    Ok(text.unwrap_or_default().to_owned())
}

pub async fn read_config_map(client: &Client) -> Result<Option<ConfigMap>> {
    let found = config_maps(client).get_opt(POLICY).await;
    found.with_context(|| format!("cannot read configmap/{POLICY}"))
}

fn config_maps(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), SYSTEM_NAMESPACE)
}
