//! `fleet-webhook serve` behind its shipped Service, with only its shipped rights.

mod certificates;
mod direct;
mod doubt;
mod freshness;
mod hubs;
mod in_use;
mod integrations;
mod leaks;
mod limits;
mod mutation;
mod neighbours;
mod overriding;
mod platforms;
mod policy;
mod proof;
mod protected;
mod recovery;
mod renewing;
mod rerouting;
mod scope;
mod sources;
mod token_secrets;
mod writes;
