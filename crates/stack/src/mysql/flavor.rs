//! The differences between starting MySQL and MariaDB.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::{Error, Process, ProcessBuilder, find_program};

const FLAVOR_VARIABLE: &str = "FLASHMART_STACK_MYSQL";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flavor {
    MySql,
    MariaDb,
}

impl Flavor {
    /// Returns the flavor to use and the path of its server executable.
    pub(super) fn find() -> Result<(Self, PathBuf), Error> {
        let mariadb = || Ok((Self::MariaDb, find_program("mariadbd")?));
        let mysql = || {
            let program = find_program("mysqld")?;
            // MariaDB installs `mysqld` as a link to itself.
            match fs::canonicalize(&program)?.ends_with("mariadbd") {
                true => Err(Error::NotInstalled("MySQL's mysqld".to_owned())),
                false => Ok((Self::MySql, program)),
            }
        };
        match env::var(FLAVOR_VARIABLE).unwrap_or_default().trim().to_lowercase().as_str() {
            "" => mysql().or_else(|not_installed| mariadb().map_err(|_: Error| not_installed)),
            "mysql" => mysql(),
            "mariadb" => mariadb(),
            other => Err(io::Error::other(format!(
                "{FLAVOR_VARIABLE} is {other:?}; expected mysql or mariadb"
            ))
            .into()),
        }
    }

    /// Fails if the other flavor created `data_directory`, which this one could damage.
    pub(super) fn check_data_directory(self, data_directory: &Path) -> io::Result<()> {
        let (creator, name) = match data_directory.join("mysql.ibd").exists() {
            true => (Self::MySql, "mysql"),
            false => (Self::MariaDb, "mariadb"),
        };
        if creator == self {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "{} was created by {name}: install that server, and set {FLAVOR_VARIABLE}={name}",
            data_directory.display()
        )))
    }

    /// The command that initializes an empty data directory.
    pub(super) fn build_installer(self, server: &Path) -> Result<ProcessBuilder, Error> {
        Ok(match self {
            Self::MySql => {
                Process::builder(server).args(["--no-defaults", "--initialize-insecure"])
            }
            Self::MariaDb => Process::builder(find_program("mariadb-install-db")?).args([
                "--no-defaults",
                "--skip-test-db",
                "--skip-name-resolve",
            ]),
        })
    }

    /// A small redo log and no unused key generation shorten the initialization.
    pub(super) fn storage_options(self, redo_log_mib: u32) -> Vec<String> {
        match self {
            Self::MySql => vec![
                format!("--innodb-redo-log-capacity={redo_log_mib}M"),
                "--auto-generate-certs=OFF".to_owned(),
                "--sha256-password-auto-generate-rsa-keys=OFF".to_owned(),
            ],
            Self::MariaDb => vec![format!("--innodb-log-file-size={redo_log_mib}M")],
        }
    }

    /// MariaDB gets the binlog settings that are MySQL's defaults.
    pub(super) fn server_options(self) -> &'static [&'static str] {
        match self {
            Self::MySql => &["--mysqlx=OFF", "--secure-file-priv=NULL"],
            Self::MariaDb => &["--log-bin=binlog", "--binlog-format=ROW", "--sync-binlog=1"],
        }
    }
}
