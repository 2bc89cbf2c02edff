//! Text out: results on stdout, and everything else on stderr.

mod advice;
mod batch;
pub mod columns;
pub mod jsonpath;
mod notices;
pub mod output;
mod stderr;

pub use self::{
    advice::describe,
    batch::{Batch, Interrupted},
    notices::{Notices, token_removal},
    stderr::{
        Reported, ask, ask_secretly, can_ask, error, expect_warning, note, server_warning, show,
        warn,
    },
};
