//! Identities with fewer rights than the administrator's.

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::objects::{items, text};
use crate::{Kubeconfig, eventually, unique};

impl Kubeconfig {
    /// A kubeconfig with a token of an existing ServiceAccount, and its namespace.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Kubeconfig> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let year = json!({"spec": {"expirationSeconds": 365 * 24 * 3600}});
        let issued = self
            .request(Method::POST, &path, &year)
            .await?
            .success()?
            .json()?;
        self.with_namespace(namespace)?
            .with_token(text(&issued["status"]["token"])?)
    }

    /// A kubeconfig with a token that has only these RBAC `rules`, cluster-wide.
    ///
    /// It is the ServiceAccount `name` in `default`, with a ClusterRole and binding of that name.
    pub async fn user(&self, name: &str, rules: &Value) -> Result<Kubeconfig> {
        let metadata = json!({"name": name, "namespace": "default"});
        self.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
            .await?;
        let subject = json!({"kind": "ServiceAccount", "name": name, "namespace": "default"});
        self.bind(
            name,
            &subject,
            &format!("system:serviceaccount:default:{name}"),
            rules,
        )
        .await?;
        self.service_account("default", name).await
    }

    /// Gives a user, such as a certificate's, these RBAC `rules` cluster-wide.
    pub async fn grant(&self, user: &str, rules: &Value) -> Result<()> {
        self.bind(
            &unique("grant"),
            &json!({"kind": "User", "name": user}),
            user,
            rules,
        )
        .await
    }

    async fn bind(&self, name: &str, subject: &Value, user: &str, rules: &Value) -> Result<()> {
        let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": name}));
        self.apply(&json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules}))
            .await?;
        self.apply(&json!({
            "apiVersion": version,
            "kind": "ClusterRoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [subject],
        }))
        .await?;
        // The authorizer learns of both through a watch.
        for rule in items(rules).filter(|rule| rule["resources"].is_array()) {
            let attributes = json!({
                "verb": rule["verbs"][0],
                "group": rule["apiGroups"][0],
                "resource": rule["resources"][0],
                "name": rule["resourceNames"][0],
            });
            eventually("the new rights to apply", || async {
                ensure!(
                    self.may(user, &attributes).await?,
                    "{user} may not {attributes}"
                );
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Whether RBAC lets `user` do this: the `resourceAttributes` of a SubjectAccessReview.
    pub async fn may(&self, user: &str, attributes: &Value) -> Result<bool> {
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {"user": user, "resourceAttributes": attributes},
        });
        Ok(self.create(&review).await?["status"]["allowed"] == true)
    }
}
