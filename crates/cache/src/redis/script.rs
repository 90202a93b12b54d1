//! Lua scripts, invoked with EVALSHA. After a restart or a failover the server's script cache is
//! empty: it replies NOSCRIPT without executing anything, and the call is repeated with EVAL.

use std::sync::OnceLock;

use redis::{Arg, Cmd, FromRedisValue, ToRedisArgs, Value};

use super::connections::ConnectionSet;
use super::deadline::Deadline;
use super::error::{RedisError, parse_reply};

/// A Lua script, intended for a `static`. It must be idempotent, and on a Cluster its keys must
/// share a hash tag.
#[derive(Debug)]
pub struct Script {
    source: &'static str,
    sha1: OnceLock<String>,
}

/// A script with its keys and arguments.
#[derive(Debug, Clone)]
pub struct Invocation {
    source: &'static str,
    evalsha: Cmd,
}

impl Script {
    /// Creates a script from `source`, typically an `include_str!`.
    pub const fn new(source: &'static str) -> Self {
        Self { source, sha1: OnceLock::new() }
    }

    /// Starts an invocation with these `KEYS`: one key, or an array, slice or tuple of keys.
    pub fn keys(&self, keys: impl ToRedisArgs) -> Invocation {
        let sha1 = self.sha1.get_or_init(|| redis::Script::new(self.source).get_hash().to_owned());
        // Sized for a typical call, so that adding arguments does not reallocate.
        let mut evalsha = Cmd::with_capacity(12, 256);
        evalsha.arg("EVALSHA").arg(sha1).arg(keys.num_of_args()).arg(keys);
        Invocation { source: self.source, evalsha }
    }
}

impl Invocation {
    /// Appends `value` to `ARGV`.
    #[must_use]
    pub fn arg(mut self, value: impl ToRedisArgs) -> Self {
        self.evalsha.arg(value);
        self
    }

    pub(super) fn evalsha_command(&self) -> &Cmd {
        &self.evalsha
    }

    /// Parses the `reply` to EVALSHA, or falls back to EVAL if it is NOSCRIPT.
    pub(super) async fn parse_or_eval<T: FromRedisValue>(
        &self,
        reply: Value,
        connections: &ConnectionSet,
        deadline: Deadline,
    ) -> Result<T, RedisError> {
        if !matches!(&reply, Value::ServerError(error) if error.code() == "NOSCRIPT") {
            return parse_reply(reply);
        }
        let mut eval = redis::cmd("EVAL");
        eval.arg(self.source);
        for argument in self.evalsha.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                eval.arg(bytes);
            }
        }
        parse_reply(connections.send(&eval, deadline).await?)
    }
}
