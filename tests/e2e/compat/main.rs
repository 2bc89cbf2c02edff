//! Today's programs against what each release stored and printed.
//!
//! `tests/fixtures/README.md` says what the fixtures are and how a release adds its own.

mod access;
mod compare;
mod flags;
mod observe;
mod output;
mod record;
mod release;
mod restore;
mod stored;
