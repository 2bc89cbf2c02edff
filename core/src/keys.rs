//! Labels, annotations, data keys and well-known names. All of them are public interface.

/// The hub's own name.
pub const LOCAL: &str = "local";
/// The registry namespace when nothing else names one.
pub const DEFAULT_NAMESPACE: &str = "vela-system";
/// Where the webhook, the controllers and the policy live.
pub const SYSTEM_NAMESPACE: &str = "kubectl-fleet-system";
/// The webhook's Deployment, Service, ServiceAccount and both of its configurations.
pub const WEBHOOK: &str = "fleet-webhook";
/// The controllers' Deployment, ServiceAccount and Lease.
pub const CONTROLLERS: &str = "fleet-controllers";
/// The ConfigMap that holds the hub's policy.
pub const POLICY: &str = "fleet-policy";
/// The policy's key in that ConfigMap.
pub const POLICY_KEY: &str = "policy.yaml";
/// The key of the integrations in that ConfigMap.
pub const INTEGRATIONS_KEY: &str = "integrations.yaml";
/// The type of a Secret that Kubernetes fills with a ServiceAccount's token.
pub const TOKEN_SECRET_TYPE: &str = "kubernetes.io/service-account-token";
/// The longest cluster id that is taken from a member. A UUID has 36 characters.
pub const MAX_ID_CHARACTERS: usize = 128;
/// The prefix of our keys, and the API group of the `force-detach` verb.
pub const DOMAIN: &str = "kubectl-fleet.dev";
/// The prefix of KubeVela's keys.
pub const VELA_DOMAIN: &str = "cluster.core.oam.dev";

pub mod label {
    /// Its presence makes a Secret a cluster.
    pub const CREDENTIAL_TYPE: &str = "cluster.core.oam.dev/cluster-credential-type";
    /// `Const` or `ClusterProxy`; set by the gateway's OCM add-on.
    pub const ENDPOINT_TYPE: &str = "cluster.core.oam.dev/cluster-endpoint-type";
    /// With the value `true`, a hand-written Secret asks to become a cluster.
    pub const CLUSTER: &str = "kubectl-fleet.dev/cluster";
    /// On an empty Secret that holds a name for a command under way: `join` or `rename`.
    pub const RESERVED_BY: &str = "kubectl-fleet.dev/reserved-by";
    /// On what the `publish` controller keeps for another tool: the name of its cluster.
    pub const COPY_OF: &str = "kubectl-fleet.dev/copy-of";
    /// Has the value [`super::MANAGER`] on the objects that this project makes and may remove.
    pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
}

/// Our field manager, and the value of [`label::MANAGED_BY`].
pub const MANAGER: &str = "kubectl-fleet";

pub mod annotation {
    pub const ALIAS: &str = "cluster.core.oam.dev/cluster-alias";
    pub const VERSION: &str = "cluster.core.oam.dev/cluster-version";
    /// The account that this hub made on the member for the stored token.
    pub const ACCOUNT: &str = "kubectl-fleet.dev/account";
    /// The ClusterRole that the minted token has on the member.
    pub const ROLE: &str = "kubectl-fleet.dev/role";
    pub const CLUSTER_ID: &str = "kubectl-fleet.dev/cluster-id";
    pub const CREATED_BY: &str = "kubectl-fleet.dev/created-by";
    pub const CREDENTIAL_EXPIRES: &str = "kubectl-fleet.dev/credential-expires";
    pub const DERIVED_KEYS: &str = "kubectl-fleet.dev/derived-keys";
    /// The address as the user wrote it, if that was without the port that the key `endpoint` has.
    pub const WRITTEN_ENDPOINT: &str = "kubectl-fleet.dev/written-endpoint";
    pub const FORCE_DETACH_UNTIL: &str = "kubectl-fleet.dev/force-detach-until";
    /// With the value `true`: the member may be in the fleet under another name too.
    pub const DUPLICATE_ALLOWED: &str = "kubectl-fleet.dev/duplicate-allowed";
    /// Its presence forbids any detach or rename. Its value is the reason.
    pub const PROTECTED: &str = "kubectl-fleet.dev/protected";
    /// Lifts the workloads rule for an object: a time at most an hour ahead, or `always`.
    pub const ALLOW_DELETE: &str = "kubectl-fleet.dev/allow-delete";
    /// Until this time, no Argo CD Application may be created for the cluster.
    pub const DRAINING_UNTIL: &str = "kubectl-fleet.dev/draining-until";
    /// On a Secret that `join --via-gateway` stores only to prove it: the name that is joining.
    pub const TRIAL_FOR: &str = "kubectl-fleet.dev/trial-for";
    /// `NAME/UID` of the Secret that a rename copied. While that one exists, the rename is half done.
    pub const RENAMED_FROM: &str = "kubectl-fleet.dev/renamed-from";
    /// The UID of the cluster's Secret before its first rename. Its copies know it by that.
    pub const FIRST_UID: &str = "kubectl-fleet.dev/first-uid";
    /// `NAME/UID` of the Secret that a rename is filling with this one's contents.
    pub const RENAMING_TO: &str = "kubectl-fleet.dev/renaming-to";
    /// Written only to change an object's version, so that a rival's conditional write fails.
    pub const FENCE: &str = "kubectl-fleet.dev/fence";
    /// `NAMESPACE/NAME,…`: the ApplicationSets that this write may take the cluster out of.
    pub const LEAVE: &str = "kubectl-fleet.dev/leave";
    /// JSON: what an imported cluster was to the Argo CD of each namespace.
    pub const IMPORTED_FROM: &str = "kubectl-fleet.dev/imported-from";
    /// JSON: where the cluster has copies and the limits that were set on each, by kind and namespace.
    pub const COPY_LIMITS: &str = "kubectl-fleet.dev/copy-limits";
    /// `Healthy`, or why the `health` controller's probe fails.
    pub const HEALTH: &str = "kubectl-fleet.dev/health";
    /// `capi/NAMESPACE/NAME` of the object that a controller joined the cluster for.
    pub const JOINED_FROM: &str = "kubectl-fleet.dev/joined-from";
    /// The UID of that object, which tells it from one that was made anew under its name.
    pub const JOINED_FROM_UID: &str = "kubectl-fleet.dev/joined-from-uid";
    /// `KEY,…`: the labels that came from that object, and so go when it loses them.
    pub const JOINED_LABELS: &str = "kubectl-fleet.dev/joined-labels";
    /// When the stored token was minted, in RFC 3339. The token itself does not say.
    pub const TOKEN_CREATED: &str = "kubectl-fleet.dev/token-created";
    /// When `rotate --leaked` last ran. A new value makes the teams' copies get new tokens.
    pub const LEAKED_AT: &str = "kubectl-fleet.dev/leaked-at";
    /// `NAMESPACE/NAME` of a token Secret on the member that `rotate --leaked` has yet to delete.
    pub const LEAKED_SECRET: &str = "kubectl-fleet.dev/leaked-secret";
    /// On the controllers' Lease while its holder keeps every [`HEALTH`] up to date.
    pub const HEALTH_CURRENT: &str = "kubectl-fleet.dev/health-current";
    /// On the controllers' Lease, as JSON: why each Cluster that should join cannot.
    pub const JOIN_FAILURES: &str = "kubectl-fleet.dev/join-failures";
    /// Holds a copy of the credential, so it is never printed or carried over.
    pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
}

pub mod data {
    pub const ENDPOINT: &str = "endpoint";
    pub const CA: &str = "ca.crt";
    /// Read only when [`CA`] is missing.
    pub const LEGACY_CA: &str = "ca";
    pub const CERTIFICATE: &str = "tls.crt";
    pub const KEY: &str = "tls.key";
    pub const TOKEN: &str = "token";
    pub const EXEC: &str = "exec";
    pub const PROXY_URL: &str = "proxy-url";
    pub const TLS_SERVER_NAME: &str = "tls-server-name";
    pub(crate) const CREDENTIALS: [&str; 4] = [TOKEN, CERTIFICATE, KEY, EXEC];
    /// Every key that says how to reach a cluster. They are replaced together.
    pub const CONNECTION: [&str; 9] = [
        ENDPOINT,
        CA,
        LEGACY_CA,
        CERTIFICATE,
        KEY,
        TOKEN,
        EXEC,
        PROXY_URL,
        TLS_SERVER_NAME,
    ];
    /// Where a Secret may hold a whole kubeconfig, in order of preference.
    pub const KUBECONFIGS: [&str; 3] = ["kubeconfig", "value", "value.yaml"];
}
