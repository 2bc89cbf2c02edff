//! Finding out whether the webhook enforces, by trying a write that it must refuse.

use anyhow::Result;
use fleet_client::explain;
use fleet_core::{
    keys::{self, annotation, label},
    labels::Labels,
    rules::{self, Refusal},
};
use fleet_registry::{DryRun, Registry, api::may};
use fleet_tools::{
    argocd::secret::TYPE_LABEL, integrations::ConfigSection, rules::UNINSTALL_WARNING,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    client::Body,
    core::{Request, Status},
};
use serde_json::{Value, json};

use super::{integrations::Entry, permissions::Permission};
use crate::ui;

/// The label of the one write that hooks on trial select.
pub const TRIAL_LABEL: &str = "kubectl-fleet.dev/install-check";

/// What happens to a write that the rules forbid.
pub enum Enforcement {
    Refused,
    /// The webhook objected, in warn mode.
    Warned,
    Allowed,
    /// The user may not create Secrets in the namespace, so the webhook was not asked.
    Unauthorized,
    /// The hub gave another answer, quoted here.
    Unclear(String),
}

/// Tries, as a dry run, to create a cluster named `local`.
pub async fn try_forbidden_write(hub: &Registry) -> Result<Enforcement> {
    try_reserved_name(hub, forbidden_secret()).await
}

/// [`try_forbidden_write`], for hooks on trial.
pub async fn try_trial_write(hub: &Registry, trial: &str) -> Result<Enforcement> {
    let mut secret = forbidden_secret();
    secret["metadata"]["labels"][TRIAL_LABEL] = json!(trial);
    try_reserved_name(hub, secret).await
}

/// Tries, as a dry run, to create a Secret that the entry's hook selects, with an override that is
/// no time.
pub async fn try_forbidden_write_for(hub: &Registry, entry: Entry<'_>) -> Result<Enforcement> {
    if entry.tool.is_none() {
        // Nothing need be protected yet, so this asks for the one answer that the webhook always has.
        let uri = format!("/api/v1/namespaces/{}?dryRun=All", keys::SYSTEM_NAMESPACE);
        let request = http::Request::delete(uri).body(Vec::new())?;
        return Ok(
            match try_request(hub, request, permission_to_try(entry), UNINSTALL_WARNING).await? {
                // That hook fails open, unlike the others of the entry.
                Enforcement::Allowed => {
                    Enforcement::Unclear("the webhook did not answer".to_owned())
                }
                other => other,
            },
        );
    }
    let labels = match entry.list {
        ConfigSection::Guard => json!({(TYPE_LABEL.0): TYPE_LABEL.1}),
        _ => json!({label::COPY_OF: keys::LOCAL}),
    };
    let annotations = Labels::from([(annotation::FORCE_DETACH_UNTIL.into(), "never".into())]);
    let refusal = rules::sets_force(None, &annotations, Timestamp::now()).err();
    let secret = json!({"metadata": {
        "name": "fleet-install-check",
        "labels": labels,
        "annotations": annotations,
    }});
    try_write(hub, entry.namespace, secret, refusal).await
}

/// What [`try_forbidden_write_for`] takes.
pub fn permission_to_try(entry: Entry<'_>) -> Permission<'_> {
    match entry.tool {
        Some(_) => Permission::to("create", "secrets").within(entry.namespace),
        None => Permission::to("delete", "namespaces"),
    }
}

fn forbidden_secret() -> Value {
    json!({
        "metadata": {"name": keys::LOCAL, "labels": {label::CREDENTIAL_TYPE: "ServiceAccountToken"}},
        "stringData": {"endpoint": "https://127.0.0.1", "ca.crt": "", "token": "unused"},
    })
}

async fn try_reserved_name(hub: &Registry, secret: Value) -> Result<Enforcement> {
    let refusal = rules::reserved_name(keys::LOCAL, &hub.settings.policy).err();
    try_write(hub, hub.namespace(), secret, refusal).await
}

async fn try_write(
    hub: &Registry,
    namespace: &str,
    secret: Value,
    expected: Option<Refusal>,
) -> Result<Enforcement> {
    let refusal = expected.map(|refusal| refusal.message).unwrap_or_default();
    let secrets = Api::<Secret>::namespaced(hub.client.clone(), namespace);
    let request = Request::new(secrets.resource_url())
        .create(&DryRun::Server.post(), serde_json::to_vec(&secret)?)?;
    let permission = Permission::to("create", "secrets").within(namespace);
    try_request(hub, request, permission, &refusal).await
}

/// `refusal` is what the webhook should say to it. It is sent by hand, since `Api` drops the headers.
async fn try_request(
    hub: &Registry,
    request: http::Request<Vec<u8>>,
    permission: Permission<'_>,
    refusal: &str,
) -> Result<Enforcement> {
    // In warn mode the answer carries a warning that is not meant for the user.
    ui::expect_warning(refusal);
    let response = match hub.client.send(request.map(Body::from)).await {
        Ok(response) => response,
        Err(error) => return Ok(Enforcement::Unclear(explain(&error))),
    };
    let code = response.status();
    let is_warned = response.headers().get_all("warning").iter().any(|quoted| {
        let warning = String::from_utf8_lossy(quoted.as_bytes()).replace('\\', "");
        warning.contains(refusal)
    });
    if is_warned {
        return Ok(Enforcement::Warned);
    } else if code.is_success() || code == 409 {
        return Ok(Enforcement::Allowed);
    }
    let body = response.into_body().collect_bytes().await?;
    let answer = serde_json::from_slice::<Status>(&body).map_or_else(
        |_| format!("the hub answered {code}"),
        |status| status.message,
    );
    Ok(if answer.contains(refusal) {
        Enforcement::Refused
    } else if code == 403 && !may(&hub.client, permission.attributes()).await? {
        Enforcement::Unauthorized
    } else {
        Enforcement::Unclear(answer)
    })
}
