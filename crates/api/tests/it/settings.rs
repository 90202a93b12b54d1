//! Settings from the environment and `.env`. Each is applied, or rejected by name.

use std::{collections::BTreeMap, fs};

use flashmart_stack::{MySql, Port};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{FlashmartCommand, TOKEN_SECRET, TestEnvironment};

const ENV_EXAMPLE: &str = include_str!("../../../../.env.example");

/// Returns a temporary directory whose `.env` file has `content`.
fn write_dotenv(content: impl AsRef<[u8]>) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(".env"), content).unwrap();
    directory
}

#[tokio::test]
async fn invalid_setting_is_named_in_one_line_without_its_password() {
    let env = TestEnvironment::new().await;
    let (mysql, closed_port) = (MySql::shared().await, Port::reserve().unwrap());
    let build_url = |port| format!("mysql://root:hunter2@127.0.0.1:{port}/shop");
    let unreachable_url = build_url(closed_port.number());
    let address_in_use = format!("127.0.0.1:{}", env.redis.port());

    for (name, value, expected_reason) in [
        ("DATABASE_URL", "", "required"),
        ("DATABASE_URL", &unreachable_url, "refused"),
        ("DATABASE_URL", &build_url(mysql.port()), "Access denied"),
        ("DATABASE_URL", &mysql.url("no_such"), "Unknown database"),
        ("DATABASE_URL", &unreachable_url.replace("mysql", "postgres"), "mysql://"),
        ("DATABASE_URL", &unreachable_url.replace('@', "#@"), "%23"),
        ("REDIS_URL", &unreachable_url, "redis://"),
        ("FLASHMART_LOCK_REDIS_URL", "hunter2", "redis://"),
        ("FLASHMART_REDIS_CA", "no-such.pem", "no-such.pem"),
        ("FLASHMART_TOKEN_SECRET", " ", "required"),
        ("FLASHMART_TOKEN_SECRET", "hunter2", "at least 32"),
        ("FLASHMART_BIND", "8080", "127.0.0.1:8080"),
        ("FLASHMART_BIND", &address_in_use, "cannot listen"),
        ("FLASHMART_ORDER_TIMEOUT_SECS", "0", "non-zero"),
        ("FLASHMART_FRESHNESS", "fast", "binlog, delete, double-delete"),
        ("FLASHMART_TRUSTED_PROXIES", "nginx", "10.0.0.0/8"),
    ] {
        let error = env.build_command("serve").env(name, value).expect_error_line().await;
        assert!(error.contains(name) && error.matches(expected_reason).count() == 1, "{error}");
        assert!(!error.contains("hunter2") && !error.contains(mysql.password()), "{error}");
    }
}

#[tokio::test]
async fn unknown_database_url_option_is_rejected_by_name() {
    let env = TestEnvironment::with_empty_database(MySql::shared().await).await;
    let (base_url, _) = env.database_url.split_once('?').unwrap();

    for (option, value) in [
        ("ssl_mode", "verify_identity"),
        ("sslMode", "VERIFY_IDENTITY"),
        ("tls", "true"),
        ("useSSL", "true"),
        ("ssl-mode", "verify-everything"),
        ("serverTimezone", "Asia/Shanghai"),
        ("password", "hunter2"),
    ] {
        let url = format!("{base_url}?{option}={value}");
        let error = env.build_command("migrate").env("DATABASE_URL", url).expect_error_line().await;
        assert!(error.contains("DATABASE_URL") && error.contains(option), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
    assert_eq!(env.query_strings("SHOW TABLES").await, [""; 0]);
}

#[tokio::test]
async fn misspelled_variable_is_rejected_with_the_closest_name() {
    let env = TestEnvironment::new().await;
    let directory = write_dotenv("FLASHMART_ADMIN_PASWORD=hunter2hunter2\n");

    let from_dotenv = env.build_command("create-admin").current_dir(&directory);
    let error = from_dotenv.expect_error_line().await;
    assert!(error.contains("FLASHMART_ADMIN_PASWORD"), "{error}");
    assert!(error.contains("FLASHMART_ADMIN_PASSWORD") && !error.contains("hunter2"), "{error}");

    let from_environment = env.build_command("serve").env("FLASHMART_ORDER_TIMEOUT_SEC", "60");
    let error = from_environment.expect_error_line().await;
    assert!(error.contains("FLASHMART_ORDER_TIMEOUT_SECS"), "{error}");
}

#[tokio::test]
async fn malformed_dotenv_is_reported_by_line_without_its_content() {
    let env = TestEnvironment::new().await;
    let utf16_bytes = "A=hunter2".encode_utf16().flat_map(u16::to_le_bytes);

    for (content, expected_reason) in [
        (b"# A comment\nA=1\nB=hunter2 hunter2\n".to_vec(), ".env: line 3"),
        (b"# A comment\rA=1\r\nB=hunter2 hunter2\r".to_vec(), ".env: line 3"),
        ([0xff, 0xfe].into_iter().chain(utf16_bytes).collect(), "UTF-8"),
    ] {
        let directory = write_dotenv(content);
        let error = env.build_command("migrate").current_dir(&directory).expect_error_line().await;
        assert!(error.contains(expected_reason) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn dollar_sign_in_dotenv_is_rejected_unless_single_quoted() {
    let env = TestEnvironment::new().await;
    let create_admin = async |value: &str| {
        let directory = write_dotenv(format!("# Costs $0\nFLASHMART_ADMIN_PASSWORD={value}\n"));
        env.build_command("create-admin").current_dir(&directory).run().await
    };

    for value in ["password$Xk29fjQ7", "\"password$Xk29fjQ7\"", "password${Xk29fjQ7}"] {
        let output = create_admin(value).await;
        assert_eq!(
            (output.exit_code, output.stderr.lines().count()),
            (1, 1),
            "{value}: {output:?}"
        );
        for expected in [".env: line 2", "$", "single quotes"] {
            assert!(output.stderr.contains(expected), "{output:?}");
        }
        assert!(!output.stderr.contains("Xk29fjQ7"), "{output:?}");
    }

    assert_eq!(create_admin("'password$Xk29fjQ7'").await.exit_code, 0);
    let a = env.start_instance().await;
    a.log_in("admin", "password").await.assert_status(401);
    a.log_in("admin", "password$Xk29fjQ7").await.assert_status(201);
}

#[tokio::test]
async fn env_example_lists_every_setting_with_its_default() {
    let help = FlashmartCommand::new("serve --help").expect_success().await;
    let help = help.split_whitespace().collect::<Vec<_>>().join(" ");
    let parse_name_and_default = |text: &'_ str| {
        let (name, remainder) = text.split_once(']').unwrap();
        let default = remainder.strip_prefix(" [default: ").and_then(|text| text.split(']').next());
        (name.trim_end_matches('=').to_owned(), default.unwrap_or_default().to_owned())
    };
    let help_defaults: BTreeMap<_, _> =
        help.split("[env: ").skip(1).map(parse_name_and_default).collect();

    let lines = ENV_EXAMPLE.lines().filter(|line| !line.starts_with('#'));
    let assignments = lines.filter_map(|line| line.split_once('='));
    let mut example_defaults: BTreeMap<_, _> =
        assignments.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    for name_without_default in ["DATABASE_URL", "REDIS_URL"] {
        example_defaults.get_mut(name_without_default).unwrap().clear();
    }
    for name_without_flag in ["RUST_LOG", "FLASHMART_ADMIN_PASSWORD"] {
        example_defaults.remove(name_without_flag).unwrap();
    }
    assert_eq!(example_defaults, help_defaults);
}

#[tokio::test]
async fn completed_env_example_works_with_a_byte_order_mark_and_crlf() {
    let env = TestEnvironment::new().await;
    let port = Port::reserve().unwrap();
    let edited_example = ENV_EXAMPLE
        .replace("FLASHMART_TOKEN_SECRET=", &format!("FLASHMART_TOKEN_SECRET=\"{TOKEN_SECRET}\""));
    let appended_lines = format!(
        "DATABASE_URL={}\nREDIS_URL = {}\nFLASHMART_BIND=127.0.0.1:{} ",
        env.database_url,
        env.redis.url(),
        port.number()
    );
    let content = format!("\u{feff}{edited_example}{appended_lines}").replace('\n', "\r\n");
    let directory = write_dotenv(content);

    let mut server = FlashmartCommand::new("serve").current_dir(&directory).spawn();
    let mut log_lines = BufReader::new(server.stderr.take().unwrap()).lines();
    let listening_line = loop {
        let line = log_lines.next_line().await.unwrap().unwrap();
        assert!(line.starts_with('{'), "{line}");
        if line.contains("\"listening\"") {
            break line;
        }
    };
    assert!(listening_line.contains(&format!("http://127.0.0.1:{}", port.number())));
}
