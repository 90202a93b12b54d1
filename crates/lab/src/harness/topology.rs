//! Standalone Redis, under Sentinel or as a Cluster.

use std::path::Path;

use clap::ValueEnum;
use flashmart_stack::{Cluster, Error, Redis, RedisBuilder, Sentinel};
use serde::Serialize;

#[derive(ValueEnum, Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topology {
    #[default]
    #[value(name = "alone")]
    #[serde(rename = "alone")]
    Standalone,
    Sentinel,
    Cluster,
}

pub enum RedisServers {
    Standalone(Box<Redis>),
    Sentinel(Box<Sentinel>),
    Cluster(Cluster),
}

impl RedisServers {
    pub(super) async fn start(topology: Topology, redis: RedisBuilder) -> Result<Self, Error> {
        Ok(match topology {
            Topology::Standalone => Self::Standalone(Box::new(redis.start().await?)),
            Topology::Sentinel => Self::Sentinel(Box::new(redis.start_sentinel().await?)),
            Topology::Cluster => Self::Cluster(redis.start_cluster().await?),
        })
    }

    pub fn topology(&self) -> Topology {
        match self {
            Self::Standalone(_) => Topology::Standalone,
            Self::Sentinel(_) => Topology::Sentinel,
            Self::Cluster(_) => Topology::Cluster,
        }
    }

    /// The value for `REDIS_URL`.
    pub fn url(&self) -> String {
        match self {
            Self::Standalone(redis) => redis.url(),
            Self::Sentinel(sentinel) => sentinel.url(),
            Self::Cluster(cluster) => cluster.url(),
        }
    }

    /// The CA certificate, if it was started with TLS.
    pub fn ca_path(&self) -> Option<&Path> {
        match self {
            Self::Standalone(redis) => redis.ca_path(),
            Self::Sentinel(_) | Self::Cluster(_) => None,
        }
    }

    /// The server that accepts writes; in a Cluster, one of them.
    pub async fn find_primary(&self) -> &Redis {
        match self {
            Self::Standalone(redis) => redis,
            Self::Sentinel(sentinel) => sentinel.find_primary().await,
            Self::Cluster(cluster) => cluster.find_primary_of("flashmart").await,
        }
    }
}
