//! The dotenv file with the demo's URLs and secrets, for k6 and other tools.
//!
//! It has mode 0600, is written atomically when the demo is ready, and is removed at exit.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempPath};

use crate::harness::DemoEnvironment;

pub const DEFAULT_PATH: &str = ".demo.env";
const HEADER: &str = "# Written by flashmart-lab demo, which removes it at exit.";

pub struct EnvFile {
    path: PathBuf,
    contents: String,
}

impl EnvFile {
    /// Fails before any server starts if `path` is not writable, or is a file that no demo wrote.
    pub fn prepare(path: &Path) -> Result<Self> {
        let has_demo_header = fs::read_to_string(path).is_ok_and(|text| text.starts_with(HEADER));
        ensure!(
            has_demo_header || !path.exists(),
            "--env-file: {} exists, and no demo wrote it",
            path.display()
        );
        let file = Self { path: std::path::absolute(path)?, contents: String::new() };
        file.create_temp_file()?;
        Ok(file)
    }

    pub fn write(&mut self, demo: &DemoEnvironment, console_url: &str) -> Result<()> {
        let (environment, admin) = (&demo.environment, &demo.state.admin);
        let settings = [
            ("BASE_URL", demo.instance_urls().join(",")),
            ("CONSOLE_URL", console_url.into()),
            ("ADMIN_USERNAME", admin.username.clone()),
            ("ADMIN_PASSWORD", admin.password.clone()),
            ("ADMIN_TOKEN", environment.admin_token.clone()),
        ];
        let sale_id = demo.sale.as_ref().map(|sale| ("SALE_ID", sale.id.to_string()));
        let settings = settings.into_iter().chain(sale_id).chain(environment.list_settings());
        let lines: String = settings.map(|(name, value)| format!("{name}={value}\n")).collect();
        self.contents = format!("{HEADER}\n{lines}");
        let temp_file = self.create_temp_file()?;
        fs::write(&temp_file, &self.contents)?;
        Ok(temp_file.persist(&self.path)?)
    }

    /// Creates an empty file with mode 0600 in the same directory, so that the rename is atomic.
    fn create_temp_file(&self) -> Result<TempPath> {
        let directory = self.path.parent().unwrap_or(&self.path);
        let temp_file =
            NamedTempFile::new_in(directory).map_err(|error| std::io::Error::from(error.kind()));
        let temp_file =
            temp_file.with_context(|| format!("--env-file: {}", directory.display()))?;
        Ok(temp_file.into_temp_path())
    }
}

impl Drop for EnvFile {
    fn drop(&mut self) {
        // A demo that started later may have replaced the file.
        if fs::read_to_string(&self.path).is_ok_and(|text| text == self.contents) {
            fs::remove_file(&self.path).ok();
        }
    }
}
