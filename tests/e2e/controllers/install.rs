//! Choosing controllers, their rights and settings, and what `doctor` says of their findings.

use anyhow::Result;
use fleet_tests::objects::items;
use fleet_tests::{Cmd, Kind, kinds, net};
use serde_json::{Value, json};

use crate::gitops::{DISCONNECTED, connect, declare};
use crate::lab::{self, LEASE, lab};
use crate::member;
use crate::objects::*;

#[tokio::test]
async fn only_the_chosen_controllers_are_installed() -> Result<()> {
    let hub = lab().await?;
    for chosen in [
        &[][..],
        &["gitops"],
        &["verrazzano"],
        &["gitops", "verrazzano"],
    ] {
        let flags = chosen.iter().map(|name| format!("--controllers={name}"));
        let objects = hub
            .fleet("install --image unused -o yaml")
            .args(flags.clone())
            .ok()
            .await?
            .yaml()?;
        let find = |Kind(_, kind): Kind, name: &str| {
            objects
                .iter()
                .find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
        };
        for name in ["gitops", "verrazzano"] {
            let role = find(kinds::CLUSTER_ROLE, &format!("fleet-controllers-{name}"));
            assert_eq!(role.is_some(), chosen.contains(&name));
        }
        assert_eq!(
            find(kinds::CRD, GITOPS_CRD).is_some(),
            chosen.contains(&"gitops")
        );
        let deployment = find(kinds::DEPLOYMENT, "fleet-controllers");
        let args =
            deployment.map(|found| &found["spec"]["template"]["spec"]["containers"][0]["args"]);
        let expected: Value = std::iter::once("reconcile".to_owned())
            .chain(flags)
            .collect();
        assert_eq!(args, (!chosen.is_empty()).then_some(&expected));
    }
    Ok(())
}

#[tokio::test]
async fn the_controllers_cannot_change_the_fleets_credentials() -> Result<()> {
    let hub = lab().await?;
    let account = "system:serviceaccount:kubectl-fleet-system:fleet-controllers";
    let secrets =
        |verb, namespace| json!({"verb": verb, "resource": "secrets", "namespace": namespace});
    assert!(
        hub.may(account, &secrets("create", "verrazzano-mc"))
            .await?
    );
    for verb in ["create", "update", "patch", "delete"] {
        for namespace in ["vela-system", "kubectl-fleet-system", "default"] {
            assert!(
                !hub.may(account, &secrets(verb, namespace)).await?,
                "{verb} in {namespace}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_existing_crd_is_left_alone_even_one_that_admits_two_references() -> Result<()> {
    let hub = lab().await?;
    let ours = hub.get(kinds::CRD, GITOPS_CRD).await?["spec"].clone();
    let mut versions = ours["versions"].clone();
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["x-kubernetes-validations"]
        .take();
    let lax = hub
        .patch(
            kinds::CRD,
            GITOPS_CRD,
            &json!({"spec": {"versions": versions}}),
        )
        .await?;
    lab::install(&hub).await?;
    assert_eq!(hub.get(kinds::CRD, GITOPS_CRD).await?["spec"], lax["spec"]);

    let (_pod, path) = (hub.controllers().start().await?, new_path(&hub).await?);
    let both = json!({"spec": {"secretRef": {"name": "a"}, "capiClusterRef": {"name": "b"}}});
    hub.create(&object(GITOPS_CLUSTER, &path, both)).await?;
    reports(&hub, &path, "Ready=False InvalidReference").await?;
    hub.patch(kinds::CRD, GITOPS_CRD, &json!({"spec": ours}))
        .await
        .map(drop)
}

#[tokio::test]
async fn settings_come_from_the_secret() -> Result<()> {
    let hub = lab().await?;
    hub.create(&secret(
        "kubectl-fleet-system/fleet-controllers",
        &[("FLEET_LEASE_DURATION", "42s")],
    ))
    .await?;
    let _pod = hub.controllers().start().await?;
    once(&hub, kinds::LEASE, LEASE, |lease| {
        lease["spec"]["leaseDurationSeconds"] == 42
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn a_bad_setting_ends_the_process_and_is_named() -> Result<()> {
    let nowhere = member().await?.with_server(&net::dead_url()?)?;
    for (variable, value, code, words) in [
        ("FLEET_CONTROLLERS", "gitops,nonsense", 2, "nonsense"),
        (
            "FLEET_LEASE_RENEW_DEADLINE",
            "15s",
            1,
            "80% of --lease-duration",
        ),
        (
            "FLEET_LEASE_RETRY_PERIOD",
            "0s",
            1,
            "--lease-retry-period must be above zero",
        ),
        ("FLEET_LEASE_DURATION", "15500ms", 1, "whole seconds"),
        ("FLEET_GITOPS_RESYNC", "0s", 2, "above zero"),
        ("FLEET_VERRAZZANO_TIMEOUT", "1h", 2, "up to a minute"),
        ("DEFAULT_REQUEUE_TIME", "soon", 1, "DEFAULT_REQUEUE_TIME"),
    ] {
        let reconcile = Cmd::new("fleet-webhook")
            .words(format!(
                "reconcile --kubeconfig {nowhere} --admin-listen {}",
                net::reserve()?
            ))
            .env("FLEET_CONTROLLERS", "gitops,verrazzano");
        reconcile
            .env(variable, value)
            .run()
            .await?
            .exited(code)?
            .stderr_has(words)?;
    }
    Ok(())
}

#[tokio::test]
async fn doctor_reports_gitops_clusters_that_are_not_ready_or_not_reachable() -> Result<()> {
    let (member, hub) = (member().await?, lab().await?);
    let _pod = hub.controllers().start().await?;
    let healthy = connect(&hub, member).await?;
    let unreachable = declare(&hub, &member.with_token("not-the-right-token")?).await?;
    let waiting = new_path(&hub).await?;
    hub.create(&gitops_cluster(&waiting, "secretRef")).await?;
    for path in [&unreachable, &waiting] {
        reports(&hub, path, DISCONNECTED).await?;
    }

    let report = hub
        .fleet("doctor -o json")
        .run()
        .await?
        .exited(1)?
        .lacks(&healthy)?
        .json()?;
    let findings: Vec<_> = report
        .as_object()
        .unwrap()
        .values()
        .flat_map(items)
        .map(Value::to_string)
        .collect();
    for (path, words) in [(&unreachable, "401"), (&waiting, "there is no Secret")] {
        assert!(
            findings
                .iter()
                .any(|finding| finding.contains(path) && finding.contains(words)),
            "{report}"
        );
    }
    Ok(())
}
