//! Runs a `flashmart` command to completion and captures its output.

use std::{ffi::OsStr, path::Path, process::Stdio, time::Duration};

use tokio::process::{Child, Command};

pub(super) const PROGRAM_PATH: &str = env!("CARGO_BIN_EXE_flashmart");
/// Reached only by a command that should exit and does not, such as `serve` with a bad setting.
const EXIT_TIMEOUT: Duration = Duration::from_secs(90);

/// A `flashmart` invocation that inherits no environment variable and no `.env` file.
pub struct FlashmartCommand(Command);

#[derive(Debug)]
pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl FlashmartCommand {
    /// `arguments` is split at spaces.
    pub fn new(arguments: &str) -> Self {
        let mut command = Command::new(PROGRAM_PATH);
        command.args(arguments.split(' ')).env_clear().kill_on_drop(true);
        command.current_dir(env!("CARGO_TARGET_TMPDIR"));
        Self(command)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.0.current_dir(directory);
        self
    }

    /// Starts the process with its stderr piped. Dropping the child kills it.
    pub fn spawn(mut self) -> Child {
        self.0.stderr(Stdio::piped()).spawn().unwrap()
    }

    pub async fn run(mut self) -> CommandOutput {
        let output = tokio::time::timeout(EXIT_TIMEOUT, self.0.output()).await;
        let output = output.expect("the command did not exit within EXIT_TIMEOUT").unwrap();
        CommandOutput {
            exit_code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Asserts exit code 0, and only INFO log records on stderr. Returns stdout.
    pub async fn expect_success(self) -> String {
        let output = self.run().await;
        let has_only_info = output.stderr.lines().all(|line| line.contains(r#""level":"INFO""#));
        assert!(output.exit_code == 0 && has_only_info, "{output:?}");
        output.stdout
    }

    /// Asserts exit code 1, an empty stdout and exactly one line on stderr. Returns that line.
    pub async fn expect_error_line(self) -> String {
        let CommandOutput { exit_code, stdout, stderr } = self.run().await;
        assert_eq!((exit_code, &*stdout, stderr.lines().count()), (1, "", 1), "stderr: {stderr}");
        stderr
    }
}
