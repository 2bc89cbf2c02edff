//! Joining a member by storing its credential: prove it, reserve the name, prepare the member, and
//! fill in the Secret last.

mod duplicates;
mod joiner;
mod proof;
mod reach;
mod record;
mod register;
mod replace;
mod request;
mod role;
mod route;
mod trial;
mod turn;

pub use self::{
    duplicates::Duplicates,
    joiner::Joiner,
    request::{Candidate, Change, JoinOptions, Joined, Mint, Verify},
    role::DEFAULT_ROLE,
    route::RouteOverrides,
    turn::Turn,
};
