//! The directory in which the demo keeps its database, secrets and ports between runs.
//!
//! ```text
//! .demo/
//!   demo.lock     locked while a demo runs; the operating system unlocks it after a crash
//!   state.json    the secrets and ports
//!   mysql/        MySQL's data directory
//! ```

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

use crate::harness::DemoState;

const LOCK_FILE: &str = "demo.lock";
const STATE_FILE: &str = "state.json";
const MYSQL_DIRECTORY: &str = "mysql";

/// A private directory that no other demo is using.
pub struct DataDirectory {
    path: PathBuf,
    _lock: File,
}

impl DataDirectory {
    /// Creates and locks `path`. It refuses a directory with other files, which a reset could delete.
    pub fn open(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)?;
        let lock_path = path.join(LOCK_FILE);
        if !lock_path.exists() && fs::read_dir(path)?.next().is_some() {
            bail!("it is not empty, and no demo created it: choose another directory");
        }
        #[cfg(unix)]
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        let lock = File::create(lock_path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: std::path::absolute(path)?, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                bail!("another demo is using it: stop that one, or choose another directory")
            }
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    pub fn mysql_path(&self) -> PathBuf {
        self.path.join(MYSQL_DIRECTORY)
    }

    /// Returns `None` if no demo has started here.
    pub fn load_state(&self) -> Result<Option<DemoState>> {
        let path = self.path.join(STATE_FILE);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            json => serde_json::from_slice(&json?).with_context(|| path.display().to_string()),
        }
    }

    /// Replaces the state atomically and durably.
    pub fn save_state(&self, state: &DemoState) -> Result<()> {
        let file = NamedTempFile::new_in(&self.path)?;
        serde_json::to_writer_pretty(&file, state)?;
        file.as_file().sync_all()?;
        file.persist(self.path.join(STATE_FILE))?;
        Ok(())
    }

    pub fn delete_database(&self) -> Result<()> {
        match fs::remove_dir_all(self.mysql_path()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}
