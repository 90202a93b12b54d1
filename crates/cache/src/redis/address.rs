//! Redis URL parsing: the deployment type, the seed nodes and the credentials.
//!
//! Every part of a URL either takes effect or is rejected by name.

use redis::io::tcp::TcpSettings;
use redis::{
    Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo, RedisResult,
    TlsCertificates,
};

const DEFAULT_REDIS_PORT: u16 = 6379;
const DEFAULT_SENTINEL_PORT: u16 = 26379;

/// An invalid Redis URL or CA certificate. The message never contains a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid Redis URL: {0}")]
pub struct InvalidUrl(String);

impl InvalidUrl {
    fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

/// A host and a port.
pub(super) type Node = (String, u16);

pub(super) enum Deployment {
    Standalone,
    Sentinel {
        master_name: String,
        /// From the options `sentinel_username` and `sentinel_password`.
        credentials: Option<Box<RedisConnectionInfo>>,
    },
    Cluster,
}

pub(super) struct Address {
    pub deployment: Deployment,
    /// The server, the sentinels, or some nodes of the Cluster. Never empty.
    pub seeds: Vec<Node>,
    pub certificates: Option<TlsCertificates>,
    use_tls: bool,
    /// The username, password and database. Its host is a placeholder.
    template: ConnectionInfo,
}

impl Address {
    /// `ca_pem` is unused for a URL without TLS, so that one setting can serve several servers.
    pub fn parse(url: &str, ca_pem: Option<Vec<u8>>) -> Result<Self, InvalidUrl> {
        let invalid_scheme = || {
            InvalidUrl::new(
                "it must begin with redis://, redis+sentinel:// or redis+cluster:// (rediss for TLS)",
            )
        };
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(invalid_scheme)?;
        let (userinfo, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        validate_userinfo(userinfo)?;
        let (rest, query) = split_query(rest)?;
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let path = path.trim_end_matches('/');

        let scheme = scheme.to_ascii_lowercase();
        let (transport, deployment_name) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let use_tls = match transport {
            "redis" => false,
            "rediss" => true,
            _ => return Err(invalid_scheme()),
        };
        let credentials = parse_options(query, deployment_name == "sentinel")?;
        let (deployment, default_port, database) = match deployment_name {
            "" if hosts.contains(',') => {
                return Err(InvalidUrl::new(
                    "several hosts require redis+sentinel:// or redis+cluster://",
                ));
            }
            "" => (Deployment::Standalone, DEFAULT_REDIS_PORT, path),
            "cluster" if matches!(path, "" | "0") => (Deployment::Cluster, DEFAULT_REDIS_PORT, ""),
            "cluster" => return Err(InvalidUrl::new("a Cluster has only database 0")),
            "sentinel" if path.is_empty() => {
                return Err(InvalidUrl::new(
                    "the master name must follow the sentinels, as in /mymaster",
                ));
            }
            "sentinel" => {
                let (master_name, database) = path.split_once('/').unwrap_or((path, ""));
                let master_name = master_name.to_owned();
                (Deployment::Sentinel { master_name, credentials }, DEFAULT_SENTINEL_PORT, database)
            }
            _ => return Err(invalid_scheme()),
        };
        if !database.is_empty() && database.parse::<u16>().is_err() {
            return Err(InvalidUrl::new("the database must be an integer from 0 to 65535"));
        }
        let seeds = hosts.split(',').map(|host| parse_node(host, default_port));
        let address = Self {
            deployment,
            seeds: seeds.collect::<Result<_, _>>()?,
            certificates: (ca_pem.filter(|_| use_tls))
                .map(|pem| TlsCertificates { client_tls: None, root_cert: Some(pem) }),
            use_tls,
            template: format!("redis://{userinfo}@host/{database}")
                .into_connection_info()
                .map_err(|_| InvalidUrl::new("the username and password must be valid UTF-8"))?,
        };
        address
            .create_client(address.build_connection_info(&address.seeds[0]))
            .map_err(|_| InvalidUrl::new("its certificate authority is not valid PEM"))?;
        Ok(address)
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.deployment, Deployment::Cluster)
    }

    /// Combines `node` with the URL's transport, credentials and database.
    pub fn build_connection_info(&self, (host, port): &Node) -> ConnectionInfo {
        let (host, port) = (host.clone(), *port);
        let address = if self.use_tls {
            ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
        } else {
            ConnectionAddr::Tcp(host, port)
        };
        self.template.clone().set_addr(address).set_tcp_settings(build_tcp_settings())
    }

    pub fn create_client(&self, info: ConnectionInfo) -> RedisResult<Client> {
        match self.certificates.clone() {
            Some(certificates) => Client::build_with_tls(info, certificates),
            None => Client::open(info),
        }
    }
}

/// Without TCP_NODELAY, Nagle's algorithm and delayed ACKs can hold a small command for 40 ms.
pub(super) fn build_tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn validate_userinfo(userinfo: &str) -> Result<(), InvalidUrl> {
    if userinfo.contains(['/', '?', '#']) {
        return Err(InvalidUrl::new(
            "percent-encode / ? # and @ in a password as %2F, %3F, %23 and %40",
        ));
    }
    // Without a password the client sends no AUTH, and would run as the default user.
    let (username, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
    if password.is_empty() && !matches!(username, "" | "default") {
        return Err(InvalidUrl::new(
            "a username requires a password, as in user:password@ (any password for a nopass user)",
        ));
    }
    Ok(())
}

/// Splits `text` at `?`, and rejects a fragment.
fn split_query(text: &str) -> Result<(&str, &str), InvalidUrl> {
    match text.split_once('#') {
        // This fragment may be the end of an option's password, so it is not quoted.
        Some((before, _)) if before.contains('?') => Err(InvalidUrl::new(
            "a fragment is not supported; percent-encode # in an option as %23",
        )),
        Some((_, fragment)) => {
            Err(InvalidUrl(format!("the fragment #{fragment} is not supported")))
        }
        None => Ok(text.split_once('?').unwrap_or((text, ""))),
    }
}

/// Returns the sentinels' credentials, which are the only options.
fn parse_options(
    query: &str,
    is_sentinel: bool,
) -> Result<Option<Box<RedisConnectionInfo>>, InvalidUrl> {
    let (mut username, mut password) = (None, None);
    // Form decoding would turn a plus sign in a password into a space.
    let query = query.replace('+', "%2B");
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        let reject = |reason: &str| Err(InvalidUrl(format!("the option {name} {reason}")));
        let option = match &*name {
            "sentinel_username" => &mut username,
            "sentinel_password" => &mut password,
            _ => {
                return reject(
                    "is not supported; the options are sentinel_username and sentinel_password",
                );
            }
        };
        if !is_sentinel {
            return reject("requires redis+sentinel://");
        }
        if value.is_empty() {
            return reject("is empty");
        }
        if option.replace(value).is_some() {
            return reject("is repeated");
        }
    }
    let credentials = RedisConnectionInfo::default();
    match (username, password) {
        (None, None) => Ok(None),
        (Some(_), None) => {
            Err(InvalidUrl::new("the option sentinel_username requires sentinel_password"))
        }
        (None, Some(password)) => Ok(Some(credentials.set_password(password).into())),
        (Some(username), Some(password)) => {
            Ok(Some(credentials.set_username(username).set_password(password).into()))
        }
    }
}

fn parse_node(text: &str, default_port: u16) -> Result<Node, InvalidUrl> {
    let invalid_node =
        || InvalidUrl::new("each server must be host or host:port, with a port up to 65535");
    let url = url::Url::parse(&format!("redis://{}", text.trim())).map_err(|_| invalid_node())?;
    let host = url.host_str().ok_or_else(invalid_node)?;
    Ok((host.trim_matches(['[', ']']).to_owned(), url.port().unwrap_or(default_port)))
}
