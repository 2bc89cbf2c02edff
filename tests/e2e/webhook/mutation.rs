//! Completing hand-written Secrets.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::CREDENTIAL_TYPE;
use fleet_tests::{Kubeconfig, base64, kinds, scratch, unbase64, unique};
use serde_json::{Value, json};

use crate::hubs::{Fleet, Hub, fleet, handwritten, refused, secret};

fn holding(name: &str, key: &str, kubeconfig: &str) -> Value {
    let mut secret = handwritten(name, Value::Null);
    secret["data"] = json!({key: base64(kubeconfig)});
    secret
        .as_object_mut()
        .map(|secret| secret.remove("stringData"));
    secret
}

#[tokio::test]
async fn our_label_and_a_kubeconfig_make_a_working_cluster() -> Result<()> {
    let Fleet { hub, member, .. } = fleet().await?;
    for key in ["kubeconfig", "value", "value.yaml"] {
        let name = unique("written");
        hub.kubectl_on("apply", &handwritten(&name, json!({key: member.text()?})))
            .ok()
            .await?;

        let stored = hub.get(kinds::SECRET, &secret(&name)).await?;
        assert_eq!(
            stored["metadata"]["labels"][CREDENTIAL_TYPE],
            "ServiceAccountToken"
        );
        assert_eq!(
            stored["metadata"]["annotations"]["kubectl-fleet.dev/created-by"],
            "admin"
        );
        let [endpoint, ca, token] =
            ["endpoint", "ca.crt", "token"].map(|key| unbase64(&stored["data"][key]));
        Kubeconfig::new("derived", &endpoint?, &ca?, &token?)?
            .get(kinds::NAMESPACE, "kube-system")
            .await?;
        hub.fleet(format!("probe {name}")).ok().await?;
    }
    Ok(())
}

#[tokio::test]
async fn gitops_sees_no_drift_and_a_new_kubeconfig_replaces_the_derived_keys() -> Result<()> {
    let Fleet { hub, member, .. } = fleet().await?;
    let certified = member.certificate_user("ann", "system:masters")?.text()?;
    for mode in ["", "--server-side"] {
        let name = unique("gitops");
        let manifest = holding(&name, "kubeconfig", &member.text()?);
        hub.kubectl_on(&format!("apply {mode}"), &manifest)
            .ok()
            .await?;
        let first = hub.get(kinds::SECRET, &secret(&name)).await?;
        hub.kubectl_on(&format!("diff {mode}"), &manifest)
            .ok()
            .await?;
        hub.kubectl_on(&format!("apply {mode}"), &manifest)
            .ok()
            .await?;
        ensure!(
            hub.get(kinds::SECRET, &secret(&name)).await? == first,
            "applying again {mode} changed the Secret"
        );

        hub.kubectl_on(
            &format!("apply {mode}"),
            &holding(&name, "kubeconfig", &certified),
        )
        .ok()
        .await?;
        let renewed = hub.get(kinds::SECRET, &secret(&name)).await?;
        assert_eq!(
            renewed["metadata"]["labels"][CREDENTIAL_TYPE],
            "X509Certificate"
        );
        ensure!(renewed["data"]["token"].is_null() && renewed["data"]["tls.key"].is_string());
        ensure!(
            renewed["metadata"]["annotations"]["kubectl-fleet.dev/credential-expires"].is_string()
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_dry_run_and_a_diff_show_the_result_but_write_nothing() -> Result<()> {
    let Fleet { hub, member, .. } = fleet().await?;
    let name = unique("dry");
    let manifest = holding(&name, "kubeconfig", &member.text()?);
    hub.kubectl_on("apply --dry-run=server -o yaml", &manifest)
        .ok()
        .await?
        .stdout_has(CREDENTIAL_TYPE)?;
    hub.kubectl_on("diff", &manifest)
        .run()
        .await?
        .exited(1)?
        .stdout_has(CREDENTIAL_TYPE)?;
    ensure!(hub.find(kinds::SECRET, &secret(&name)).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_removed_type_label_comes_back_while_ours_remains() -> Result<()> {
    let Fleet { hub, member, .. } = fleet().await?;
    let name = unique("relabelled");
    hub.create(&holding(&name, "kubeconfig", &member.text()?))
        .await?;
    let forged = json!({"metadata": {"labels": {CREDENTIAL_TYPE: null}, "annotations": {"kubectl-fleet.dev/created-by": "eve"}}});
    let stored = hub.patch(kinds::SECRET, &secret(&name), &forged).await?;
    assert_eq!(
        stored["metadata"]["labels"][CREDENTIAL_TYPE],
        "ServiceAccountToken"
    );
    assert_eq!(
        stored["metadata"]["annotations"]["kubectl-fleet.dev/created-by"],
        "admin"
    );
    Ok(())
}

#[tokio::test]
async fn a_stored_kubeconfig_runs_nothing_and_opens_nothing() -> Result<()> {
    let Fleet { hub, member, .. } = fleet().await?;
    let (trace, token) = (
        scratch::folder("exec")?.join("ran"),
        scratch::file("token", "from-a-file")?,
    );
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]});
    for user in [json!({"exec": exec}), json!({"tokenFile": token})] {
        let mut kubeconfig = member.document();
        kubeconfig["users"][0]["user"] = user;
        let created = hub
            .create(&holding(&unique("sly"), "value", &kubeconfig.to_string()))
            .await;
        refused(created, "the kubeconfig under the key value cannot be used")?;
    }
    ensure!(!trace.exists());
    Ok(())
}

#[tokio::test]
async fn a_secret_with_our_label_and_no_ca_is_verified_and_one_of_kubevelas_keeps_its_meaning()
-> Result<()> {
    let Fleet { hub, member, .. } = fleet().await?;
    let [ours, velas] = ["ours", "velas"].map(unique);
    let keys = json!({"endpoint": member.server(), "token": member.token()?});
    hub.create(&handwritten(&ours, keys.clone())).await?;
    hub.replace(&handwritten(&ours, keys.clone())).await?;
    hub.fleet(format!("probe {ours}"))
        .run()
        .await?
        .exited(1)?
        .stdout_has("TLS")?;

    let mut unverified = handwritten(&velas, keys);
    unverified["metadata"]["labels"] =
        json!({fleet_tests::fixtures::CREDENTIAL_TYPE: "ServiceAccountToken"});
    hub.create(&unverified).await?;
    // A cluster that was stored unverified goes on working, with our label too.
    let label = json!({"metadata": {"labels": {crate::hubs::OUR_LABEL: "true"}}});
    hub.patch(kinds::SECRET, &secret(&velas), &label).await?;
    hub.fleet(format!("rename {velas} {velas}-2")).ok().await?;
    hub.fleet(format!("probe {velas}-2")).ok().await.map(drop)
}
