//! Has a release's programs build a fleet, and saves what they stored and printed.

pub mod integrations;

use std::fs;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use fleet_tests::fixtures::{self, REGISTRY, flux};
use fleet_tests::objects::text;
use fleet_tests::pki::{self, Pair};
use fleet_tests::postgres::Postgres;
use fleet_tests::proxy::Action;
use fleet_tests::{
    ControlPlane, Kind, Kubeconfig, Proxy, base64, crds, eventually, kinds, programs, unbase64,
};
use http::Method;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa};
use serde_json::{Value, json};

use crate::flags;
use crate::observe::{self, GITOPS_CLUSTER, POLICY};
use crate::release::{Release, Run};

/// None of them changes anything.
const COMMANDS: &[&str] = &[
    "list",
    "ls -o wide",
    "list -o name",
    "list -o json",
    "list -o yaml",
    "list -l env=prod",
    "describe token",
    "describe certificate",
    "describe minted",
    "describe completed",
    "describe renamed",
    "describe confined",
    "describe imported -o json",
    "describe protected",
    "describe auto",
    "list -o jsonpath={.items[*].name}",
    "probe",
    "probe -o json",
    "probe token -o yaml",
    "doctor -o json",
    "doctor",
    "export-config --direct",
    "rename certificate other --dry-run",
    "rotate minted --dry-run",
    "detach certificate --dry-run=server",
    "alias token Other --dry-run",
    "labels add token a=b --dry-run",
    "labels del token env --dry-run",
    "label token a=b --dry-run",
    "protect token --dry-run",
    "unprotect protected --dry-run",
    "import argocd --dry-run",
    "detach missing --ignore-not-found",
    // Failures, then misuse.
    "describe missing",
    "probe missing",
    "detach missing",
    "detach used",
    "detach protected --force",
    "detach imported",
    "rename used other",
    "rename token certificate",
    "rename token reserved",
    "rotate token",
    "join missing.kubeconfig",
    "rename token token",
    "detach",
    "list --no-such-flag",
    "no-such-command",
];

const EDITED_POLICY: &str = "registryNamespace: vela-system
mode: enforce
reservedNames: [reserved]
allowDynamicCredentials: true
usageRules:
  - group: argoproj.io
    resource: applications
    jsonPath: $.spec.destination.name
";

#[tokio::test]
#[ignore = "writes fixtures; needs FLEET_TEST_RECORD and a release's programs in FLEET_TEST_BIN_DIR"]
async fn record_a_release() -> Result<()> {
    programs::setting("FLEET_TEST_BIN_DIR").context("set FLEET_TEST_BIN_DIR")?;
    let release =
        Release::named(&programs::setting("FLEET_TEST_RECORD").context("set FLEET_TEST_RECORD")?);
    fs::create_dir(&release.folder).context("fixtures are never rewritten; choose a new name")?;
    let client = write_pki(&release)?;
    let (hub, member, postgres) = tokio::try_join!(
        ControlPlane::start("hub"),
        release.member().controller_manager().start(),
        Postgres::start(),
    )?;
    let run = Run::of(&hub, &member).await?;
    let others = [
        "clusters.cluster.x-k8s.io",
        "clusterprofiles.multicluster.x-k8s.io",
    ];
    let crds = [crds::KUBEVELA, crds::ARGOCD, crds::FLUX, &others].concat();
    hub.install_crds(&crds).await?;
    release.write_json("crds.json", &crds)?;
    integrations::install(&hub).await?;
    hub.patch(
        kinds::CONFIG_MAP,
        POLICY,
        &json!({"data": {"policy.yaml": EDITED_POLICY}}),
    )
    .await?;
    // The CA lasts three of these, so it is never due for renewal in a test.
    let webhook = hub
        .webhook()
        .env("FLEET_CERT_LIFETIME", "3650d")
        .start()
        .await?;

    let by_token = member
        .with_token(&account_token(&member, "fleet-operator", "cluster-admin").await?)?
        .with_server(&run.member)?
        .with_ca(&release.text("pki/ca.crt")?)?;
    let database = postgres.database().await?;
    let argocds_token = account_token(&member, "fleet-argocd", "system:discovery").await?;
    integrations::join(&hub, &by_token, &argocds_token, &database).await?;
    join(&hub, &by_token, &by_token.with_certificate(&client)?).await?;
    interrupt(&hub, &by_token).await?;
    let controllers = observe::start_controllers(&hub, &database).await?;

    let mut printed = Vec::new();
    for command in COMMANDS {
        printed.push(observe::printed(&hub, command).await?);
    }
    release.write_json("commands.json", &printed)?;
    release.write_json("run.json", &run)?;
    release.write_json("flags.json", &flags::of_both_programs().await?)?;
    release.write_json(
        "servers.json",
        &observe::servers(&hub, &webhook, &controllers).await?,
    )?;
    release.write_json("inventory.json", &observe::inventory(&database).await?)?;
    release.write(
        "backup.yaml",
        &hub.fleet("export-config --direct").ok().await?.stdout,
    )?;
    release.write("pki/accounts.pub", &token_key(&member).await?)?;
    release.write_json("hub.json", &objects(&hub).await?)?;
    release.write_json("member.json", &objects(&member).await?)
}

/// Writes the member's CA and serving pair, and returns a client's pair. All last until the year 4096.
fn write_pki(release: &Release) -> Result<Pair> {
    let params = |name: &str| -> Result<_> {
        let mut params = CertificateParams::new([name.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, name);
        Ok(params)
    };
    let mut ca = params("throw-away-test-ca")?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(ca, pki::key()?)?;
    let issue = |params: CertificateParams| -> Result<_> {
        let key = pki::key()?;
        Ok(Pair {
            certificate: params.signed_by(&key, &ca)?.pem(),
            key: key.serialize_pem(),
        })
    };
    let server = issue(params("localhost")?)?;
    fs::create_dir(release.path("pki"))?;
    release.write("pki/ca.crt", &ca.pem())?;
    release.write("pki/server.crt", &server.certificate)?;
    release.write("pki/server.key", &server.key)?;
    let mut client = params("operator")?;
    client
        .distinguished_name
        .push(DnType::OrganizationName, "system:masters");
    issue(client)
}

/// A token that does not expire, and that `join` did not make.
async fn account_token(member: &Kubeconfig, name: &str, role: &str) -> Result<String> {
    for words in [
        format!("serviceaccount {name} -n kube-system"),
        format!(
            "clusterrolebinding {name} --clusterrole {role} --serviceaccount kube-system:{name}"
        ),
    ] {
        member.kubectl(format!("create {words}")).ok().await?;
    }
    member.create(&json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
        "metadata": {"name": name, "namespace": "kube-system", "annotations": {"kubernetes.io/service-account.name": name}},
    })).await?;
    let path = format!("kube-system/{name}");
    eventually("the token", || async {
        let token = unbase64(&member.get(kinds::SECRET, &path).await?["data"]["token"])?;
        let holder = member.with_token(&token)?;
        holder.kubectl("auth whoami").ok().await?;
        Ok(token)
    })
    .await
}

async fn join(hub: &Kubeconfig, by_token: &Kubeconfig, by_certificate: &Kubeconfig) -> Result<()> {
    for (member, words) in [
        (
            by_token,
            "token --alias Production --labels env=prod,region=eu",
        ),
        (by_token, "used"),
        (by_token, "half-old --labels env=test"),
        (by_certificate, "certificate --labels env=prod"),
        (
            by_token,
            "minted --service-account --alias Minted --labels env=test",
        ),
        (by_token, "before --service-account"),
    ] {
        hub.fleet(format!("join {member} --allow-duplicate --name {words}"))
            .ok()
            .await?;
    }
    hub.fleet("rotate minted").ok().await?;
    hub.fleet("rename before renamed").ok().await?;
    for object in [
        fixtures::application("default", "shop", &["used"]),
        json!({
            "apiVersion": "v1", "kind": "Secret", "stringData": {"kubeconfig": by_token.text()?},
            "metadata": {"name": "completed", "namespace": REGISTRY, "labels": {"kubectl-fleet.dev/cluster": "true"}},
        }),
        json!({
            "apiVersion": "v1", "kind": "Secret", "stringData": {"value": by_token.text()?},
            "metadata": {"name": "east", "namespace": "default"},
        }),
        json!({
            "apiVersion": GITOPS_CLUSTER.0, "kind": GITOPS_CLUSTER.1, "spec": {"secretRef": {"name": "east"}},
            "metadata": {"name": "east", "namespace": "default"},
        }),
    ] {
        hub.create(&object).await?;
    }
    Ok(())
}

/// Leaves a half-done rename and a trial, through a hub that deletes nothing and whose gateway is broken.
async fn interrupt(hub: &ControlPlane, member: &Kubeconfig) -> Result<()> {
    let proxy = Proxy::start(hub)?;
    proxy.intercept(|request| {
        let is_dry = request.query.contains("dryRun")
            || String::from_utf8_lossy(&request.body).contains("dryRun");
        if request
            .path
            .ends_with("/apiservices/v1alpha1.cluster.core.oam.dev")
        {
            Action::Reply(json!({"metadata": {}, "spec": {"service": {"namespace": REGISTRY}}}))
        } else if request.path.contains("/clustergateways/")
            || (request.method == Method::DELETE && !is_dry)
        {
            Action::Fail(500, "broken".into())
        } else {
            Action::Forward
        }
    });
    proxy
        .admin()
        .fleet("rename half-old half-new")
        .fails("run this again")
        .await?;
    let join = format!("join {member} --name tried --via-gateway --allow-duplicate");
    proxy
        .admin()
        .fleet(join)
        .fails("trial Secret")
        .await
        .map(drop)
}

/// The public key of the member's ServiceAccount tokens, as PEM.
async fn token_key(member: &Kubeconfig) -> Result<String> {
    /// How every P-256 SubjectPublicKeyInfo begins, up to the coordinates.
    const PREFIX: &str = "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE";
    let keys = member
        .kubectl("get --raw /openid/v1/jwks")
        .ok()
        .await?
        .json()?;
    let key = &keys["keys"][0];
    ensure!(key["crv"] == "P-256", "the sandbox signs with {key}");
    let (x, y) = (text(&key["x"])?, text(&key["y"])?);
    let point = base64(
        [
            BASE64_URL_SAFE_NO_PAD.decode(x)?,
            BASE64_URL_SAFE_NO_PAD.decode(y)?,
        ]
        .concat(),
    );
    Ok(format!(
        "-----BEGIN PUBLIC KEY-----\n{PREFIX}\n{point}\n-----END PUBLIC KEY-----\n"
    ))
}

/// What the fleet added to a cluster, each object after those that it needs.
async fn objects(cluster: &Kubeconfig) -> Result<Vec<Value>> {
    let rbac = |kind| Kind("rbac.authorization.k8s.io/v1", kind);
    let is_hub = cluster
        .find(kinds::CRD, crds::APPLICATIONS)
        .await?
        .is_some();
    let mut objects = Vec::new();
    for kind in [
        kinds::NAMESPACE,
        kinds::CRD,
        kinds::SERVICE_ACCOUNT,
        kinds::CLUSTER_ROLE,
        kinds::CLUSTER_ROLE_BINDING,
        rbac("Role"),
        rbac("RoleBinding"),
        kinds::CONFIG_MAP,
        kinds::SECRET,
        kinds::DEPLOYMENT,
        kinds::VALIDATING,
        kinds::MUTATING,
        GITOPS_CLUSTER,
        kinds::APPLICATION,
        flux::KUSTOMIZATION,
        integrations::CLUSTER,
        integrations::PROFILE,
    ] {
        let is_custom = kind.0.contains('.') && !kind.0.contains(".k8s.io/");
        if is_custom && !is_hub {
            continue;
        }
        for mut object in cluster.list(kind, "").await? {
            let name = text(&object["metadata"]["name"])?;
            let is_ours = name.contains("fleet") || name.starts_with("gitopsclusters.");
            if is_ours
                || is_custom
                || kind.1 == "Secret"
                || ["kube-system", "narrow", REGISTRY].contains(&name)
                || integrations::NAMESPACES.contains(&name)
            {
                object["apiVersion"] = json!(kind.0);
                object["kind"] = json!(kind.1);
                objects.push(object);
            }
        }
    }
    Ok(objects)
}
