//! Private temporary directories.

use std::io;
use std::path::Path;

use tempfile::TempDir;

use crate::os::ProcessReaper;

/// A directory with mode 0700. It is removed on drop, or when this process is killed.
#[derive(Debug)]
pub struct TempDirectory {
    directory: TempDir,
    _reaper: ProcessReaper,
}

impl TempDirectory {
    /// Creates an empty directory.
    pub fn new() -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let directory = builder.prefix("flashmart-").tempdir()?;
        let _reaper = ProcessReaper::for_directory(directory.path())?;
        Ok(Self { directory, _reaper })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}
