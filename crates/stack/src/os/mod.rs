//! Platform-specific process control: signals, and cleanup after the parent process dies.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

pub(crate) use platform::{ProcessReaper, is_root, send_signal};

pub(crate) enum Signal {
    Terminate,
    Interrupt,
    Pause,
    Resume,
}
