//! Parses `DATABASE_URL`. sqlx ignores options that it does not know, which would turn a misspelt
//! `ssl-mode` into an unverified connection, so every option is checked here first.

use std::collections::HashMap;

use sqlx::{
    ConnectOptions,
    mysql::{MySqlConnectOptions, MySqlSslMode},
};
use url::Url;

use crate::{Error, Result};

const SUPPORTED_OPTIONS: [&str; 7] = [
    "ssl-mode",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "tls-sni-servername",
    "socket",
    "statement-cache-capacity",
];

/// A validated URL. It does not implement `Debug`, because it contains the password.
#[derive(Clone)]
pub(crate) struct DatabaseUrl {
    pub url: Url,
    pub connect_options: MySqlConnectOptions,
    options: HashMap<&'static str, String>,
}

impl DatabaseUrl {
    pub fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(text.trim()).ok().filter(|url| {
            url.scheme() == "mysql" && url.path().len() > 1 && url.fragment().is_none()
        });
        let url = url.ok_or_else(|| {
            Error::Misconfigured(
                "the URL must look like mysql://user:password@host:3306/database, with / ? and # \
                 in a password written as %2F, %3F and %23"
                    .into(),
            )
        })?;
        let options = parse_options(&url).map_err(Error::Misconfigured)?;
        let connect_options = MySqlConnectOptions::from_url(&url)?
            .disable_statement_logging()
            // sql/session.sql sets all of these.
            .pipes_as_concat(false)
            .no_engine_substitution(false)
            .timezone(None)
            .set_names(false);
        let parsed = Self { url, connect_options, options };
        parsed.check_tls_options().map_err(|message| Error::Misconfigured(message.into()))?;
        Ok(parsed)
    }

    /// The value of one of [`SUPPORTED_OPTIONS`].
    pub fn get_option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub fn database_name(&self) -> &str {
        self.connect_options.get_database().unwrap_or_default()
    }

    fn check_tls_options(&self) -> std::result::Result<(), &'static str> {
        let has_option = |name| self.options.contains_key(name);
        let mode = self.connect_options.get_ssl_mode();
        if has_option("ssl-ca")
            && !matches!(mode, MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity)
        {
            Err("the option ssl-ca needs ssl-mode=verify_ca or ssl-mode=verify_identity")
        } else if has_option("ssl-cert") != has_option("ssl-key") {
            Err("the options ssl-cert and ssl-key must be given together")
        } else if has_option("ssl-cert") && matches!(mode, MySqlSslMode::Disabled) {
            Err("the option ssl-cert cannot be used with ssl-mode=disabled")
        } else {
            Ok(())
        }
    }
}

fn parse_options(url: &Url) -> std::result::Result<HashMap<&'static str, String>, String> {
    let mut options = HashMap::new();
    for (name, value) in url.query_pairs() {
        if name == "charset" && value.eq_ignore_ascii_case("utf8mb4") {
            continue;
        }
        let is_match = |option: &&str| {
            name == *option || (option.starts_with("ssl-") && name == option.replace('-', ""))
        };
        let option = SUPPORTED_OPTIONS.into_iter().find(is_match).ok_or_else(|| {
            format!("the option {name} is not supported; use {}", SUPPORTED_OPTIONS.join(", "))
        })?;
        if option == "ssl-mode" && value.parse::<MySqlSslMode>().is_err() {
            return Err(format!(
                "ssl-mode={value} is not supported; use disabled, preferred, required, verify_ca \
                 or verify_identity"
            ));
        }
        if options.insert(option, value.into_owned()).is_some() {
            return Err(format!("the option {option} is given more than once"));
        }
    }
    Ok(options)
}
