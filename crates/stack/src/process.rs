//! A child process that can be killed, paused and restarted, and never outlives its parent.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use parking_lot::Mutex;

use crate::error::{Error, unwrap_or_panic};
use crate::os::{ProcessReaper, Signal, send_signal};
use crate::temp_directory::TempDirectory;
use crate::wait::poll;

/// Log lines included in [`Error::NotReady`].
const ERROR_LOG_LINE_COUNT: usize = 20;

/// Configures a [`Process`].
#[derive(Clone)]
#[must_use]
pub struct ProcessBuilder {
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    ready_line: Option<String>,
}

impl ProcessBuilder {
    /// Adds an argument.
    pub fn arg(self, arg: impl Into<OsString>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable, in addition to the inherited ones.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Makes every start and restart wait until the program has written `text`.
    pub fn ready_when_logged(mut self, text: &str) -> Self {
        self.ready_line = Some(text.to_owned());
        self
    }

    /// Starts the program, in a new temporary working directory.
    pub async fn start(self) -> Result<Process, Error> {
        let directory = TempDirectory::new()?;
        let process =
            Process { child: Mutex::new(self.spawn(directory.path())?), command: self, directory };
        process.wait_until_ready(0).await?;
        Ok(process)
    }

    fn spawn(&self, directory: &Path) -> io::Result<ChildGuard> {
        let log = File::options().create(true).append(true).open(get_log_path(directory))?;
        // A relative path would be resolved against the child's working directory.
        let mut command =
            Command::new(which::which(&self.program).map_err(|error| {
                io::Error::other(format!("{}: {error}", self.program.display()))
            })?);
        command
            .args(&self.args)
            .envs(self.env.iter().cloned())
            .current_dir(directory)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let _reaper = ProcessReaper::for_command(&mut command)?;
        Ok(ChildGuard { handle: command.spawn()?, _reaper })
    }
}

fn get_log_path(directory: &Path) -> PathBuf {
    directory.join("output.log")
}

/// One OS process. A restart replaces it.
struct ChildGuard {
    handle: Child,
    _reaper: ProcessReaper,
}

impl ChildGuard {
    fn kill(&mut self) {
        // Both fail only if the child has already exited.
        let _ = self.handle.kill();
        let _ = self.handle.wait();
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A running program with its output in a log. Dropping it kills the program.
pub struct Process {
    command: ProcessBuilder,
    child: Mutex<ChildGuard>,
    directory: TempDirectory,
}

impl Process {
    /// Returns a builder for `program`.
    pub fn builder(program: impl Into<PathBuf>) -> ProcessBuilder {
        ProcessBuilder {
            program: program.into(),
            args: Vec::new(),
            env: Vec::new(),
            ready_line: None,
        }
    }

    /// Its process id, which a restart changes.
    pub fn pid(&self) -> u32 {
        self.child.lock().handle.id()
    }

    /// The file that receives its standard output and error, across restarts.
    pub fn log_path(&self) -> PathBuf {
        get_log_path(self.directory.path())
    }

    /// Its whole standard output and error.
    pub fn log(&self) -> String {
        self.read_log_from(0)
    }

    /// `None` while it is running or paused.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().handle.try_wait().ok().flatten()
    }

    /// Simulates a crash: sends SIGKILL and waits for the exit.
    pub fn kill(&self) {
        self.child.lock().kill();
    }

    /// Sends SIGTERM. See [`wait`](Self::wait).
    pub fn terminate(&self) {
        self.signal(Signal::Terminate);
    }

    /// Sends SIGINT, as Ctrl-C does. See [`wait`](Self::wait).
    pub fn interrupt(&self) {
        self.signal(Signal::Interrupt);
    }

    /// Simulates a hang: sends SIGSTOP, which leaves its sockets open.
    pub fn pause(&self) {
        self.signal(Signal::Pause);
    }

    /// Sends SIGCONT, which ends a [`pause`](Self::pause).
    pub fn resume(&self) {
        self.signal(Signal::Resume);
    }

    /// Waits for the exit.
    ///
    /// # Panics
    /// After 90 seconds.
    pub async fn wait(&self) -> ExitStatus {
        unwrap_or_panic(self.wait_for_exit().await)
    }

    /// [`try_restart`](Self::try_restart), for tests.
    ///
    /// # Panics
    /// If the restart fails.
    pub async fn restart(&self) {
        unwrap_or_panic(self.try_restart().await);
    }

    /// Kills it if it is running, runs the same command again and waits until it is ready.
    pub async fn try_restart(&self) -> Result<(), Error> {
        let log_offset = {
            let mut child = self.child.lock();
            child.kill();
            let log_offset = fs::metadata(self.log_path())?.len();
            *child = self.command.spawn(self.directory.path())?;
            log_offset
        };
        self.wait_until_ready(log_offset as usize).await
    }

    /// Waits for the exit, and fails unless the exit status is 0.
    pub(crate) async fn wait_for_success(&self) -> Result<(), Error> {
        match self.wait_for_exit().await? {
            status if status.success() => Ok(()),
            status => Err(self.build_not_ready_error(format!("failed ({status})"))),
        }
    }

    async fn wait_for_exit(&self) -> Result<ExitStatus, Error> {
        let description = format!("{} exits", self.command.program.display());
        poll(&description, || async { self.exit_status() }).await
    }

    /// Polls the log instead of the port, on which another program might be listening.
    async fn wait_until_ready(&self, log_offset: usize) -> Result<(), Error> {
        let Some(line) = &self.command.ready_line else {
            return Ok(());
        };
        let result = poll(line, || async {
            match self.exit_status() {
                Some(status) => Some(Err(self.build_not_ready_error(format!("exited ({status})")))),
                None => self.read_log_from(log_offset).contains(line).then_some(Ok(())),
            }
        });
        result
            .await
            .map_err(|_| self.build_not_ready_error(format!("timed out before logging {line:?}")))?
    }

    fn build_not_ready_error(&self, reason: String) -> Error {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        Error::NotReady {
            program: self.command.program.display().to_string(),
            reason,
            log: lines[lines.len().saturating_sub(ERROR_LOG_LINE_COUNT)..].join("\n"),
        }
    }

    fn read_log_from(&self, start: usize) -> String {
        let log = fs::read(self.log_path()).unwrap_or_default();
        String::from_utf8_lossy(log.get(start..).unwrap_or_default()).into_owned()
    }

    fn signal(&self, signal: Signal) {
        let child = &mut self.child.lock().handle;
        // The pid of a reaped child may have been reused.
        if matches!(child.try_wait(), Ok(None)) {
            unwrap_or_panic(send_signal(child, signal));
        }
    }
}
