//! Which writes to a cluster go on record, and what they are called there.

use crate::{
    keys::{annotation, data},
    labels::{Labels, is_internal},
    secret::SecretView,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Detach,
    Rename,
    Relabel,
    Move,
    Protect,
    Unprotect,
    ChangeCredential,
    ChangeCa,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Detach => "detach",
            Self::Rename => "rename",
            Self::Relabel => "relabel",
            Self::Move => "move",
            Self::Protect => "protect",
            Self::Unprotect => "unprotect",
            Self::ChangeCredential => "change-credential",
            Self::ChangeCa => "change-ca",
        }
    }
}

/// What an update does to a cluster. A ManagedCluster counts as a Secret without data.
pub fn actions(old: SecretView<'_>, new: SecretView<'_>) -> Vec<Action> {
    let differs = |keys: &[&str]| {
        keys.iter()
            .any(|&key| old.data.get(key) != new.data.get(key))
    };
    let [was_protected, is_protected] =
        [old, new].map(|it| it.annotations.contains_key(annotation::PROTECTED));
    let changes = [
        (Action::Relabel, !own(old.labels).eq(own(new.labels))),
        (Action::Move, differs(&[data::ENDPOINT, data::PROXY_URL])),
        (Action::Protect, is_protected && !was_protected),
        (Action::Unprotect, was_protected && !is_protected),
        (Action::ChangeCredential, differs(&data::CREDENTIALS)),
        (
            Action::ChangeCa,
            differs(&[data::CA, data::LEGACY_CA, data::TLS_SERVER_NAME]),
        ),
    ];
    let made = changes.into_iter().filter(|&(_, is_made)| is_made);
    made.map(|(action, _)| action).collect()
}

fn own(labels: &Labels) -> impl Iterator<Item = (&String, &String)> {
    labels.iter().filter(|(key, _)| !is_internal(key))
}

#[cfg(test)]
mod tests {
    use kube_core::ResourceExt;

    use super::*;
    use crate::secret::tests::{TOKEN_TYPE, secret};

    #[test]
    fn each_change_has_its_action_and_an_observation_has_none() {
        let old = secret("c", &[TOKEN_TYPE], &[("endpoint", "a"), ("token", "t")]);
        let mut observed = old.clone();
        (observed.annotations_mut()).insert(annotation::HEALTH.into(), "Healthy".into());
        assert_eq!(actions((&old).into(), (&observed).into()), []);

        let mut new = secret(
            "c",
            &[("env", "x")],
            &[("endpoint", "b"), ("tls.key", "k"), ("ca.crt", "")],
        );
        (new.annotations_mut()).insert(annotation::PROTECTED.into(), String::new());
        let names = |old, new| Vec::from_iter(actions(old, new).into_iter().map(Action::as_str));
        let all = [
            "relabel",
            "move",
            "protect",
            "change-credential",
            "change-ca",
        ];
        assert_eq!(names((&old).into(), (&new).into()), all);
        assert!(names((&new).into(), (&old).into()).contains(&"unprotect"));
    }
}
