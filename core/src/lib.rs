//! What a member cluster is, the fleet's rules, and how to reach a cluster.
