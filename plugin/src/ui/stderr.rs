//! Everything that goes to stderr: progress, warnings, errors and questions.
//!
//! Each line is escaped here, so no caller can send a control character to the terminal.

use std::{
    collections::BTreeSet,
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::{LazyLock, Mutex},
};

use fleet_core::text::{printable, shortened};
use fleet_core::{lock, rules::Refusal};
use indicatif::{MultiProgress, ProgressBar, WeakProgressBar};

use super::advice::describe;

/// A line may quote what a member says.
const MAX_LINE_CHARACTERS: usize = 20_000;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static SHOWN: Mutex<Vec<WeakProgressBar>> = Mutex::new(Vec::new());
static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A failure whose details are already on the screen.
#[derive(Debug, thiserror::Error)]
#[error("see above")]
pub struct Reported;

pub fn note(message: impl Display) {
    let line = Refusal::on_one_line(&message.to_string());
    let line = shortened(&line, MAX_LINE_CHARACTERS);
    // With stderr closed there is nowhere left to complain.
    let _ = above_progress(|| writeln!(io::stderr(), "{}", printable(&line)));
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

/// Keeps [`server_warning`] quiet about these words.
pub fn expect_warning(words: &str) {
    lock(&WARNED).insert(words.to_owned());
}

/// The API server's warnings, each once.
pub fn server_warning(message: &str) {
    let is_known = lock(&WARNED).iter().any(|words| message.ends_with(words));
    if !is_known {
        expect_warning(message);
        warn(message);
    }
}

pub fn error(error: &anyhow::Error) {
    let text = format!("error: {}", describe(error));
    let text = shortened(&text, MAX_LINE_CHARACTERS);
    // A refusal's ways out keep their lines, and one write keeps those together.
    let lines = Vec::from_iter(text.split(Refusal::WAY_OUT).map(printable));
    let _ = above_progress(|| writeln!(io::stderr(), "{}", lines.join(Refusal::WAY_OUT)));
}

/// Shows `bar` if stderr is a terminal.
pub fn show(bar: ProgressBar) -> ProgressBar {
    if !BARS.is_hidden() {
        super::interrupt::listen();
    }
    let bar = BARS.add(bar);
    lock(&SHOWN).push(bar.downgrade());
    bar
}

/// Ends the process after Ctrl-C, and leaves no bar on the screen.
pub(super) fn exit_without_bars(code: u8) {
    let mut bars = lock(&SHOWN).clone().into_iter().flat_map(|it| it.upgrade());
    erase_echo(bars.any(|bar| !bar.is_finished()));
    // While the bars are suspended they are off the screen, and no other thread can draw them.
    above_progress(|| std::process::exit(code.into()))
}

pub fn above_progress<T>(write: impl FnOnce() -> T) -> T {
    BARS.suspend(write)
}

/// Erases the `^C` that a terminal may have echoed.
///
/// A bar fills its line, so the echo wraps, and the bar would be cleared from the wrong line. A space
/// wraps as well, so that the cursor is one line down with or without an echo.
pub fn erase_echo(has_bar: bool) {
    if cfg!(unix) && io::stderr().is_terminal() {
        let erasure = if has_bar { " \r   \r\x1b[A" } else { "\r  \r" };
        let _ = io::stderr().write_all(erasure.as_bytes());
    }
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// The user's answer, or `None` where there is no terminal to ask on.
pub fn ask(question: impl Display) -> Option<bool> {
    if !can_ask() {
        return None;
    }
    write!(io::stderr(), "{} [y/N] ", printable(&question.to_string())).ok()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).ok()?;
    Some(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// What the user types, unseen. `None` where there is no terminal to ask on.
pub fn ask_secretly(question: impl Display) -> Option<String> {
    io::stderr().is_terminal().then_some(())?;
    write!(io::stderr(), "{}: ", printable(&question.to_string())).ok()?;
    rpassword::read_password().ok()
}
