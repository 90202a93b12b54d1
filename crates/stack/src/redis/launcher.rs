//! Writes one server's `redis.conf` and starts the server.
//!
//! Passwords are written only to that file, in a private directory, never to a command line.

use std::fs;
use std::path::Path;

use super::Redis;
use crate::port::retry_on_port_conflict;
use crate::tls::Certificates;
use crate::{Error, Port, Process, TempDirectory, find_program};

#[derive(Clone, Copy)]
pub(super) enum ServerMode {
    Data,
    ClusterNode,
    Sentinel,
}

#[derive(Clone, Default)]
pub(super) struct Launcher {
    /// Lines of `redis.conf` that override the defaults.
    pub(super) directives: Vec<String>,
    pub(super) password: Option<String>,
    pub(super) use_tls: bool,
    pub(super) preferred_port: Option<u16>,
}

impl Launcher {
    /// `value` is quoted; `name` is written as it is, and may have several words.
    pub(super) fn add_directive(&mut self, name: &str, value: &str) {
        self.directives.push(format!("{name} {}", quote(value)));
    }

    pub(super) async fn launch(&self, mode: ServerMode) -> Result<Redis, Error> {
        retry_on_port_conflict(|| self.launch_once(mode)).await
    }

    async fn launch_once(&self, mode: ServerMode) -> Result<Redis, Error> {
        let directory = TempDirectory::new()?;
        let (port, secondary_port) =
            (Port::claim_or_reserve(self.preferred_port)?, Port::reserve()?);
        let tls = self.use_tls.then(|| Certificates::write_to(directory.path())).transpose()?;

        let mut lines = vec![
            "bind 127.0.0.1".to_owned(),
            format!("port {}", port.number()),
            format!("dir {}", quote_path(directory.path())),
            r#"save """#.to_owned(),
        ];
        if let Some(password) = &self.password {
            lines.push(format!("requirepass {0}\nmasterauth {0}", quote(password)));
        }
        lines.extend(tls.iter().flat_map(|tls| build_tls_directives(tls, &secondary_port)));
        if let ServerMode::ClusterNode = mode {
            lines.push(format!("cluster-enabled yes\ncluster-port {}", secondary_port.number()));
        }
        lines.extend_from_slice(&self.directives);

        // Sentinel persists roles in this file, so they survive a restart.
        let config_path = directory.path().join("redis.conf");
        fs::write(&config_path, lines.join("\n") + "\n")?;
        let server = Process::builder(find_program("redis-server")?).arg(config_path);
        let server = match mode {
            ServerMode::Sentinel => server.arg("--sentinel").ready_when_logged("Sentinel ID is"),
            _ => server.ready_when_logged("Ready to accept connections"),
        };
        let process = server.start().await?;
        Ok(Redis { process, port, secondary_port, password: self.password.clone(), tls, directory })
    }
}

fn build_tls_directives(tls: &Certificates, port: &Port) -> [String; 4] {
    [
        format!("tls-port {}", port.number()),
        format!("tls-cert-file {}", quote_path(&tls.certificate)),
        format!("tls-key-file {}", quote_path(&tls.key)),
        "tls-auth-clients no".to_owned(),
    ]
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

fn quote_path(path: &Path) -> String {
    quote(&path.to_string_lossy())
}
