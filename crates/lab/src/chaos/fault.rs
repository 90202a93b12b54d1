//! The faults that a run can inject.

use serde::Serialize;

/// A fault of a process or a network link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Fault {
    Kill(Server),
    Pause(Server),
    /// SIGTERM, then a restart.
    RestartInstance,
    Cut(Link),
    Blackhole(Link),
    Delay(Link),
    FlushRedis,
    /// Saves a snapshot, and later restarts from it.
    RestoreRedis,
    FillRedis {
        evicting: bool,
    },
    FailOverRedis,
    LoseCommitReply,
    PurgeBinlog,
    /// Locks the `products` table, and floods one instance with reads of it.
    LockTable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Server {
    Instance,
    Redis,
    MySql,
}

/// The connections between an instance and one of its peers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Link {
    Client,
    Redis,
    MySql,
    /// Only the MySQL connection that reads the binlog.
    Binlog,
}

impl Fault {
    /// The faults that make MySQL unreachable or unresponsive for an instance.
    pub const MYSQL_OUTAGES: [Self; 4] = [
        Self::Kill(Server::MySql),
        Self::Pause(Server::MySql),
        Self::Cut(Link::MySql),
        Self::Blackhole(Link::MySql),
    ];

    /// The link on which the fault shows. A fault of the instance itself shows on `Link::Client`.
    pub fn affected_link(self) -> Link {
        use Fault::*;
        match self {
            Cut(link) | Blackhole(link) | Delay(link) => link,
            Kill(Server::Instance) | Pause(Server::Instance) | RestartInstance => Link::Client,
            Kill(Server::Redis) | Pause(Server::Redis) => Link::Redis,
            FlushRedis | RestoreRedis | FillRedis { .. } | FailOverRedis => Link::Redis,
            Kill(Server::MySql) | Pause(Server::MySql) => Link::MySql,
            LoseCommitReply | PurgeBinlog | LockTable => Link::MySql,
        }
    }

    pub fn targets_one_instance(self) -> bool {
        use Fault::*;
        matches!(self, Cut(_) | Blackhole(_) | Delay(_) | LoseCommitReply | PurgeBinlog | LockTable)
            || self.affected_link() == Link::Client
    }
}

/// A fault of one row or one client. By Isolated, it must not affect other requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum IsolationFault {
    /// A SQL transaction locks a sale's stock row while one user sends purchases and cancels for it.
    LockRow,
    /// A SQL edit sets a sale's `per_user_limit` to 0 while one user sends purchases and cancels for it.
    CorruptRow,
    /// One user buys and cancels on many connections.
    BuyAndCancelFlood,
    /// Anonymous connections read uncached pages of products with long descriptions.
    ExpensiveReads,
    /// Connections request large pages and never read the responses.
    UnreadResponses,
    /// Connections send chunked request bodies that never end.
    UnfinishedBodies,
    /// One account logs in on many connections, with the right password and with wrong ones.
    LoginFlood,
}

impl IsolationFault {
    pub const ALL: [Self; 7] = [
        Self::LockRow,
        Self::CorruptRow,
        Self::BuyAndCancelFlood,
        Self::ExpensiveReads,
        Self::UnreadResponses,
        Self::UnfinishedBodies,
        Self::LoginFlood,
    ];
}
