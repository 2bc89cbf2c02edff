//! The exec plugins that the user's kuberc allows. kubectl does not apply it for its own plugins.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use fleet_core::{
    kubeconfig,
    text::shown_path,
    yaml::{self, BadYaml},
};
use serde::Deserialize;

#[derive(Debug, thiserror::Error)]
#[error("{path} {cause}")]
pub struct Refusal {
    path: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("has credentialPluginPolicy DenyAll; to run it, use Allowlist and list the plugin")]
    DenyAll,
    #[error("does not have it in credentialPluginAllowlist; if you trust it, add it there")]
    NotListed,
    #[error("cannot be read: {0}; check --kuberc and KUBERC")]
    Read(io::Error),
    #[error("is not a kuberc: {0}")]
    Syntax(BadYaml),
    #[error("has {0}; correct it")]
    Invalid(&'static str),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preference {
    kind: Option<String>,
    credential_plugin_policy: Option<String>,
    credential_plugin_allowlist: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    command: Option<PathBuf>,
    /// What Kubernetes 1.35 calls `command`.
    name: Option<PathBuf>,
}

/// Whether the file at `program` may run. It is `None` for a plugin that was not found.
pub fn check(flag: Option<&Path>, program: Option<&Path>) -> Result<(), Refusal> {
    let variable = env::var_os("KUBERC").filter(|value| !value.is_empty());
    let is_off = variable.as_ref().is_some_and(|value| value == "off")
        || env::var("KUBECTL_KUBERC").is_ok_and(|value| value.eq_ignore_ascii_case("false"));
    if is_off && flag.is_none() {
        return Ok(());
    }
    let named = flag.map(Path::to_owned).or(variable.map(PathBuf::from));
    let Some(path) = (named.clone()).or_else(|| Some(kubeconfig::folder()?.join("kuberc"))) else {
        return Ok(());
    };
    let is_listed =
        |entry: &Path| program.is_some() && super::program::find(entry).as_deref() == program;
    let verdict = match fs::read(&path) {
        Ok(bytes) => match decide(&bytes, is_listed) {
            // kubectl passes over a broken default file. We do so only if it sets no policy.
            Err(Cause::Syntax(_))
                if named.is_none()
                    && !String::from_utf8_lossy(&bytes).contains("credentialPlugin") =>
            {
                Ok(())
            }
            verdict => verdict,
        },
        Err(_) if named.is_none() => Ok(()),
        Err(error) => Err(Cause::Read(error)),
    };
    verdict.map_err(|cause| Refusal {
        path: shown_path(&path).into_owned(),
        cause,
    })
}

fn decide(kuberc: &[u8], is_the_plugin: impl Fn(&Path) -> bool) -> Result<(), Cause> {
    let mut documents: Vec<Preference> = yaml::documents(kuberc).map_err(Cause::Syntax)?;
    // The first Preference counts. Failing one, a policy without its `kind` still holds.
    documents.sort_by_key(|document| document.kind.as_deref() != Some("Preference"));
    let preference = documents.into_iter().next().unwrap_or_default();
    let policy = preference.credential_plugin_policy.unwrap_or_default();
    match (policy.as_str(), preference.credential_plugin_allowlist) {
        ("" | "AllowAll", None) => Ok(()),
        ("DenyAll", None) => Err(Cause::DenyAll),
        ("Allowlist", Some(entries)) if !entries.is_empty() => {
            let commands: Vec<_> = entries
                .iter()
                .map(Entry::command)
                .collect::<Result<_, _>>()?;
            let is_listed = commands.into_iter().any(is_the_plugin);
            is_listed.then_some(()).ok_or(Cause::NotListed)
        }
        ("Allowlist", _) => Err(Cause::Invalid(
            "the policy Allowlist but no credentialPluginAllowlist",
        )),
        ("" | "AllowAll" | "DenyAll", Some(_)) => Err(Cause::Invalid(
            "a credentialPluginAllowlist without the policy Allowlist",
        )),
        _ => Err(Cause::Invalid(
            "a credentialPluginPolicy other than AllowAll, DenyAll or Allowlist",
        )),
    }
}

impl Entry {
    fn command(&self) -> Result<&Path, Cause> {
        let mut given = [&self.command, &self.name]
            .into_iter()
            .flatten()
            .filter(|path| !path.as_os_str().is_empty());
        match given.next() {
            Some(first) if given.all(|other| other == first) => Ok(first),
            _ => Err(Cause::Invalid(
                "an allowlist entry that does not name one command",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sound_policy_that_covers_the_plugin_lets_it_run() {
        for (policy, list, refusal) in [
            ("null", "null", None),
            ("AllowAll", "null", None),
            ("Allowlist", "[{command: az}, {command: aws}]", None),
            ("Allowlist", "[{name: aws}]", None),
            ("Allowlist", "[{name: aws, command: aws}]", None),
            ("DenyAll", "null", Some("DenyAll")),
            ("Allowlist", "[{command: az}]", Some("does not have it")),
            ("Allowlist", "[]", Some("but no")),
            ("Allowlist", "null", Some("but no")),
            ("Allowlist", "[{command: aws}, {}]", Some("one command")),
            (
                "Allowlist",
                "[{command: aws, name: az}]",
                Some("one command"),
            ),
            ("AllowAll", "[{command: aws}]", Some("without the policy")),
            ("denyall", "null", Some("other than")),
        ] {
            let text = format!(
                "kind: Other\n---\nkind: Preference\ncredentialPluginPolicy: {policy}\ncredentialPluginAllowlist: {list}\n"
            );
            match (decide(text.as_bytes(), |entry| entry == "aws"), refusal) {
                (Err(cause), Some(words)) => assert!(cause.to_string().contains(words), "{cause}"),
                (verdict, _) => assert!(verdict.is_ok() && refusal.is_none(), "{text}"),
            }
        }
    }
}
