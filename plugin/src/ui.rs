//! Text out: results on stdout, and everything else on stderr.

mod advice;
mod batch;
pub mod columns;
pub mod interrupt;
pub mod jsonpath;
mod notices;
pub mod output;
mod results;
mod stderr;

pub use self::{
    advice::describe,
    batch::{Batch, Interrupted},
    notices::{Notices, token_removal},
    results::Results,
    stderr::{
        Reported, ask, ask_secretly, can_ask, error, expect_warning, note, server_warning, show,
        warn,
    },
};
