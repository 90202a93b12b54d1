//! Prints the demo's URLs, credentials and example commands.

use std::{env, path::Path};

use flashmart_stack::find_program;

use super::env_file;
use crate::harness::{DATABASE_NAME, DemoEnvironment, DemoState};

/// `redis_port` is that of the primary, or of one of them.
pub fn print(
    demo: &DemoEnvironment,
    console_url: &str,
    redis_port: u16,
    env_file: &Path,
    data_directory: &Path,
) {
    let DemoState { admin, buyer, mysql_password, redis_password, .. } = &demo.state;
    let [a, b] = demo.instance_urls();
    let mysql_port = demo.environment.mysql.port();
    let first_steps = match &demo.sale {
        Some(sale) => format!(
            "  # Read a product. X-Cache names the cache tier that served it.
  curl -i {a}/api/v1/products/{}

  # Run a load test that buys what is left of sale {}.
  {}",
            sale.terms.product_id,
            sale.id,
            format_k6_command(env_file),
        ),
        None => format!(
            "  # Import products from a CSV file with the columns name, price and stock.
  echo \"Authorization: Bearer {}\" | curl -H @- -H 'Content-Type: text/csv' --data-binary @products.csv {a}/api/v1/admin/products/import",
            demo.environment.admin_token,
        ),
    };
    // The token is piped to curl because other local users can read a command line.
    println!(
        "
Flashmart is running.

  Console      {console_url}
  Swagger UI   {a}/docs/
  Instances    {a}  {b}
  Admin        {} / {}
  Buyer        {} / {}
  MySQL        host 127.0.0.1, port {mysql_port}, database {DATABASE_NAME}, user root, password {mysql_password}
  Redis        host 127.0.0.1, port {redis_port}, password {redis_password}
  Settings     {}
  Data         {}

Try these in another terminal, in this directory:

{first_steps}

  # Check that every unit was sold once.
  echo \"Authorization: Bearer {}\" | curl -H @- {a}/api/v1/admin/audit

Ctrl-C stops everything and keeps the data. --reset starts again.",
        admin.username,
        admin.password,
        buyer.username,
        buyer.password,
        env_file.display(),
        data_directory.display(),
        demo.environment.admin_token,
    );
}

fn format_k6_command(env_file: &Path) -> String {
    let working_directory = env::current_dir().unwrap_or_default();
    let k6 = match find_program("k6") {
        Ok(k6) if k6.ancestors().any(|directory| directory.ends_with(".tools")) => {
            shell_quote(k6.strip_prefix(&working_directory).unwrap_or(&k6))
        }
        _ => "k6".into(),
    };
    if env_file == Path::new(env_file::DEFAULT_PATH) {
        return format!("{k6} run k6/rush.js");
    }
    let env_file = shell_quote(&working_directory.join(env_file));
    format!("{k6} run -e ENV_FILE={env_file} k6/rush.js")
}

/// Quotes `path` as one shell word.
fn shell_quote(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
