//! Reads `.env`, the environment and the arguments. Each value is used as written or rejected, with
//! a one-line error that contains no secret.

use std::{collections::HashSet, env, ffi::OsStr, fs, io};

use anyhow::{anyhow, bail};
use clap::{Arg, Command, Parser, error::ErrorKind};

/// Read by `create-admin`. It is not a flag, which other users of the machine could see.
pub const ADMIN_PASSWORD_VARIABLE: &str = "FLASHMART_ADMIN_PASSWORD";
/// An unknown variable within this edit distance of a setting is taken for a typo.
const MAX_TYPO_DISTANCE: usize = 2;

/// Sets the variables that `.env` has and the environment does not.
pub fn load_dotenv() -> anyhow::Result<()> {
    let text = match fs::read_to_string(".env") {
        Ok(text) => text,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => bail!(".env: save it as UTF-8"),
        Err(error) => bail!(".env: {error}"),
    };
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let lines = keep_last_assignments(&text);
    for (index, line) in lines.iter().enumerate() {
        check_literal(line).map_err(|message| anyhow!(".env: line {}: {message}", index + 1))?;
    }
    dotenvy::from_read(lines.join("\n").as_bytes()).map_err(|error| match error {
        // The library's message quotes the line, which may contain a password.
        dotenvy::Error::LineParse(quoted, _) => {
            let quoted = quoted.lines().next().unwrap_or_default();
            let earlier_lines = lines.iter().take_while(|line| !line.ends_with(quoted));
            anyhow!(
                ".env: line {} is not NAME=value; put a value with a space, a quote or a \\ in 'single quotes'",
                earlier_lines.count() + 1
            )
        }
        other => anyhow!(".env: {other}"),
    })
}

/// Returns the lines, with an assignment blanked if a later line sets the same name. The library
/// would keep the first, and silently ignore a setting appended to a copy of `.env.example`.
fn keep_last_assignments(text: &str) -> Vec<&str> {
    let get_name = |line: &str| Some(line.split_once('=')?.0.trim().to_owned());
    let mut lines: Vec<_> = text.lines().map(str::trim).collect();
    let mut seen_names = HashSet::new();
    for line in lines.iter_mut().rev() {
        if get_name(line).is_some_and(|name| !seen_names.insert(name)) {
            *line = "";
        }
    }
    lines
}

/// Rejects a value that the library would alter: outside single quotes, it expands `$NAME`,
/// interprets backslashes and removes quotes.
fn check_literal(line: &str) -> Result<(), String> {
    let Some((name, value)) = line.split_once('=').filter(|_| !line.starts_with('#')) else {
        return Ok(());
    };
    let value = value.trim_start();
    let quote = value.chars().next().filter(|first| matches!(first, '\'' | '"'));
    let (content, rest) = match quote {
        Some(quote) => value[1..].split_once(quote).unwrap_or((&value[1..], "")),
        None => (value.split_once(" #").map_or(value, |(content, _comment)| content), ""),
    };
    let special: &[char] = match quote {
        Some('\'') => &[],
        Some(_) => &['$', '\\'],
        None => &['$', '\\', '\'', '"'],
    };
    let is_comment_or_empty =
        rest.is_empty() || (rest.starts_with(' ') && rest.trim_start().starts_with('#'));
    let starts_with_hash = quote.is_none() && line.contains("=#") && value.starts_with('#');
    let altered = (content.chars().find(|character| special.contains(character)))
        .or(quote.filter(|_| !is_comment_or_empty))
        .or(starts_with_hash.then_some('#'));
    match altered {
        Some('\'') => {
            Err(format!("the value of {} contains ': put it in \"double quotes\"", name.trim()))
        }
        Some(character) => Err(format!(
            "the value of {} contains {character}: put it in 'single quotes'",
            name.trim()
        )),
        None => Ok(()),
    }
}

/// The value of a variable. A blank one counts as unset.
pub fn read_variable(name: impl AsRef<OsStr>) -> anyhow::Result<Option<String>> {
    let name = name.as_ref();
    let value = env::var_os(name).map(|value| value.into_string()).transpose();
    let value = value.map_err(|_| anyhow!("{} is not valid UTF-8", name.display()))?;
    Ok(value.filter(|value| !value.trim().is_empty()))
}

/// Parses the process's arguments and variables.
pub fn parse_arguments<T: Parser>() -> anyhow::Result<T> {
    check_variable_names(&T::command())?;
    let command = T::command().mut_subcommands(|command| command.mut_args(ignore_blank_variable));
    let parsed = command.try_get_matches().and_then(|matches| T::from_arg_matches(&matches));
    parsed.map_err(|error| match error.kind() {
        ErrorKind::MissingRequiredArgument | ErrorKind::ValueValidation => {
            let message = error.render().to_string();
            let first_paragraph = message.split("\n\n").next().unwrap_or_default();
            let words: Vec<_> = first_paragraph.split_whitespace().skip(1).collect();
            anyhow!(words.join(" "))
        }
        _ => error.exit(),
    })
}

/// Rejects a misspelt setting, which would silently leave the default in force. Other unknown
/// `FLASHMART_` variables are allowed: the lab, Compose and Kubernetes set some.
fn check_variable_names(command: &Command) -> anyhow::Result<()> {
    let arguments = command.get_subcommands().flat_map(Command::get_arguments);
    let mut settings: Vec<_> =
        arguments.filter_map(|argument| argument.get_env()?.to_str()).collect();
    settings.push(ADMIN_PASSWORD_VARIABLE);
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let uppercase = name.to_uppercase();
        if !uppercase.starts_with("FLASHMART_") || settings.contains(&name.as_str()) {
            continue;
        }
        let is_similar = |setting: &&&str| {
            strsim::damerau_levenshtein(&uppercase, setting) <= MAX_TYPO_DISTANCE
                || setting.rsplit_once('_').is_some_and(|(stem, unit)| {
                    stem == uppercase && ["SECS", "MS", "MIB"].contains(&unit)
                })
        };
        if let Some(setting) = settings.iter().find(is_similar) {
            bail!("{name} is not a setting: did you mean {setting}?");
        }
    }
    Ok(())
}

fn ignore_blank_variable(argument: Arg) -> Arg {
    let is_blank = |name| env::var_os(name).is_some() && matches!(read_variable(name), Ok(None));
    if argument.get_env().is_some_and(is_blank) { argument.env(None) } else { argument }
}
