//! Joining and detaching through Open Cluster Management, on real API servers.
//!
//! OCM's hub controller, operator and agent are played by [`stand_in`], unless `FLEET_TEST_OCM`
//! names a folder with the real `registration` and `registration-operator`, and
//! `FLEET_TEST_OCM_CRDS` one with the hub's CRDs.

mod approval;
mod bare_hub;
mod commands;
mod detach;
mod faults;
mod foreign;
mod join;
mod refusals;
mod stand_in;
mod support;
