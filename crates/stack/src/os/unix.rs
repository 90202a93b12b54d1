//! Signals, and cleanup that also runs when the parent process is killed.
//!
//! Destructors do not run for a static, after an abort or on SIGKILL, but the kernel always closes
//! a dead process's pipes. So a shell blocks on a pipe from the parent, and cleans up at EOF.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, kill_process};

use super::Signal;

#[derive(Debug)]
pub(crate) struct ProcessReaper(Child);

impl ProcessReaper {
    /// Puts `command` in a new process group, which the terminal's Ctrl-C does not reach and which
    /// is killed, paused members too, when the reaper is dropped or the parent exits.
    pub(crate) fn for_command(command: &mut Command) -> io::Result<Self> {
        let reaper = Self::spawn("kill -s KILL 0", Path::new(""))?;
        command.process_group(Pid::from_child(&reaper.0).as_raw_pid());
        Ok(reaper)
    }

    pub(crate) fn for_directory(directory: &Path) -> io::Result<Self> {
        // The first attempt can race with a dying server that is still writing files.
        Self::spawn(r#"rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#, directory)
    }

    fn spawn(cleanup_command: &str, argument: &Path) -> io::Result<Self> {
        // An orphaned group with a paused member is sent SIGHUP, which must not stop the cleanup.
        let script = format!("trap '' HUP INT TERM; read -r _; {cleanup_command}");
        Command::new("/bin/sh")
            .args(["-c", &script, "reaper"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
    }
}

impl Drop for ProcessReaper {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}

pub(crate) fn send_signal(child: &mut Child, signal: Signal) -> io::Result<()> {
    use rustix::process::Signal as Unix;
    let signal = match signal {
        Signal::Terminate => Unix::TERM,
        Signal::Interrupt => Unix::INT,
        Signal::Pause => Unix::STOP,
        Signal::Resume => Unix::CONT,
    };
    Ok(kill_process(Pid::from_child(child), signal)?)
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
