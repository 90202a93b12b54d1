//! Initializes a data directory and starts a server on it.
//!
//! The password is written only to a file in a private directory, never to a command line.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use rand::distr::{Alphanumeric, SampleString};

use super::{Flavor, MySql};
use crate::os::is_root;
use crate::port::retry_on_port_conflict;
use crate::program::format_path_option;
use crate::tls::Certificates;
use crate::{Error, Port, Process, ProcessBuilder, TempDirectory};

const SERVER_OPTIONS: [&str; 7] = [
    "--bind-address=127.0.0.1",
    "--skip-name-resolve",
    // Relative to the data directory, because a socket's path may have only about 100 bytes.
    "--socket=mysql.sock",
    "--pid-file=mysql.pid",
    // Every test of a binary may hold a few pools on one server.
    "--max-connections=2000",
    "--performance-schema=OFF",
    "--innodb-buffer-pool-load-at-startup=OFF",
];

/// Configures a [`MySql`].
#[derive(Clone, Default)]
#[must_use]
pub struct MySqlBuilder {
    args: Vec<String>,
    env: Vec<(OsString, OsString)>,
    password: Option<String>,
    data_directory: Option<PathBuf>,
    preferred_port: Option<u16>,
    tls: bool,
    for_benchmarks: bool,
}

impl MySqlBuilder {
    /// Adds a server option such as `--binlog-format=STATEMENT`, which overrides the defaults.
    pub fn arg(mut self, option: impl Into<String>) -> Self {
        self.args.push(option.into());
        self
    }

    /// Sets an environment variable of the server process. The installer does not get it.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Sets the password of `root`.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.password = Some(password.into());
        self
    }

    /// Keeps the data in `path`, an absolute path, instead of a temporary directory. It is
    /// initialized if it does not exist.
    pub fn data_directory(mut self, path: PathBuf) -> Self {
        self.data_directory = Some(path);
        self
    }

    /// With `Some`, listens on that port if it is free.
    pub fn prefer_port(mut self, port: Option<u16>) -> Self {
        self.preferred_port = port;
        self
    }

    /// Accepts only TLS connections. See [`MySql::ca_path`].
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Gives it a buffer pool and a redo log that a few million orders do not fill.
    pub fn for_benchmarks(mut self) -> Self {
        self.for_benchmarks = true;
        self
    }

    /// Initializes the data directory if it is new, and starts the server on it.
    pub async fn start(self) -> Result<MySql, Error> {
        let (flavor, program) = Flavor::find()?;
        let directory = TempDirectory::new()?;
        let data_directory =
            self.data_directory.clone().unwrap_or_else(|| directory.path().join("data"));
        let storage = self.storage_options(flavor, &data_directory);
        if data_directory.exists() {
            flavor.check_data_directory(&data_directory)?;
            // Left by a killed server. If its process id has been reused, MySQL would not start.
            fs::remove_file(data_directory.join("mysql.sock.lock")).ok();
        } else {
            let installer = flavor.build_installer(&program)?.args(&storage);
            // Not `--tmpdir`, which MariaDB's installer splits at spaces.
            let installer = installer.env("TMPDIR", directory.path());
            installer.start().await?.wait_for_success().await?;
        }

        let random_password = || Alphanumeric.sample_string(&mut rand::rng(), 24);
        let password = self.password.unwrap_or_else(random_password);
        let init_file = directory.path().join("accounts.sql");
        fs::write(&init_file, build_root_account_sql(&password))?;
        let tls = self.tls.then(|| Certificates::write_to(directory.path())).transpose()?;

        let server = Process::builder(program)
            .arg("--no-defaults")
            .args(is_root().then_some("--user=root"))
            .args(storage)
            .arg(format_path_option("tmpdir", directory.path()))
            .args(SERVER_OPTIONS)
            .args(flavor.server_options())
            .arg(format_path_option("init-file", &init_file))
            .args(tls.iter().flat_map(tls_options))
            .args(self.args)
            .ready_when_logged("ready for connections");
        let server =
            self.env.into_iter().fold(server, |server, (name, value)| server.env(name, value));
        let (process, port) =
            retry_on_port_conflict(|| start_on_free_port(server.clone(), self.preferred_port))
                .await?;
        Ok(MySql {
            process,
            port,
            flavor,
            password,
            tls,
            database_count: 0.into(),
            _directory: directory,
        })
    }

    /// The options that the installer and the server must agree on.
    fn storage_options(&self, flavor: Flavor, data_directory: &Path) -> Vec<OsString> {
        let (buffer_pool_mib, redo_log_mib) =
            if self.for_benchmarks { (1024, 1024) } else { (64, 32) };
        let mut options = vec![
            format_path_option("datadir", data_directory),
            format!("--innodb-buffer-pool-size={buffer_pool_mib}M").into(),
        ];
        options.extend(flavor.storage_options(redo_log_mib).into_iter().map(Into::into));
        if !self.for_benchmarks {
            // Linux has a default `fs.aio-max-nr` that allows only about 12 servers.
            options.push("--innodb-use-native-aio=OFF".into());
        }
        options
    }
}

async fn start_on_free_port(
    server: ProcessBuilder,
    preferred_port: Option<u16>,
) -> Result<(Process, Port), Error> {
    let port = Port::claim_or_reserve(preferred_port)?;
    let process = server.arg(format!("--port={}", port.number())).start().await?;
    Ok((process, port))
}

/// The `--init-file`, run at every start. The installer's own `root` can connect only through the private socket.
fn build_root_account_sql(password: &str) -> String {
    let password = password.replace('\\', r"\\").replace('\'', "''");
    format!(
        "SET NAMES utf8mb4;\n\
         SET sql_log_bin = 0;\n\
         CREATE USER IF NOT EXISTS root@'127.0.0.1';\n\
         ALTER USER root@'127.0.0.1' IDENTIFIED BY '{password}';\n\
         GRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;\n"
    )
}

fn tls_options(tls: &Certificates) -> [OsString; 4] {
    [
        format_path_option("ssl-ca", &tls.authority),
        format_path_option("ssl-cert", &tls.certificate),
        format_path_option("ssl-key", &tls.key),
        "--require-secure-transport=ON".into(),
    ]
}
