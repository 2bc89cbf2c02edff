//! Amazon EKS signs no client certificates, so an agent's CSR is approved there and never issued.

use fleet_client::probe;
use fleet_core::Endpoint;
use kube::Client;

pub const SIGNS_NOTHING: &str = "Amazon EKS signs no client certificates, and the agent needs one; leave out --engine ocm, or join with clusteradm and OCM's awsirsa driver";

/// Whether the address is one that only the managed service has.
pub fn hosts(hub: &Endpoint) -> bool {
    let url = hub.to_string();
    let host = url.split(['/', ':']).nth(3).unwrap_or_default();
    [".eks.amazonaws.com", ".eks.amazonaws.com.cn"]
        .iter()
        .any(|domain| host.ends_with(domain))
}

/// Whether the hub runs Amazon's build. That alone proves nothing: EKS Anywhere does too, and signs.
pub async fn has_built(hub: &Client) -> bool {
    let version = probe::version(hub).await.ok().flatten();
    version.is_some_and(|version| version.git_version.contains("-eks-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_service_is_known_by_its_host() {
        for (url, is_eks) in [
            ("https://0A1B.gr7.eu-west-1.eks.amazonaws.com", true),
            ("https://0a1b.yl4.cn-north-1.eks.amazonaws.com.cn:443", true),
            ("https://hub.elb.amazonaws.com", false),
            ("https://proxy.example/a.eks.amazonaws.com", false),
        ] {
            assert_eq!(hosts(&url.parse().unwrap()), is_eks, "{url}");
        }
    }
}
