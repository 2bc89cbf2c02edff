//! The four webhook configurations: rendering them, and keeping or removing them in a workspace.
//!
//! An annotation says which ClusterManager each belongs to. One of the same name that belongs to
//! another, or to nobody, is never changed or removed.

use anyhow::{Context as _, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use fleet_client::{explain, found, has_code};
use fleet_core::keys;
use fleet_core::template::Template;
use futures::future::try_join_all;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::inputs::Inputs;
use super::outcome::ApplyError;
use crate::runtime::{FIELD_MANAGER, post_params};

const OWNER: &str = "kubectl-fleet.dev/cluster-manager";

macro_rules! template {
    ($file:literal) => {
        Template::new($file, include_str!(concat!("templates/", $file)))
    };
}

const TEMPLATES: [Template; 4] = [
    template!("set-binding-validator.yaml"),
    template!("cluster-mutator.yaml"),
    template!("cluster-validator.yaml"),
    template!("work-validator.yaml"),
];

pub fn kinds() -> [ApiResource; 2] {
    [
        ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
        ApiResource::erase::<MutatingWebhookConfiguration>(&()),
    ]
}

pub fn render(inputs: &Inputs, legacy: bool) -> anyhow::Result<Vec<DynamicObject>> {
    fill_templates(&json!({
        "ca_bundle": BASE64_STANDARD.encode(inputs.ca.pem()),
        "registration": inputs.registration.to_string(),
        "work": inputs.work.to_string(),
        "legacy": legacy,
    }))
}

/// Their kinds and names, which depend on no input.
fn identities() -> anyhow::Result<Vec<(String, String)>> {
    let blank = json!({"ca_bundle": "", "registration": "", "work": "", "legacy": false});
    let identity = |object: &DynamicObject| (kind_of(object).to_owned(), object.name_any());
    Ok(fill_templates(&blank)?.iter().map(identity).collect())
}

fn kind_of(rendered: &DynamicObject) -> &str {
    rendered.types.as_ref().map_or("", |types| &types.kind)
}

fn fill_templates(values: &Value) -> anyhow::Result<Vec<DynamicObject>> {
    let mut rendered = Vec::new();
    for template in TEMPLATES {
        rendered.extend(template.render(values)?);
    }
    Ok(rendered)
}

/// Makes each configuration as `rendered`, going on past a failure.
pub async fn apply(
    workspace: &Client,
    owner: &str,
    rendered: Vec<DynamicObject>,
) -> Result<(), ApplyError> {
    let (mut foreign, mut failures) = (Vec::new(), Vec::new());
    for wanted in rendered {
        let name = wanted.name_any();
        match apply_one(workspace, owner, wanted).await {
            Ok(Owner::Us) => {}
            Ok(Owner::Other) => foreign.push(name),
            Err(error) => failures.push(error.context(format!("cannot apply {name}"))),
        }
    }
    if let Some(last) = failures.pop() {
        let add =
            |all: anyhow::Error, earlier: &anyhow::Error| all.context(explain(earlier.as_ref()));
        return Err(failures.iter().rev().fold(last, add).into());
    }
    if !foreign.is_empty() {
        return Err(ApplyError::Foreign(format!(
            "someone else made {}; stop that writer, then delete each or annotate it {OWNER}={owner}",
            foreign.join(", ")
        )));
    }
    Ok(())
}

enum Owner {
    Us,
    Other,
}

async fn apply_one(
    workspace: &Client,
    owner: &str,
    wanted: DynamicObject,
) -> anyhow::Result<Owner> {
    let name = wanted.name_any();
    let kind = kinds()
        .into_iter()
        .find(|kind| kind.kind == kind_of(&wanted))
        .ok_or_else(|| anyhow!("it is not a webhook configuration"))?;
    let api = Api::<DynamicObject>::all_with(workspace.clone(), &kind);
    let params = post_params();
    let mut races = 0;
    loop {
        let present = found(api.get(&name).await)?;
        if present
            .as_ref()
            .is_some_and(|present| !belongs_to(present, owner))
        {
            return Ok(Owner::Other);
        }
        // The whole body is replaced, since a selector that someone added is drift too.
        let mut next = present.clone().unwrap_or_else(|| wanted.clone());
        next.data = wanted.data.clone();
        next.annotations_mut()
            .insert(OWNER.to_owned(), owner.to_owned());
        next.labels_mut()
            .insert(keys::label::MANAGED_BY.to_owned(), keys::MANAGER.to_owned());
        let written = match present {
            Some(present) if present == next => return Ok(Owner::Us),
            Some(_) => api.replace(&name, &params, &next).await,
            None => api.create(&params, &next).await,
        };
        match written {
            Err(error) if has_code(&error, 409) && races < 3 => races += 1,
            other => return Ok(other.map(|_| Owner::Us)?),
        }
    }
}

/// Deletes those of the four that belong to `owner`. Someone's copy under another name carries the
/// annotation too, and stays.
pub async fn remove(workspace: &Client, owner: &str) -> anyhow::Result<()> {
    let four = identities()?;
    for kind in kinds() {
        let api = &Api::<DynamicObject>::all_with(workspace.clone(), &kind);
        let all = api
            .list(&ListParams::default())
            .await
            .with_context(|| format!("cannot list {}", kind.plural))?;
        let ours = all
            .items
            .into_iter()
            .filter(|present| four.contains(&(kind.kind.clone(), present.name_any())))
            .filter(|present| belongs_to(present, owner));
        try_join_all(ours.map(|present| async move {
            let name = present.name_any();
            let deleted = api
                .delete(&name, &fleet_client::unchanged(&present.metadata))
                .await;
            found(deleted).with_context(|| format!("cannot delete {name}"))
        }))
        .await?;
    }
    Ok(())
}

fn belongs_to(configuration: &DynamicObject, owner: &str) -> bool {
    match configuration.annotations().get(OWNER) {
        Some(named) => named == owner,
        // An edit may drop the annotation, but the server remembers who wrote the rest.
        None => configuration
            .managed_fields()
            .iter()
            .any(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER)),
    }
}
