//! A running `flashmart-lab demo`, and a client for its console.

use std::{collections::HashMap, fs, path::PathBuf};

use flashmart_stack::{
    Process, TempDirectory,
    http::{Client, Method, Request},
    wait_until,
};
use reqwest::Url;
use serde_json::{Value, json};

pub const LAB_EXECUTABLE: &str = env!("CARGO_BIN_EXE_flashmart-lab");

const DATA_DIRECTORY: &str = "demo data";

pub struct DemoFixture {
    pub process: Process,
    /// The contents of the env file.
    pub settings: HashMap<String, String>,
    pub env_file: PathBuf,
    /// Sends neither the cookie nor the CSRF header.
    pub console: Client,
    /// The path and query of `CONSOLE_URL`.
    pub login_path: String,
    /// `name=value`
    pub cookie: String,
    /// The demo's `TMPDIR`, which contains every file that it creates.
    pub directory: TempDirectory,
}

impl DemoFixture {
    pub async fn start(arguments: &[&str]) -> Self {
        Self::start_in(TempDirectory::new().unwrap(), arguments).await
    }

    /// Stops the demo with `stop`, and starts another on the same data directory.
    pub async fn restart(self, stop: fn(&Process), arguments: &[&str]) -> Self {
        stop(&self.process);
        self.process.wait().await;
        fs::remove_file(&self.env_file).ok();
        Self::start_in(self.directory, arguments).await
    }

    pub fn data_directory(&self) -> PathBuf {
        self.directory.path().join(DATA_DIRECTORY)
    }

    async fn start_in(directory: TempDirectory, arguments: &[&str]) -> Self {
        let env_file = directory.path().join("a demo.env");
        let builder = Process::builder(LAB_EXECUTABLE).arg("demo").args(arguments);
        let builder = builder.arg("--data-dir").arg(directory.path().join(DATA_DIRECTORY));
        let builder = builder.arg("--env-file").arg(&env_file).env("TMPDIR", directory.path());
        let process = builder.ready_when_logged("Ctrl-C").start().await.unwrap();
        wait_until("the env file exists", async || env_file.exists()).await;
        let contents = fs::read_to_string(&env_file).unwrap();
        let pairs = contents.lines().filter_map(|line| line.split_once('='));
        let settings: HashMap<String, String> =
            pairs.map(|(name, value)| (name.into(), value.into())).collect();

        let console = connect_to(&settings["CONSOLE_URL"]);
        let url = Url::parse(&settings["CONSOLE_URL"]).unwrap();
        let login_path = format!("{}?{}", url.path(), url.query().unwrap_or_default());
        let login = console.get(&login_path).await.assert_status(200);
        let cookie = login.header("set-cookie").split(';').next().unwrap().into();
        Self { process, settings, env_file, console, login_path, cookie, directory }
    }

    /// Builds a request as the console's page sends it: with the cookie and the CSRF header.
    pub fn request(&self, method: Method, path: &str) -> Request {
        let request = self.console.request(method, path).header("cookie", &self.cookie);
        request.header("x-flashmart-console", "1")
    }

    pub fn post(&self, path: &str, body: Value) -> Request {
        self.request(Method::POST, path).json(body)
    }

    pub fn start_load_test(&self, rate: u64) -> Request {
        self.post(
            "/api/load-test",
            json!({"strategy": "batch", "rate": rate, "stock": 10, "seconds": 300}),
        )
    }

    pub async fn get_state(&self) -> Value {
        self.request(Method::GET, "/api/state").await.assert_status(200).body
    }
}

/// Returns a client for the host and port of `url`, with the base path `/api/v1/`.
pub fn connect_to(url: &str) -> Client {
    let address = Url::parse(url).unwrap().socket_addrs(|| None).unwrap()[0];
    Client::new(address, "/api/v1/").unwrap()
}
