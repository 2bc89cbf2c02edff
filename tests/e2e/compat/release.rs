//! One release's folder of fixtures, and the member that its credentials open.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fleet_tests::control_plane::Builder;
use fleet_tests::objects::text;
use fleet_tests::{ControlPlane, Kubeconfig, programs};
use http::Method;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone)]
pub struct Release {
    pub folder: PathBuf,
}

impl Release {
    pub fn named(name: &str) -> Self {
        let folder = programs::checkout().join("tests/fixtures").join(name);
        Self { folder }
    }

    pub fn all() -> Result<Vec<Self>> {
        let mut releases = Vec::new();
        for entry in fs::read_dir(Self::named("").folder)? {
            let folder = entry?.path();
            if folder.is_dir() {
                releases.push(Self { folder });
            }
        }
        ensure!(!releases.is_empty(), "tests/fixtures holds no release");
        Ok(releases)
    }

    pub fn path(&self, file: &str) -> String {
        self.folder.join(file).display().to_string()
    }

    pub fn text(&self, file: &str) -> Result<String> {
        fs::read_to_string(self.path(file)).with_context(|| self.path(file))
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        serde_json::from_str(&self.text(file)?).with_context(|| self.path(file))
    }

    pub fn write(&self, file: &str, contents: &str) -> Result<()> {
        fs::write(self.path(file), contents).with_context(|| self.path(file))
    }

    pub fn write_json(&self, file: &str, value: &impl Serialize) -> Result<()> {
        self.write(file, &(serde_json::to_string_pretty(value)? + "\n"))
    }

    /// A member that trusts the fixtures' CA, and answers to `localhost` with a certificate of it.
    pub fn member(&self) -> Builder {
        let (certificate, key) = (self.path("pki/server.crt"), self.path("pki/server.key"));
        ControlPlane::builder("member")
            .flag(format!("--client-ca-file={}", self.path("pki/ca.crt")))
            .flag(format!("--tls-sni-cert-key={certificate},{key}:localhost"))
    }
}

/// All that differs between the recording and a later run, apart from the clock.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub hub: String,
    pub member: String,
    pub kubernetes: String,
}

impl Run {
    pub async fn of(hub: &Kubeconfig, member: &Kubeconfig) -> Result<Self> {
        let version = member.request(Method::GET, "/version", &Value::Null);
        Ok(Self {
            hub: hub.server().to_owned(),
            member: member.server().replace("127.0.0.1", "localhost"),
            kubernetes: text(&version.await?.json()?["gitVersion"])?.to_owned(),
        })
    }

    /// `text` of the `recorded` run, as it would be in this one.
    pub fn translate(&self, recorded: &Self, text: &str) -> String {
        let by_address = |run: &Self| run.member.replace("localhost", "127.0.0.1");
        // The hub's address is set aside first, since this run may have given its port to the member.
        text.replace(&recorded.hub, "<hub>")
            .replace(&recorded.member, &self.member)
            .replace(&by_address(recorded), &by_address(self))
            .replace("<hub>", &self.hub)
            .replace(&recorded.kubernetes, &self.kubernetes)
    }
}
