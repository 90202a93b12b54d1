//! Locates the server executables.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::Error;

/// Distribution packages install servers here; usually only root has these on PATH.
const SYSTEM_DIRECTORIES: [&str; 3] = ["/usr/sbin", "/usr/local/sbin", "/usr/libexec"];

/// Finds `name` in the nearest `.tools/bin` above the working directory or this executable, on PATH,
/// or in `/usr/sbin`. `.tools` has priority: it holds only programs that were missing or outdated.
pub fn find_program(name: &str) -> Result<PathBuf, Error> {
    let search_roots = [env::current_dir(), env::current_exe()];
    let ancestors = search_roots.iter().flatten().flat_map(|root| root.ancestors());
    let path = env::var_os("PATH").unwrap_or_default();
    ancestors
        .map(|directory| directory.join(".tools/bin"))
        .chain(env::split_paths(&path))
        .chain(SYSTEM_DIRECTORIES.map(PathBuf::from))
        .find_map(|directory| which::which(directory.join(name)).ok())
        .ok_or_else(|| Error::NotInstalled(name.to_owned()))
}

/// `--name=path`, for a path that need not be UTF-8.
pub(crate) fn format_path_option(name: &str, path: &Path) -> OsString {
    let mut option = OsString::from(format!("--{name}="));
    option.push(path);
    option
}
