//! What Ctrl-C does once a progress bar is on the screen, or some work wants to hear of it.
//!
//! A signal's handler cannot be taken back, so one thread listens for the rest of the process. It
//! tells the work that is waiting in [`requested`]. If there is none, it clears the bars and exits.

use std::{
    future::pending,
    io,
    pin::pin,
    sync::{Mutex, Once, mpsc},
};

use fleet_core::lock;
use tokio::{signal::ctrl_c, sync::oneshot};

use super::stderr;
use crate::exit::INTERRUPTED;

static WAITING: Mutex<Option<oneshot::Sender<()>>> = Mutex::new(None);

/// Waits for Ctrl-C, which does not end the process while this is being awaited.
pub async fn requested() {
    let (tell, told) = oneshot::channel();
    *lock(&WAITING) = Some(tell);
    listen();
    if told.await.is_err() {
        pending().await
    }
}

/// Returns once the thread listens. If it cannot, Ctrl-C keeps its usual effect.
pub(super) fn listen() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let (is_listening, wait) = mpsc::channel();
        let _ = std::thread::Builder::new().spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_io()
                .build()?;
            runtime.block_on(dispatch(is_listening))
        });
        let _ = wait.recv();
    });
}

async fn dispatch(is_listening: mpsc::Sender<()>) -> io::Result<()> {
    loop {
        let mut signal = pin!(ctrl_c());
        // The first poll installs the handler.
        let early = futures::poll!(&mut signal);
        let _ = is_listening.send(());
        match early {
            std::task::Poll::Ready(outcome) => outcome?,
            std::task::Poll::Pending => signal.await?,
        }
        let waiting = lock(&WAITING).take();
        if waiting.is_none_or(|work| work.send(()).is_err()) {
            stderr::exit_without_bars(INTERRUPTED);
        }
    }
}
