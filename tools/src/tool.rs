//! The list of tools, and what each says about itself.

use std::fmt;

use fleet_core::rules::WayOut;
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};

use crate::{
    copies::{Format, cluster_of},
    integrations::ConfigSection,
    usage::{Kind, Use},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    ArgoCd,
    Flux,
    ClusterProfile,
    KubeVela,
    Ocm,
    Capi,
}

/// What one tool's module says about that tool.
pub struct Description {
    /// The sections of `integrations.yaml` in which an entry may name the tool.
    pub config_sections: &'static [ConfigSection],
    /// Where the tool is usually installed, for an entry that is added without a namespace.
    pub usual_namespace: Option<&'static str>,
    /// Whether one installation of the tool serves many teams, each in a namespace of its own.
    pub is_multi_tenant: bool,
    /// Which of the tool's objects use a cluster.
    pub kinds: &'static [Kind],
    /// What the tool's copy of a cluster holds, if that is a Secret.
    pub format: Option<&'static dyn Format>,
    /// For a refusal: ways to take these objects of the tool off a cluster.
    pub removal_advice: fn(&[&Use]) -> Vec<WayOut>,
    /// What becomes of the tool's objects when their cluster is detached by force, and what to do.
    pub forced_detach_advice: &'static str,
}

impl Description {
    pub const EMPTY: Self = Self {
        config_sections: &[],
        usual_namespace: None,
        is_multi_tenant: false,
        kinds: &[],
        format: None,
        removal_advice: |_| Vec::new(),
        forced_detach_advice: "join it again under the same name, or take it out of them",
    };
}

impl Tool {
    pub const ALL: &[Self] = &[
        Self::ArgoCd,
        Self::Flux,
        Self::ClusterProfile,
        Self::KubeVela,
        Self::Ocm,
        Self::Capi,
    ];

    pub fn description(self) -> &'static Description {
        match self {
            Self::ArgoCd => &crate::argocd::DESCRIPTION,
            Self::Flux => &crate::flux::DESCRIPTION,
            Self::ClusterProfile => &crate::clusterprofile::DESCRIPTION,
            Self::KubeVela => &crate::kubevela::DESCRIPTION,
            Self::Ocm => &crate::ocm::DESCRIPTION,
            Self::Capi => &crate::capi::DESCRIPTION,
        }
    }

    pub fn format(self) -> Option<&'static dyn Format> {
        self.description().format
    }

    /// The tool that `secret` is a copy for, if any. Several tools may share a namespace.
    pub fn of_copy(secret: &Secret) -> Option<Self> {
        cluster_of(secret)?;
        let tools = || Self::ALL.iter().copied();
        let named = tools().find(|tool| tool.format().is_some_and(|it| it.matches_name(secret)));
        named
            .or_else(|| tools().find(|tool| tool.format().is_some_and(|it| it.was_adopted(secret))))
    }
}

/// As `integrations.yaml` spells it.
impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
