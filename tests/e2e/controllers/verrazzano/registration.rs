use anyhow::Result;
use fleet_tests::{scratch, unbase64};
use http::Method;

use super::*;

const FAILED: &str = "RegistrationFailed";

#[tokio::test]
async fn a_cluster_with_a_public_ca_is_registered_and_gets_its_manifest() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = workload.declare(hub).await?;
    let name = name_of(&path);
    let credential = admit(hub, name).await?;
    assert_eq!(
        told(hub, &path, "Registered", name).await?["type"],
        "Normal"
    );

    let vmc = hub.get(VMC, &on_hub(name)).await?;
    assert_eq!(vmc["metadata"]["annotations"][OWNER], path);
    assert!(text(&vmc["spec"]["description"])?.contains(name));
    assert!(vmc["spec"]["caSecret"].is_null());
    assert!(hub.find(kinds::SECRET, &ca_secret(name)).await?.is_none());
    assert_eq!(
        hub.get(kinds::CONFIG_MAP, ADMIN_ADDRESS).await?["data"]["server"],
        "https://192.0.2.1:8443"
    );
    assert_eq!(
        hub.get(CLUSTER, &path).await?["metadata"]["finalizers"],
        json!([FINALIZER])
    );

    let agent = workload.get(kinds::SECRET, AGENT).await?;
    assert_eq!(
        unbase64(&agent["data"]["admin-kubeconfig"])?,
        credential.token()?
    );
    assert!(agent["metadata"]["annotations"].is_null());
    assert_eq!(agent["metadata"]["managedFields"][0]["operation"], "Apply");
    let registration = workload.get(kinds::SECRET, REGISTRATION).await?;
    assert_eq!(
        registration["data"],
        json!({"managed-cluster-name": base64(name), "es-url": "", "username": ""})
    );

    let said = format!("{}{:?}", hub.pod.logs(), events(hub, &path).await?);
    for token in [credential.token()?, workload.token()?] {
        assert!(!said.contains(token) && !said.contains(&base64(token)));
    }
    Ok(())
}

#[tokio::test]
async fn a_private_ca_is_stored_before_the_vmc_names_it_and_verrazzanos_fields_stay() -> Result<()>
{
    let (hub, workload) = (hub().await?, workload().await?);
    let path = workload.register(hub).await?;
    let name = name_of(&path);
    let before = hub.get(VMC, &on_hub(name)).await?;
    workload.set_private_ca("the CA").await?;
    touch(hub, CLUSTER, &path).await?;

    let after = once(hub, VMC, &on_hub(name), |vmc| {
        vmc["spec"]["caSecret"].is_string()
    })
    .await?;
    let mut expected = before["spec"].clone();
    expected["caSecret"] = format!("ca-secret-{name}").into();
    assert_eq!(after["spec"], expected);
    assert_eq!(expected.as_object().unwrap().len(), 4);
    let stored = holds(hub, &ca_secret(name), "cacrt", "the CA").await?;
    assert_eq!(
        stored["metadata"]["ownerReferences"][0]["uid"],
        after["metadata"]["uid"]
    );
    let mentions_it = |seen: &fleet_tests::proxy::Seen| {
        String::from_utf8_lossy(&seen.body).contains(name_of(&ca_secret(name)))
    };
    assert!(
        hub.proxy
            .writes()
            .into_iter()
            .find(mentions_it)
            .unwrap()
            .path
            .ends_with("/secrets")
    );
    Ok(())
}

#[tokio::test]
async fn a_private_ca_does_not_make_verrazzano_wait_for_rancher() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    workload.set_private_ca("the CA").await?;
    let path = workload.register(hub).await?;
    let vmc = hub.get(VMC, &on_hub(name_of(&path))).await?;
    assert_eq!(condition(&vmc, "Ready")["status"], "True");
    assert!(vmc["spec"]["caSecret"].is_string());
    Ok(())
}

#[tokio::test]
async fn a_private_ca_that_cannot_be_found_is_an_error() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    workload
        .create(&secret("verrazzano-system/verrazzano-tls-ca", &[]))
        .await?;
    let path = workload.declare(hub).await?;
    assert_eq!(
        told(hub, &path, FAILED, "\"verrazzano-tls\" not found").await?["type"],
        "Warning"
    );
    workload
        .create(&secret("verrazzano-system/verrazzano-tls", &[]))
        .await?;
    told(hub, &path, FAILED, "has no ca.crt").await?;
    assert!(hub.find(VMC, &on_hub(name_of(&path))).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn nothing_is_made_until_verrazzano_is_installed_and_says_that_it_is_ready() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    workload
        .delete(kinds::SECRET, "verrazzano-system/verrazzano")
        .await?;
    let path = workload.declare(hub).await?;
    told(hub, &path, "WaitingForVerrazzano", "not installed").await?;

    workload.set_state("Reconciling").await?;
    workload
        .create(&secret("verrazzano-system/verrazzano", &[]))
        .await?;
    touch(hub, CLUSTER, &path).await?;
    told(
        hub,
        &path,
        "WaitingForVerrazzano",
        "its state is Reconciling",
    )
    .await?;

    workload.delete(INSTALL, INSTALLATION).await?;
    touch(hub, CLUSTER, &path).await?;
    told(hub, &path, "WaitingForVerrazzano", "no Verrazzano resource").await?;
    assert!(hub.find(VMC, &on_hub(name_of(&path))).await?.is_none());
    assert!(hub.get(CLUSTER, &path).await?["metadata"]["finalizers"].is_null());
    assert!(
        events(hub, &path)
            .await?
            .iter()
            .all(|event| event["type"] == "Normal")
    );
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_is_provisioning_or_paused_is_left_alone() -> Result<()> {
    let hub = hub().await?;
    let mut paths = Vec::new();
    for (phase, control_plane, edit) in [
        ("Provisioning", false, json!({})),
        ("Provisioned", false, json!({})),
        ("Provisioned", true, json!({"spec": {"paused": true}})),
        (
            "Provisioned",
            true,
            json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}),
        ),
        ("Provisioned", true, json!({})),
    ] {
        let path = new_path(hub).await?;
        hub.create(&cluster(&path)).await?;
        hub.patch(CLUSTER, &path, &edit).await?;
        set_cluster_status(hub, &path, phase, control_plane).await?;
        paths.push(path);
    }
    // Passes start in order, so the others have had theirs once the last has.
    told(
        hub,
        &paths.pop().unwrap(),
        FAILED,
        "-kubeconfig\" not found",
    )
    .await?;
    for path in &paths {
        let kubeconfig = hub
            .locate(kinds::SECRET, &format!("{path}-kubeconfig"))
            .await?;
        assert_eq!(hub.count(Method::GET, &kubeconfig), 0);
        assert_eq!(events(hub, path).await?, [] as [Value; 0]);
    }
    hub.patch(CLUSTER, &paths[2], &json!({"spec": {"paused": false}}))
        .await?;
    told(hub, &paths[2], FAILED, "not found").await.map(drop)
}

#[tokio::test]
async fn a_kubeconfig_that_is_empty_broken_or_reaches_outside_is_refused() -> Result<()> {
    let (hub, member) = (hub().await?, Proxy::start(member().await?)?);
    let marker = scratch::folder("verrazzano")?.join("ran");
    let mut cases = kubeconfigs_that_reach_outside(member.admin(), &marker)?;
    cases.extend([
        ("has no kubeconfig", String::new()),
        ("not a kubeconfig", "[".into()),
    ]);
    for (words, kubeconfig) in cases {
        let path = new_path(hub).await?;
        hub.create(&secret(
            &format!("{path}-kubeconfig"),
            &[("value", &kubeconfig)],
        ))
        .await?;
        hub.create(&cluster(&path)).await?;
        set_cluster_status(hub, &path, "Provisioned", true).await?;
        told(hub, &path, FAILED, words).await?;
    }
    assert!(!marker.exists());
    assert!(member.requests().is_empty());
    Ok(())
}

#[tokio::test]
async fn the_manifest_is_applied_only_once_the_vmc_is_ready() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = workload.declare(hub).await?;
    let name = name_of(&path);
    publish_manifest(hub, name, &manifest(name, "token")).await?;
    told(
        hub,
        &path,
        "WaitingForManagedCluster",
        "has not processed it",
    )
    .await?;
    let vmc = hub.locate(VMC, &on_hub(name)).await?;
    hub.asked_again(Method::GET, &vmc, 2).await?;
    set_ready(hub, name, "False", "no account yet").await?;
    told(hub, &path, "WaitingForManagedCluster", "no account yet").await?;
    assert!(workload.proxy.writes().is_empty());

    set_ready(hub, name, "True", "Ready").await?;
    holds(&workload, AGENT, "admin-kubeconfig", "token")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_manifest_that_is_missing_or_bad_is_an_error_and_none_of_it_is_applied() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = workload.declare(hub).await?;
    let name = name_of(&path);
    set_ready(hub, name, "True", "Ready").await?;
    told(hub, &path, FAILED, "-manifest\" not found").await?;
    apply_for(hub, name, secret(&manifest_secret(name), &[])).await?;
    told(hub, &path, FAILED, "has no key yaml").await?;
    publish_manifest(
        hub,
        name,
        &format!("{}---\nkind: Secret\n", manifest(name, "token")),
    )
    .await?;
    told(hub, &path, FAILED, "document 3: it has no apiVersion").await?;
    assert!(workload.proxy.writes().is_empty());
    Ok(())
}

#[tokio::test]
async fn documents_of_any_kind_are_applied_in_order_up_to_the_first_failure() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = workload.declare(hub).await?;
    let name = name_of(&path);
    let rancher = format!(
        "---\napiVersion: v1\nkind: Namespace\nmetadata: {{name: {name}}}\n\
         ---\napiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {{name: 'cattle:{name}'}}\n\
         ---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: script, namespace: {name}}}\n\
         data:\n  run: |\n    #!/bin/sh\n\n    # a comment\n    ---\n"
    );
    let refused = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: bad, namespace: default}\ntype: [hunter2]\n";
    publish_manifest(
        hub,
        name,
        &format!("{rancher}{refused}{}", manifest(name, "token")),
    )
    .await?;
    set_ready(hub, name, "True", "Ready").await?;

    let event = told(hub, &path, FAILED, "cannot apply Secret default/bad").await?;
    assert!(!format!("{event}{}", hub.pod.logs()).contains("hunter2"));
    workload
        .get(kinds::CLUSTER_ROLE, &format!("cattle:{name}"))
        .await?;
    let script = workload
        .get(kinds::CONFIG_MAP, &format!("{name}/script"))
        .await?;
    assert_eq!(script["data"]["run"], "#!/bin/sh\n\n# a comment\n---\n");
    assert!(workload.find(kinds::SECRET, AGENT).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn no_vmc_is_made_before_the_finalizer_is_in_place() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = new_path(hub).await?;
    let cluster = hub.locate(CLUSTER, &path).await?;
    hub.fail(Method::PATCH, &cluster);
    provision(hub, &path, workload.proxy.admin()).await?;
    told(hub, &path, FAILED, "cannot add the finalizer").await?;
    assert!(hub.find(VMC, &on_hub(name_of(&path))).await?.is_none());

    hub.mend(&cluster);
    told(hub, &path, "WaitingForManagedCluster", "")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_hung_workload_does_not_hold_up_another() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let (hung, stuck) = (Proxy::start(&workload)?, new_path(hub).await?);
    hung.intercept(|_| fleet_tests::proxy::Action::Hang);
    provision(hub, &stuck, hung.admin()).await?;
    let first_call = workload
        .locate(kinds::SECRET, "verrazzano-system/verrazzano")
        .await?;
    crate::hub::asked(&hub.pod, &hung, Method::GET, &first_call, 1).await?;

    workload.register(hub).await?;
    assert_eq!(events(hub, &stuck).await?, [] as [Value; 0]);
    Ok(())
}

#[tokio::test]
async fn a_conflict_on_the_workload_cluster_is_told() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = workload.declare(hub).await?;
    let stale = "apiVersion: v1\nkind: Namespace\nmetadata: {name: verrazzano-system, resourceVersion: '1', labels: {a: b}}\n";
    publish_manifest(hub, name_of(&path), stale).await?;
    set_ready(hub, name_of(&path), "True", "Ready").await?;
    told(hub, &path, FAILED, "has been modified")
        .await
        .map(drop)
}

#[tokio::test]
async fn an_event_that_was_lost_is_published_by_a_later_pass() -> Result<()> {
    let hub = hub().await?;
    let path = new_path(hub).await?;
    let events = format!(
        "/apis/events.k8s.io/v1/namespaces/{}/events",
        namespace_of(&path)
    );
    hub.fail(Method::POST, &events);
    hub.create(&cluster(&path)).await?;
    set_cluster_status(hub, &path, "Provisioned", true).await?;
    crate::hub::asked(&hub.pod, &hub.proxy, Method::POST, &events, 2).await?;

    hub.mend(&events);
    touch(hub, CLUSTER, &path).await?;
    told(hub, &path, FAILED, "not found").await.map(drop)
}
