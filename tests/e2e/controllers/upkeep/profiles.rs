//! ClusterProfiles, and the view of the fleet that they give without a credential.

use anyhow::{Context, Result, ensure};
use fleet_tests::objects::{items, text};
use fleet_tests::proxy::{Action, Seen};
use fleet_tests::{
    Cmd, ControlPlane, Kind, Kubeconfig, eventually, fixtures, kinds, programs, scratch, unique,
};
use serde_json::{Value, json};

use super::{FLUX, Stage, stage, stored};
use crate::objects::{condition, name_of, object, once, secret, told};

pub const CRD: &str = "clusterprofiles.multicluster.x-k8s.io";
pub const PROFILE: Kind = Kind("multicluster.x-k8s.io/v1alpha1", "ClusterProfile");
const NEWER_PROFILE: Kind = Kind("multicluster.x-k8s.io/v1alpha2", "ClusterProfile");

async fn profile_with(hub: &Stage, kind: Kind<'_>, name: &str, health: &str) -> Result<Value> {
    let has_it = |profile: &Value| condition(profile, "ControlPlaneHealthy")["reason"] == health;
    once(hub, kind, &format!("{FLUX}/{name}"), has_it).await
}

/// Waits until the cluster's profile has this many access providers.
async fn offering(hub: &Stage, name: &str, count: usize) -> Result<Value> {
    let has_them = |profile: &Value| items(&profile["status"]["accessProviders"]).count() == count;
    once(hub, PROFILE, &format!("{FLUX}/{name}"), has_them).await
}

/// A user who has only this ClusterRole, and only beside the profiles.
async fn bound_to(hub: &Stage, role: &str) -> Result<Kubeconfig> {
    let name = unique("user");
    let user = hub.user(&name, &json!([])).await?;
    let bind = format!(
        "create rolebinding {name} -n {FLUX} --clusterrole {role} --serviceaccount default:{name}"
    );
    hub.kubectl(bind).ok().await?;
    Ok(user)
}

/// Leaves only `v1alpha2` served, and adds it if the CRD is older. Gives the versions as they were.
async fn serve_only_the_newer_version(hub: &Stage) -> Result<Value> {
    let before = hub.get(kinds::CRD, CRD).await?["spec"]["versions"].take();
    let mut older = before[0].clone();
    let mut newer = before.get(1).unwrap_or(&older).clone();
    older["served"] = json!(false);
    (newer["name"], newer["storage"]) = (json!("v1alpha2"), json!(false));
    hub.patch(
        kinds::CRD,
        CRD,
        &json!({"spec": {"versions": [older, newer]}}),
    )
    .await?;
    Ok(before)
}

#[tokio::test]
async fn profiles_follow_their_clusters_in_either_version_and_are_all_that_a_viewer_needs()
-> Result<()> {
    let hub = stage().await?;
    let [name, described, taken, unpublished] =
        ["east", "only-described", "taken", "unpublished"].map(unique);
    hub.join(&name).await?;
    hub.fleet(format!("labels add {name} publish=yes,env=prod"))
        .ok()
        .await?;
    hub.fleet(format!("alias {name} East")).ok().await?;
    for (name, labels) in [
        (&described, json!("profile")),
        (&taken, json!("profile")),
        (&unpublished, Value::Null),
    ] {
        let mut secret = fixtures::cluster_secret(name, hub.member.admin())?;
        if labels.is_string() {
            secret["metadata"]["labels"]["publish"] = labels;
        }
        hub.create(&secret).await?;
    }
    let (foreign, spec) = (
        format!("{FLUX}/{taken}"),
        json!({"clusterManager": {"name": "another"}}),
    );
    let anothers = hub
        .create(&object(PROFILE, &foreign, json!({"spec": spec})))
        .await?;
    let pod = hub.replica().start().await?;

    offering(&hub, &name, 1).await?;
    let profile = profile_with(&hub, PROFILE, &name, "Healthy").await?;
    let item = hub.shown(&name, "Healthy").await?;
    assert_eq!(condition(&profile, "ControlPlaneHealthy")["status"], "True");
    assert_eq!(
        profile["spec"],
        json!({"displayName": "East", "clusterManager": {"name": "kubectl-fleet"}})
    );
    assert_eq!(profile["status"]["version"]["kubernetes"], item["version"]);
    let labels = &profile["metadata"]["labels"];
    assert_eq!(
        labels["multicluster.x-k8s.io/inventory-member-id"],
        item["id"]
    );
    let provider = &profile["status"]["accessProviders"][0];
    assert_eq!(provider["name"], "kubeconfig-secretreader");
    assert_eq!(provider["cluster"]["server"], hub.member.url());
    let source = &provider["cluster"]["extensions"][0]["extension"];
    let kubeconfig = format!("{}/{}", text(&source["namespace"])?, text(&source["name"])?);
    let kubeconfig = pod
        .until("the kubeconfig", || hub.get(kinds::SECRET, &kubeconfig))
        .await?;
    assert!(kubeconfig["data"][text(&source["key"])?].is_string());
    assert!(!profile.to_string().contains(&hub.token(&name).await?));
    // The flux entry does not select this one.
    let profile = profile_with(&hub, PROFILE, &described, "Healthy").await?;
    assert_eq!(items(&profile["status"]["accessProviders"]).count(), 0);
    told(&hub, &stored(&taken), "NameTaken", "belongs to another").await?;

    let viewer = bound_to(&hub, "fleet-viewer").await?;
    let sees = async |words: &str, expected: Value| {
        eventually("the viewer's list", || async {
            let listed = viewer.fleet(format!("list -o json {words}")).ok().await?;
            let listed = listed.stderr_has("ClusterProfiles")?.json()?;
            ensure!(listed["items"] == expected, "{listed}");
            Ok(())
        })
        .await
    };
    sees("-l env=prod", json!([item])).await?;
    let names = viewer.fleet("list -o name").ok().await?.stdout;
    assert_eq!(names, format!("local\n{name}\n{described}\n"));
    viewer
        .kubectl(format!("get secrets -n {FLUX}"))
        .fails("forbidden")
        .await?;
    let stranger = hub.user(&unique("stranger"), &json!([])).await?;
    stranger.fleet("list").fails("forbidden").await?;

    hub.shown(&unpublished, "Healthy").await?;
    hub.idle(&pod).await?;
    hub.to_hub.forget();
    hub.idle(&pod).await?;
    let writes = hub.to_hub.writes();
    assert!(
        writes.iter().all(|write| write.path.contains("/leases")),
        "{writes:#?}"
    );

    let versions = serve_only_the_newer_version(&hub).await?;
    let in_the_newer_version = async {
        pod.logged(r#""version":"v1alpha2""#).await?;
        hub.fleet(format!("labels del {name} env")).ok().await?;
        hub.member
            .intercept(|_| Action::Fail(401, "revoked".into()));
        let profile = profile_with(&hub, NEWER_PROFILE, &name, "Unauthorized").await?;
        ensure!(condition(&profile, "ControlPlaneHealthy")["status"] == "False");
        ensure!(profile["metadata"]["labels"]["env"].is_null());
        let mut item = hub.shown(&name, "Unauthorized").await?;
        sees("-l publish=yes", json!([item])).await?;

        hub.fleet(format!("detach {described} {taken}"))
            .ok()
            .await?;
        hub.gone(NEWER_PROFILE, &format!("{FLUX}/{described}"))
            .await?;
        pod.stop().await?;
        item["health"] = json!("Unknown");
        sees("-l publish=yes", json!([item])).await
    };
    let outcome = in_the_newer_version.await;
    hub.patch(kinds::CRD, CRD, &json!({"spec": {"versions": versions}}))
        .await?;
    let left = eventually("the older version", || hub.get(PROFILE, &foreign)).await?;
    assert_eq!(left, anothers);
    outcome
}

#[tokio::test]
async fn a_profile_offers_only_our_own_kubeconfig_and_only_a_verdict_that_is_kept_up() -> Result<()>
{
    let hub = stage().await?;
    let name = unique("east");
    let (copy, member) = (format!("{FLUX}/fleet-kubeconfig-{name}"), stored(&name));
    hub.create(&secret(&copy, &[("value", "another cluster's")]))
        .await?;
    let mut cluster = fixtures::cluster_secret(&name, hub.member.admin())?;
    cluster["metadata"]["labels"]["publish"] = json!("yes");
    hub.create(&cluster).await?;
    let _pod = hub.replica().start().await?;

    told(&hub, &member, "NameTaken", "is not ours").await?;
    let profile = profile_with(&hub, PROFILE, &name, "Healthy").await?;
    assert_eq!(items(&profile["status"]["accessProviders"]).count(), 0);
    hub.delete(kinds::SECRET, &copy).await?;
    offering(&hub, &name, 1).await?;
    let disown = json!({"metadata": {"labels": {"kubectl-fleet.dev/copy-of": null}}});
    hub.patch(kinds::SECRET, &copy, &disown).await?;
    offering(&hub, &name, 0).await?;

    let hold = async |finalizers: Value| {
        let patch = json!({"metadata": {"finalizers": finalizers}});
        hub.patch(kinds::SECRET, &member, &patch).await
    };
    hold(json!(["example.com/hold"])).await?;
    let terminating = async {
        hub.fleet(format!("detach {name}")).ok().await?;
        profile_with(&hub, PROFILE, &name, "NotProbed").await?;
        let listed = hub.fleet("list -o json").ok().await?.json()?;
        let item = items(&listed["items"]).find(|item| item["name"] == name);
        ensure!(
            item.is_some_and(|item| item["health"].is_null()),
            "{listed}"
        );
        Ok(())
    };
    let outcome = terminating.await;
    hold(Value::Null).await?;
    outcome
}

#[tokio::test]
#[ignore = "needs kubeconfig-secretreader in FLEET_TEST_SECRETREADER"]
async fn the_real_secretreader_reaches_a_member_from_its_profile_before_and_after_a_rotation()
-> Result<()> {
    let program = programs::setting("FLEET_TEST_SECRETREADER")
        .context("FLEET_TEST_SECRETREADER is not set")?;
    let hub = stage().await?;
    let name = unique("east");
    hub.join(&name).await?;
    hub.fleet(format!("labels add {name} publish=yes"))
        .ok()
        .await?;
    let pod = hub.replica().start().await?;
    let profile = offering(&hub, &name, 1).await?;
    let copy = format!("{FLUX}/fleet-kubeconfig-{name}");
    pod.until("the kubeconfig", || hub.get(kinds::SECRET, &copy))
        .await?;

    // What a consumer makes of a profile. It may read that one Secret on the hub.
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceNames": [name_of(&copy)]});
    let consumer = hub.user(&unique("consumer"), &json!([rule])).await?;
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": program,
        "env": [{"name": "KUBECONFIG", "value": consumer.path()}],
        "provideClusterInfo": true,
        "interactiveMode": "Never",
    });
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "it", "cluster": profile["status"]["accessProviders"][0]["cluster"]}],
        "users": [{"name": "it", "user": {"exec": exec}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "current-context": "it",
    });
    let file = scratch::file("consumer", kubeconfig.to_string())?;
    let whoami = Cmd::kubectl("auth whoami").env("KUBECONFIG", file);
    for _ in 0..2 {
        let token = hub.token(&name).await?;
        hub.member.forget();
        whoami
            .clone()
            .ok()
            .await?
            .stdout_has("kube-system:kubectl-fleet-")?;
        let is_kubectls = |seen: &&Seen| {
            seen.headers["user-agent"]
                .as_bytes()
                .starts_with(b"kubectl/")
        };
        let requests = hub.member.requests();
        let sent = requests
            .iter()
            .rfind(is_kubectls)
            .context("kubectl sent nothing")?;
        assert!(sent.headers["authorization"] == format!("Bearer {token}"));
        hub.backdate(&name).await?;
        hub.rotated(&name, &token).await?;
    }
    Ok(())
}

#[tokio::test]
async fn after_an_uninstall_no_profile_says_that_its_cluster_is_healthy() -> Result<()> {
    let hub = ControlPlane::start("uninstalled").await?;
    hub.install_crds(&[CRD]).await?;
    hub.ensure_namespace(FLUX).await?;
    hub.install(&format!(
        "--controllers health --publish clusterprofile={FLUX}"
    ))
    .await?;
    let _pods = tokio::try_join!(hub.webhook().start(), hub.controllers().start())?;
    hub.create(&fixtures::cluster_secret("east", &hub)?).await?;
    let profile = format!("{FLUX}/east");
    let health = |profile: &Value| condition(profile, "ControlPlaneHealthy")["status"].clone();
    once(&hub, PROFILE, &profile, |it| health(it) == "True").await?;
    hub.fleet("uninstall --dry-run=server").ok().await?;
    assert_eq!(health(&hub.get(PROFILE, &profile).await?), "True");
    hub.fleet("uninstall").ok().await?;
    assert_eq!(health(&hub.get(PROFILE, &profile).await?), "Unknown");
    Ok(())
}
