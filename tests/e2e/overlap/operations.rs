//! The operations that may overlap. All concern one member, and but for an
//! import's, its tokens are minted.
//!
//! A new row in [`OPERATIONS`] is paired with every other. A new [`Effect`] also needs its promise
//! in `invariants`.

use std::fmt;

use anyhow::{Context, Result};

use crate::schedule::Side;

/// What an operation is asked to do, and to which cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Join(&'static str),
    /// A join with `--allow-duplicate`.
    JoinDuplicate(&'static str),
    Overwrite(&'static str),
    Rotate(&'static str),
    Rename(&'static str, &'static str),
    Detach(&'static str),
    Label(&'static str),
    Protect(&'static str),
    /// To another name of the same server.
    Endpoint(&'static str),
    /// Its pairs start with the id of another member on the cluster.
    Replace(&'static str),
    /// Of [Argo CD's Secret](crate::argocd) for the member, which has its administrator's token.
    Import,
    EndLeak(&'static str),
    Backup,
    /// Of a backup that is taken in the start state.
    Restore(&'static str),
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub name: &'static str,
    pub effect: Effect,
}

const fn operation(name: &'static str, effect: Effect) -> Operation {
    Operation { name, effect }
}

/// Makes the start state. A pair that includes it starts from an empty registry instead.
pub const FIRST_JOIN: Effect = Effect::Join("a");

pub const FORMER_ID: &str = "of-the-former-member";
pub const PROTECTED: &str = "kubectl-fleet.dev/protected";
pub const MOVED_TO: &str = "localhost";

const RENAME: Operation = operation("rename-b", Effect::Rename("a", "b"));

pub const OPERATIONS: &[Operation] = &[
    operation("join", FIRST_JOIN),
    operation("overwrite", Effect::Overwrite("a")),
    operation("join-b", Effect::Join("b")),
    operation("duplicate-b", Effect::JoinDuplicate("b")),
    operation("rotate", Effect::Rotate("a")),
    RENAME,
    operation("rename-c", Effect::Rename("a", "c")),
    operation("detach", Effect::Detach("a")),
    operation("label", Effect::Label("a")),
];

/// These act on the new name of [`RENAME`], and are paired with it alone.
const ON_THE_NEW_NAME: &[Operation] = &[
    operation("detach-b", Effect::Detach("b")),
    operation("rename-back", Effect::Rename("b", "a")),
    operation("rotate-b", Effect::Rotate("b")),
    operation("label-b", Effect::Label("b")),
];

/// Each is paired with itself and with each of [`RIVALS`].
const DAY_TWO: &[Operation] = &[
    operation("protect", Effect::Protect("a")),
    operation("endpoint", Effect::Endpoint("a")),
    operation("replace", Effect::Replace("a")),
];
const RIVALS: [&str; 4] = ["rotate", "rename-b", "detach", "label"];

const IMPORT: Operation = operation("import", Effect::Import);
const RIVALS_OF_IMPORT: [&str; 6] = ["join", "overwrite", "rotate", "rename-b", "detach", "label"];

/// Each is paired with itself and with each of the rivals that it names.
const ACCESS: &[(Operation, &[&str])] = &[
    (
        operation("leaked", Effect::EndLeak("a")),
        &["overwrite", "rotate", "rename-b", "detach"],
    ),
    (
        operation("backup", Effect::Backup),
        &["rotate", "rename-b", "detach"],
    ),
    (
        operation("restore", Effect::Restore("a")),
        &["join", "rotate", "rename-b", "detach"],
    ),
];

impl Effect {
    /// The plugin's arguments. `member` is the path of a kubeconfig, and `server` the URL in it.
    pub fn words(self, member: impl fmt::Display, server: &str, side: Side) -> String {
        let join = |name| format!("join {member} --service-account --name {name}");
        match self {
            Self::Join(name) => join(name),
            Self::JoinDuplicate(name) => join(name) + " --allow-duplicate",
            Self::Overwrite(name) => join(name) + " --overwrite",
            Self::Replace(name) => join(name) + " --replace",
            Self::Import => "import argocd".to_owned(),
            Self::EndLeak(name) => format!("rotate {name} --leaked"),
            Self::Backup => "backup --plaintext".to_owned(),
            Self::Restore(_) => "restore -y".to_owned(),
            Self::Protect(name) => format!("protect {name}"),
            Self::Endpoint(name) => {
                format!("endpoint {name} {}", server.replace("127.0.0.1", MOVED_TO))
            }
            Self::Rotate(name) => format!("rotate {name}"),
            Self::Rename(old, new) => format!("rename {old} {new}"),
            Self::Detach(name) => format!("detach {name}"),
            Self::Label(name) => format!("labels add {name} {}=yes", label_of(side)),
        }
    }
}

/// Each side sets a label of its own, so that one edit cannot hide the loss of the other.
pub fn label_of(side: Side) -> String {
    format!("set-by-{side}")
}

#[derive(Clone, Copy)]
pub struct Pair([Operation; 2]);

impl Pair {
    pub fn all() -> Vec<Self> {
        let unordered = OPERATIONS.iter().enumerate().flat_map(|(index, &first)| {
            OPERATIONS[index..]
                .iter()
                .map(move |&second| Self([first, second]))
        });
        let on_the_new_name = ON_THE_NEW_NAME.iter().map(|&second| Self([RENAME, second]));
        let day_two = DAY_TWO.iter().flat_map(|first| {
            let rivals = OPERATIONS
                .iter()
                .filter(|rival| RIVALS.contains(&rival.name));
            rivals.chain([first]).map(|&second| Self([*first, second]))
        });
        let rivals = OPERATIONS.iter();
        let rivals = rivals.filter(|rival| RIVALS_OF_IMPORT.contains(&rival.name));
        let imports = rivals
            .chain([&IMPORT])
            .map(|&second| Self([IMPORT, second]));
        let all = unordered.chain(on_the_new_name).chain(day_two);
        let access = ACCESS.iter().flat_map(|(first, rivals)| {
            let rivals = OPERATIONS.iter().filter(|it| rivals.contains(&it.name));
            rivals.chain([first]).map(|&second| Self([*first, second]))
        });
        all.chain(imports).chain(access).collect()
    }

    /// In this order, from the operations' names.
    pub fn of(first: &str, second: &str) -> Result<Self> {
        let named = |name| {
            let mut operations = OPERATIONS.iter().chain(DAY_TWO);
            let found = operations.find(|operation| operation.name == name);
            found
                .copied()
                .with_context(|| format!("there is no operation {name:?}"))
        };
        Ok(Self([named(first)?, named(second)?]))
    }

    /// From a name such as `rename-b+detach`.
    pub fn named(name: &str) -> Result<Self> {
        let all = Self::all();
        let found = all.iter().find(|pair| pair.to_string() == name);
        found.copied().with_context(|| {
            let names: Vec<_> = all.iter().map(Self::to_string).collect();
            format!(
                "there is no pair {name:?}; choose from {}",
                names.join(", ")
            )
        })
    }

    pub fn effect(self, side: Side) -> Effect {
        self.0[side as usize].effect
    }

    pub fn effects(self) -> [Effect; 2] {
        self.0.map(|operation| operation.effect)
    }

    /// Of two imports or two restores, each would make the cluster.
    pub fn starts_empty(self) -> bool {
        self.effects().contains(&FIRST_JOIN)
            || matches!(
                self.effects(),
                [Effect::Import, Effect::Import] | [Effect::Restore(_), Effect::Restore(_)]
            )
    }

    /// The sides whose roles differ: of an operation beside itself, only the first.
    pub fn distinct_sides(self) -> &'static [Side] {
        if self.0[0].effect == self.0[1].effect {
            &[Side::First]
        } else {
            &Side::BOTH
        }
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{}", self.0[0].name, self.0[1].name)
    }
}
