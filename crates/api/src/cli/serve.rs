//! `flashmart serve`.

use std::io;

use crate::{config::Settings, server::Server, telemetry};

/// Serves until the process receives a shutdown signal.
pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    telemetry::init_logging();
    raise_open_file_limit();
    let server = Server::start(settings).await?;
    let shutdown = listen_for_shutdown()?;
    tracing::info!(url = server.url(), "listening");
    shutdown.await;
    tracing::info!("finishing the requests in flight");
    server.stop().await;
    Ok(())
}

/// Each connection is a file descriptor, and a shell's usual limit of 1,024 is too low under load.
pub fn raise_open_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    }
}

/// Installs the signal handlers now, and returns a future that completes on Ctrl-C or SIGTERM.
#[cfg(unix)]
pub fn listen_for_shutdown() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Installs the signal handlers now, and returns a future that completes on Ctrl-C or SIGTERM.
#[cfg(windows)]
pub fn listen_for_shutdown() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
