//! What `doctor` has to say.

use std::fmt::Display;

use anyhow::{Context, Result};
use fleet_client::has_code;
use fleet_tools::Tool;
use kube::{Client, core::ObjectList};
use serde::Serialize;

use super::{discovery::is_served, finding::Finding};
use crate::install::permissions::{self, Permission};

#[derive(Default, Serialize)]
pub struct Report {
    #[serde(rename = "items")]
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    /// Worth knowing, but nothing to mend.
    pub notes: Vec<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<CopyRow>,
    /// Whether there are members of which nothing says that they answer.
    #[serde(skip)]
    pub lacks_health: bool,
}

/// A copy that there is or should be.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyRow {
    pub cluster: String,
    pub kind: Tool,
    pub namespace: String,
    pub secret: Option<String>,
    pub in_step: bool,
    pub state: String,
}

/// A check that the user's own permissions did not suffice for.
#[derive(PartialEq, Eq, Serialize)]
pub struct Unchecked {
    pub check: &'static str,
    pub needs: String,
}

impl Report {
    pub fn find(&mut self, check: &'static str, subject: impl Display, message: impl Display) {
        self.findings.push(Finding::new(check, subject, message));
    }

    pub fn skip(&mut self, check: &'static str, permission: Permission<'_>) {
        let needs = permission.to_string();
        let unchecked = Unchecked { check, needs };
        if !self.unchecked.contains(&unchecked) {
            self.unchecked.push(unchecked);
        }
    }

    /// The answer to a request that takes `right`. If it was forbidden, the check is skipped.
    pub fn if_permitted<T>(
        &mut self,
        check: &'static str,
        permission: Permission<'_>,
        answer: kube::Result<T>,
    ) -> Result<Option<T>> {
        match answer {
            Err(error) if has_code(&error, 403) => {
                self.skip(check, permission);
                Ok(None)
            }
            other => other
                .map(Some)
                .with_context(|| format!("cannot {permission}")),
        }
    }

    /// Those of `needed` that one of our ServiceAccounts lacks, as far as the user may ask.
    pub async fn denied<'a>(
        &mut self,
        client: &Client,
        check: &'static str,
        account: &str,
        needed: &[Permission<'a>],
    ) -> Result<Vec<Permission<'a>>> {
        let permission = Permission::to("create", "subjectaccessreviews.authorization.k8s.io");
        let denied = permissions::denied(client, account, needed).await;
        Ok(self
            .if_permitted(check, permission, denied)?
            .unwrap_or_default())
    }

    /// [`Self::if_permitted`] for a list of custom resources, of which a hub without the CRD has none.
    pub async fn if_listable<T: Clone>(
        &mut self,
        client: &Client,
        check: &'static str,
        resource: &str,
        listed: kube::Result<ObjectList<T>>,
    ) -> Result<Option<Vec<T>>> {
        if listed.is_err() && !is_served(client, resource).await? {
            return Ok(Some(Vec::new()));
        }
        let listed = self.if_permitted(check, Permission::to("list", resource), listed)?;
        Ok(listed.map(|list| list.items))
    }
}
