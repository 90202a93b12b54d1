//! Windows has no signals: a process can be killed but not paused, and only destructors clean up.

use std::io;
use std::path::Path;
use std::process::{Child, Command};

use super::Signal;

#[derive(Debug)]
pub(crate) struct ProcessReaper;

impl ProcessReaper {
    pub(crate) fn for_command(_: &mut Command) -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn for_directory(_: &Path) -> io::Result<Self> {
        Ok(Self)
    }
}

pub(crate) fn send_signal(child: &mut Child, signal: Signal) -> io::Result<()> {
    match signal {
        Signal::Terminate | Signal::Interrupt => child.kill(),
        Signal::Pause | Signal::Resume => {
            Err(io::Error::other("Windows cannot pause a process; use WSL or Docker"))
        }
    }
}

pub(crate) fn is_root() -> bool {
    false
}
