//! The binlog reader's connection. sqlx cannot read a binlog, so this uses mysql_async, and gives
//! the options of `DATABASE_URL` the same meaning there.

use std::path::PathBuf;

use mysql_async::{
    ClientIdentity, Conn, DriverError, Error, Opts, OptsBuilder, SslOpts, prelude::Queryable,
};
use sqlx::mysql::MySqlSslMode;

use super::error::{BinlogError, with_timeout};
use crate::{database_url::DatabaseUrl, session::SESSION_SQL};

/// The protocol's maximum. An event is not limited by the server's `max_allowed_packet`.
const MAX_EVENT_BYTES: usize = 1 << 30;

/// To skip the host name check, mysql_async 0.37 accepts a certificate if rustls's error contains
/// "NotValidForName". rustls no longer prints that, but does print the expected name, and checks
/// the name only after the certificate chain. So with this name, only the chain is verified.
const UNCHECKED_HOST_NAME: &str = "NotValidForName.invalid";

pub(super) async fn connect(url: &DatabaseUrl) -> Result<Conn, BinlogError> {
    let mut login_url = url.url.clone();
    login_url.set_query(None);
    let login = Opts::from_url(login_url.as_str())
        .map_err(|_| BinlogError::Misconfigured("DATABASE_URL must name a host".into()))?;
    let options = OptsBuilder::from_opts(login)
        .user(Some(url.connect_options.get_username()))
        .socket(url.get_option("socket"))
        // Otherwise the driver would switch to a local socket, and bypass any proxy.
        .prefer_socket(false)
        .max_allowed_packet(Some(MAX_EVENT_BYTES));

    let is_tls_optional = matches!(url.connect_options.get_ssl_mode(), MySqlSslMode::Preferred);
    let mut connection =
        match with_timeout(Conn::new(options.clone().ssl_opts(build_tls_options(url)))).await {
            Err(BinlogError::Driver(Error::Driver(DriverError::NoClientSslFlagFromServer)))
                if is_tls_optional =>
            {
                with_timeout(Conn::new(options)).await?
            }
            result => result?,
        };
    with_timeout(connection.query_drop(SESSION_SQL)).await?;
    Ok(connection)
}

fn build_tls_options(url: &DatabaseUrl) -> Option<SslOpts> {
    let get_file = |option| url.get_option(option).map(|path| PathBuf::from(path).into());
    let server_name = url.get_option("tls-sni-servername");
    let (verifies_chain, verifies_name, server_name) = match url.connect_options.get_ssl_mode() {
        MySqlSslMode::Disabled => return None,
        MySqlSslMode::Preferred | MySqlSslMode::Required => (false, false, server_name),
        MySqlSslMode::VerifyCa => (true, false, server_name.or(Some(UNCHECKED_HOST_NAME))),
        MySqlSslMode::VerifyIdentity => (true, true, server_name),
    };
    let identity = get_file("ssl-cert").zip(get_file("ssl-key"));
    Some(
        SslOpts::default()
            .with_danger_accept_invalid_certs(!verifies_chain)
            .with_danger_skip_domain_validation(!verifies_name)
            .with_danger_tls_hostname_override(server_name.map(str::to_owned))
            .with_root_certs(get_file("ssl-ca").into_iter().collect())
            .with_client_identity(identity.map(|(cert, key)| ClientIdentity::new(cert, key))),
    )
}
