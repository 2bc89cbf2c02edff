//! What a step read and changed. Two steps are independent if neither changed what the other touched.
//!
//! A step has read whatever its requests name, its write's target included. It has changed whatever
//! differs between the snapshots around it: so a refused write only reads, and what the member's
//! controllers do counts for the step that caused it.

use std::collections::BTreeMap;

use fleet_tests::proxy::Seen;
use http::header::AUTHORIZATION;
use serde_json::Value;

use crate::schedule::Side;
use crate::snapshot::{Secrets, Snapshot, token_in};

/// Who made a token, and how many it had made before. Unlike its name, that is the same in every run.
type TokenId = (Option<Side>, usize);

/// `None` stands for all of a kind.
#[derive(Clone, PartialEq)]
enum Resource {
    HubSecret(Option<String>),
    Token(Option<TokenId>),
    Account,
    /// Which account of that name exists, if any. A token depends on no more of it.
    AccountUid,
    Binding,
    /// The target of a write that snapshots do not show. It is taken to overlap everything.
    Unknown,
}

impl Resource {
    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unknown, _) | (_, Self::Unknown) => true,
            (Self::HubSecret(a), Self::HubSecret(b)) => a.is_none() || b.is_none() || a == b,
            (Self::Token(a), Self::Token(b)) => a.is_none() || b.is_none() || a == b,
            _ => self == other,
        }
    }
}

#[derive(Clone, Default)]
pub struct Footprint {
    read: Vec<Resource>,
    changed: Vec<Resource>,
}

impl Footprint {
    pub fn is_independent_of(&self, other: &Self) -> bool {
        !self.disturbs(other) && !other.disturbs(self)
    }

    fn disturbs(&self, other: &Self) -> bool {
        let touched = || other.read.iter().chain(&other.changed);
        (self.changed.iter()).any(|changed| touched().any(|it| changed.overlaps(it)))
    }
}

/// A request, and where it went.
pub struct Request {
    pub seen: Seen,
    pub is_for_hub: bool,
}

impl Request {
    /// The plural of its kind, and the name of its object unless it lists or has one generated.
    pub fn target(&self) -> (&str, Option<String>) {
        let parts: Vec<_> = self.seen.path.split('/').skip(1).collect();
        let rest = match parts[..] {
            ["api", _, ref rest @ ..] | ["apis", _, _, ref rest @ ..] => rest,
            _ => &[],
        };
        match *rest {
            ["namespaces", _, kind, name, ..] => (kind, Some(name.to_owned())),
            ["namespaces", _, kind] | [kind] => {
                let body: Value = serde_json::from_slice(&self.seen.body).unwrap_or_default();
                (kind, body["metadata"]["name"].as_str().map(str::to_owned))
            }
            [kind, name, ..] => (kind, Some(name.to_owned())),
            [] => ("", None),
        }
    }
}

/// Takes the footprints of one run's steps.
#[derive(Default)]
pub struct Tracer {
    /// Each token, by the name of its Secret and by its value.
    ids: BTreeMap<String, TokenId>,
    made: BTreeMap<Option<Side>, usize>,
}

impl Tracer {
    pub fn learn_tokens(&mut self, maker: Option<Side>, snapshot: &Snapshot) {
        for (name, secret) in &snapshot.member.tokens {
            if !self.ids.contains_key(name) {
                let made = self.made.entry(maker).or_default();
                for key in token_in(secret).into_iter().chain([name.as_str()]) {
                    self.ids.insert(key.to_owned(), (maker, *made));
                }
                *made += 1;
            }
        }
    }

    pub fn footprint(
        &self,
        requests: &[Request],
        before: &Snapshot,
        after: &Snapshot,
    ) -> Footprint {
        let mut footprint = Footprint {
            read: Vec::new(),
            changed: self.changes(before, after),
        };
        for request in requests {
            match self.resource(request) {
                Some(resource) => footprint.read.push(resource),
                None if request.seen.may_store() => footprint.changed.push(Resource::Unknown),
                None => {}
            }
            if let Some(id) = self.signed_with(request) {
                let token = Resource::Token(Some(id));
                (footprint.read).extend([token, Resource::AccountUid, Resource::Binding]);
            }
        }
        footprint
    }

    fn resource(&self, request: &Request) -> Option<Resource> {
        Some(match (request.is_for_hub, request.target()) {
            (true, ("secrets", name)) => Resource::HubSecret(name),
            // What becomes of a new token Secret depends on its account alone.
            (false, ("secrets", None)) if request.seen.method == "POST" => Resource::AccountUid,
            (false, ("secrets", name)) => self.token(&name.unwrap_or_default()),
            (false, ("serviceaccounts", _)) => Resource::Account,
            (false, ("clusterrolebindings", _)) => Resource::Binding,
            _ => return None,
        })
    }

    fn token(&self, name: &str) -> Resource {
        Resource::Token(self.ids.get(name).copied())
    }

    fn signed_with(&self, request: &Request) -> Option<TokenId> {
        let header = request.seen.headers.get(AUTHORIZATION)?.to_str().ok()?;
        self.ids.get(header.strip_prefix("Bearer ")?).copied()
    }

    fn changes(&self, before: &Snapshot, after: &Snapshot) -> Vec<Resource> {
        let (old, new) = (&before.member, &after.member);
        let single = [
            (before.argocd != after.argocd)
                .then(|| Resource::HubSecret(Some(crate::argocd::SECRET.into()))),
            (old.account != new.account).then_some(Resource::Account),
            (old.account_uid() != new.account_uid()).then_some(Resource::AccountUid),
            (old.binding != new.binding).then_some(Resource::Binding),
        ];
        differing(&before.hub, &after.hub)
            .map(|name| Resource::HubSecret(Some(name.clone())))
            .chain(differing(&old.tokens, &new.tokens).map(|name| self.token(name)))
            .chain(single.into_iter().flatten())
            .collect()
    }
}

fn differing<'a>(old: &'a Secrets, new: &'a Secrets) -> impl Iterator<Item = &'a String> {
    (old.keys().chain(new.keys())).filter(|&name| old.get(name) != new.get(name))
}
