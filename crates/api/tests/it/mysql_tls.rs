//! TLS to MySQL. The connection pools and the binlog reader use different drivers, and must accept
//! and reject the same certificates.

use std::path::{Path, PathBuf};

use flashmart_stack::{MySql, Redis};
use reqwest::Url;

use crate::harness::TestEnvironment;

const X509_V1_PEM_PATH: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/fixtures/x509_v1.pem");

fn build_tls_url(env: &TestEnvironment, ssl_mode: &str, ca_path: Option<&Path>) -> String {
    let mut url = Url::parse(&env.database_url).unwrap();
    let ca_option = ca_path.map(|path| ("ssl-ca", path.to_str().unwrap()));
    url.query_pairs_mut().clear().append_pair("ssl-mode", ssl_mode).extend_pairs(ca_option);
    url.into()
}

/// Starts a server with the certificate that MySQL generates, which has no subject alternative
/// name. MariaDB 10 generates none, and gets the stack's. Returns the path of the CA certificate.
async fn start_with_generated_certificate() -> (MySql, TestEnvironment, PathBuf) {
    let builder = match MySql::shared().await.is_mariadb() {
        true => MySql::builder().tls(),
        false => MySql::builder().arg("--auto-generate-certs=ON"),
    };
    let mysql = builder.start().await.unwrap();
    let env = TestEnvironment::with_empty_database(&mysql).await;
    let data_directory = PathBuf::from(env.query_strings("SELECT @@datadir").await.remove(0));
    let ca_path = mysql.ca_path().map_or(data_directory.join("ca.pem"), Path::to_owned);
    (mysql, env, ca_path)
}

#[tokio::test]
async fn verify_ca_accepts_the_generated_certificate_of_mysql_only_with_its_own_ca() {
    let (_mysql, env, ca_path) = start_with_generated_certificate().await;
    let unrelated_server = Redis::builder().tls().start().await.unwrap();

    for wrong_ca_path in [unrelated_server.ca_path(), None] {
        let url = build_tls_url(&env, "verify_ca", wrong_ca_path);
        for command in ["migrate", "serve"] {
            let error =
                env.build_command(command).env("DATABASE_URL", &url).expect_error_line().await;
            assert!(error.contains("DATABASE_URL") && error.contains("certificate"), "{error}");
        }
    }

    let url = build_tls_url(&env, "verify_ca", Some(&ca_path));
    env.build_command("migrate").env("DATABASE_URL", &url).expect_success().await;
    let a = env.build_instance().env("DATABASE_URL", url).start().await;
    a.wait_for_health("feed", "current").await;
    a.sign_up("alice", "correct horse").await.assert_status(201);
}

#[tokio::test]
async fn x509_v1_certificate_is_reported_with_a_remedy_before_any_change() {
    let builder = MySql::builder().arg(format!("--ssl-cert={X509_V1_PEM_PATH}"));
    let mysql = builder.arg(format!("--ssl-key={X509_V1_PEM_PATH}")).start().await.unwrap();
    let env = TestEnvironment::with_empty_database(&mysql).await;

    for (command, ssl_mode) in [("migrate", "preferred"), ("serve", "required")] {
        let url = build_tls_url(&env, ssl_mode, None);
        let error = env.build_command(command).env("DATABASE_URL", url).expect_error_line().await;
        assert!(error.contains("X.509") && error.contains("subjectAltName"), "{error}");
    }
    assert_eq!(env.query_strings("SHOW TABLES").await, [""; 0]);

    env.build_command("migrate").expect_success().await;
}
