//! Seeded sequences of commands on one read-only cluster with a confined copy. Whatever they are
//! and however they end, its credential works where it is stored for, and nothing has widened.

use anyhow::{Context, Result, ensure};
use fleet_tests::objects::text;
use fleet_tests::{ControlPlane, Kubeconfig, Proxy, kinds, net, unbase64};
use http::Method;
use serde_json::{Value, json};

use super::revocation::is_valid;
use super::rig::*;

const SEEDS: [u64; 3] = [1, 2, 3];
const STEPS: usize = 25;

struct Member<'a> {
    plane: &'a ControlPlane,
    /// Another way there, with another CA.
    front: Proxy,
}

struct Sequence<'a> {
    rig: Rig,
    members: &'a [Member<'a>; 2],
    random: fastrand::Rng,
    name: String,
    /// The index of the member that has the name.
    holder: usize,
    project: String,
}

impl Sequence<'_> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    async fn confine(&mut self) -> Result<()> {
        self.project = format!("project-{}", self.random.u32(..));
        let limits = json!({"stringData": {"project": self.project, "namespaces": "shop"}});
        self.rig.edit(&for_argocd(&self.name), limits).await
    }

    /// Gives what it did, and whether that succeeded.
    async fn step(&mut self) -> Result<(String, bool)> {
        let [own, other] = [self.holder, 1 - self.holder].map(|index| &self.members[index]);
        let (name, new_name) = (self.name.clone(), format!("c{}", self.random.u32(..)));
        let outside = own.front.admin().with_token(own.plane.token()?)?;
        let login = self.pick(&[own.plane.admin(), &outside]).to_string();
        let address = self.pick(&[
            own.plane.server().to_owned(),
            own.plane.server().replace("127.0.0.1", "localhost"),
            own.plane.server().replace("https", "http"),
            own.front.url().to_owned(),
            other.plane.server().to_owned(),
            format!("https://{}", net::reserve()?),
        ]);
        let mint = self.pick(&["", "--service-account"]);
        let command = match self.random.u8(..9) {
            0 => format!("join {login} --name {name} {mint}"),
            1 => format!("join {login} --name {name} {mint} --overwrite"),
            2 => format!("join {login} --name {name} {mint} --overwrite --endpoint {address}"),
            3 => {
                let force = self.pick(&["", "--force", "--force"]);
                format!(
                    "join {} --name {name} {mint} --replace {force}",
                    other.plane
                )
            }
            4 => format!("rename {name} {new_name}"),
            5 => format!(
                "rotate {name} {}",
                self.pick(&[String::new(), format!("-p {login}")])
            ),
            6 => format!("endpoint {name} {address}"),
            7 => {
                self.rig.delete(kinds::SECRET, &for_argocd(&name)).await?;
                return Ok(("delete the copy".into(), true));
            }
            _ => {
                return self
                    .confine()
                    .await
                    .map(|()| ("confine the copy".into(), true));
            }
        };
        let output = self.rig.fleet(&command).run().await?;
        let succeeded = output.code == Some(0);
        ensure!(succeeded || output.code == Some(1), "{output}");
        if succeeded && command.starts_with("rename") {
            self.name = new_name;
        } else if succeeded && command.contains("--replace") {
            self.holder = 1 - self.holder;
        }
        Ok((command, succeeded))
    }

    async fn check(&self) -> Result<()> {
        let (rig, member) = (&self.rig, self.members[self.holder].plane);
        let data = rig.get(kinds::SECRET, &source(&self.name)).await?["data"].take();
        let [server, ca, token] = ["endpoint", "ca.crt", "token"].map(|key| unbase64(&data[key]));
        let token = token?;
        let stored = Kubeconfig::new("stored", &server?, &ca?, &token)?;
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let review = stored
            .request(Method::POST, path, &review)
            .await?
            .success()?
            .json()?;
        let user = text(&review["status"]["userInfo"]["username"])?;
        let account = user.strip_prefix("system:serviceaccount:kube-system:");
        let account = account.with_context(|| format!("the hub holds the key of {user}"))?;
        ensure!(is_valid(member, &token).await?, "its token is revoked");
        let binding = member.get(kinds::CLUSTER_ROLE_BINDING, account).await?;
        ensure!(
            binding["roleRef"]["name"] == "view",
            "it has {}",
            binding["roleRef"]
        );

        // The copy must have its limits at first sight, and not only in the end.
        let copy = for_argocd(&self.name);
        let limits =
            |copy: Value| ["project", "namespaces"].map(|key| unbase64(&copy["data"][key]).ok());
        let expected = [Some(self.project.clone()), Some("shop".to_owned())];
        ensure!(
            limits(rig.present(&copy).await?) == expected,
            "its copy has widened"
        );
        ensure!(
            limits(rig.holding(&copy, &token).await?) == expected,
            "its copy has widened"
        );
        Ok(())
    }
}

#[tokio::test]
async fn no_sequence_of_commands_breaks_a_cluster_or_widens_its_access() -> Result<()> {
    // Members of its own, since an account keeps the role that another test gave it.
    let start = |name| ControlPlane::builder(name).controller_manager().start();
    let (first, second) = tokio::try_join!(start("first"), start("second"))?;
    let behind_front = |plane, other| {
        let front = Proxy::start(other)?;
        front.route("", ControlPlane::admin(plane));
        anyhow::Ok(Member { plane, front })
    };
    let members = [
        behind_front(&first, &second)?,
        behind_front(&second, &first)?,
    ];
    for seed in SEEDS {
        let mut sequence = Sequence {
            rig: rig(BOTH).await?,
            members: &members,
            random: fastrand::Rng::with_seed(seed),
            name: "c".into(),
            holder: 0,
            project: String::new(),
        };
        let join = format!("join {first} --name c --service-account --cluster-role view");
        sequence.rig.fleet(join).ok().await?;
        sequence.rig.present(&for_argocd("c")).await?;
        sequence.confine().await?;
        let mut history = Vec::new();
        for _ in 0..STEPS {
            history.push(sequence.step().await?);
            let checked = sequence.check().await;
            checked.with_context(|| format!("seed {seed}, after {history:#?}"))?;
        }
        let succeeded = history.iter().filter(|(_, succeeded)| *succeeded).count();
        println!("seed {seed}: {succeeded} of {STEPS} steps succeeded");
        ensure!(succeeded > STEPS / 2, "too many were refused: {history:#?}");
    }
    Ok(())
}
