//! Pages of lists. A page has a size limit, and so has the work that one client's pages cause.

use std::{hash::Hash, num::NonZeroU32, time::Duration};

use actix_web::{HttpRequest, HttpResponse, http::StatusCode};
use bytes::Bytes;
use flashmart_cache::{
    micro_cache::MicroCache,
    read_through::{Tier, Tiers},
};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;

use super::{client_address::ClientAddress, response};
use crate::{
    config::MIB,
    error::{Error, Result},
    keyed_semaphore::KeyedSemaphore,
};

/// A page ends before `limit` items rather than exceed this. The largest item has about 60 KiB.
pub const MAX_PAGE_BYTES: usize = 256 << 10;
/// Room for the page's own JSON around the items.
const ENVELOPE_BYTES: usize = 64;
/// What a cached page is charged for its key, which may hold a category and a search text.
const KEY_BYTES: usize = 1200;
/// Pages up to this size do not count towards [`KIB_PER_SECOND`].
const SMALL_PAGE_BYTES: usize = 32 << 10;
/// The rate at which one client may load large pages that are not cached.
const KIB_PER_SECOND: NonZeroU32 = NonZeroU32::new(8 << 10).unwrap();
const MAX_LOADS_PER_CLIENT: usize = 2;
/// The maximum wait for either limit, after which the response is 429.
const THROTTLE_TIMEOUT: Duration = Duration::from_secs(5);

/// One page of a list. It has fewer than `limit` items if they would exceed 256 KiB.
#[derive(Serialize, ToSchema)]
pub struct Page<T, Id> {
    items: Vec<T>,
    /// Send it as `after` to get the next page. `null` on the last page.
    #[schema(required = true, inline)]
    next: Option<Id>,
}

/// Serializes a [`Page`] of at most [`MAX_PAGE_BYTES`].
pub fn serialize_page<Id: Serialize, T: Serialize>(
    page: flashmart_repository::Page<Id, T>,
    get_id: impl Fn(&T) -> Id,
) -> Result<Bytes> {
    let (mut items, mut next) = (Vec::<Box<RawValue>>::new(), page.next);
    let mut total_bytes = ENVELOPE_BYTES;
    for (index, item) in page.items.iter().enumerate() {
        let json = to_raw_value(item).map_err(Error::internal)?;
        total_bytes += json.get().len() + 1;
        if total_bytes > MAX_PAGE_BYTES && index > 0 {
            next = Some(get_id(&page.items[index - 1]));
            break;
        }
        items.push(json);
    }
    Ok(serde_json::to_vec(&Page { items, next }).map_err(Error::internal)?.into())
}

/// Limits each client's concurrent page loads, and the bytes per second of its large pages.
pub struct PageThrottle<K: Hash + Eq + Clone> {
    loads: KeyedSemaphore<K>,
    /// Makes a client's throttled requests wait in FIFO order.
    throttled: KeyedSemaphore<K>,
    kibibytes: DefaultKeyedRateLimiter<K>,
}

impl<K: Hash + Eq + Clone> PageThrottle<K> {
    pub fn new() -> Self {
        Self {
            loads: KeyedSemaphore::new(MAX_LOADS_PER_CLIENT),
            throttled: KeyedSemaphore::new(1),
            kibibytes: RateLimiter::keyed(Quota::per_second(KIB_PER_SECOND)),
        }
    }

    /// Calls `load_page`. A page's size is known only once it is loaded. If it is over the client's
    /// rate, it is dropped, so that it holds no memory during the wait, and loaded again afterwards.
    pub async fn load<T>(
        &self,
        client: K,
        load_page: impl AsyncFn() -> Result<(Bytes, T)>,
    ) -> Result<(Bytes, T)> {
        const RATE_LIMITED: Error = Error::RateLimited { retry_after: Duration::ZERO };
        let deadline = Instant::now() + THROTTLE_TIMEOUT;
        let load_in_turn = async || {
            let _permit = self.loads.acquire(client.clone(), deadline).await.ok_or(RATE_LIMITED)?;
            load_page().await
        };
        let page = load_in_turn().await?;
        let size = NonZeroU32::new((page.0.len() >> 10) as u32);
        let Some(size) = size.filter(|_| page.0.len() > SMALL_PAGE_BYTES) else {
            return Ok(page);
        };
        self.kibibytes.retain_recent();
        if let Ok(Ok(())) = self.kibibytes.check_key_n(&client, size) {
            return Ok(page);
        }
        drop(page);
        let permit = self.throttled.acquire(client.clone(), deadline).await.ok_or(RATE_LIMITED)?;
        let ready = timeout_at(deadline, self.kibibytes.until_key_n_ready(&client, size)).await;
        ready.map_err(|_| RATE_LIMITED)?.map_err(Error::internal)?;
        drop(permit);
        load_in_turn().await
    }
}

/// The serialized pages of a public list, cached for half a second by its filter, `after` and `limit`.
pub struct PageCache<Id> {
    pages: MicroCache<(Id, u32), Bytes>,
    throttle: PageThrottle<ClientAddress>,
}

impl<Id: Hash + Eq + Clone + Send + Sync + 'static> PageCache<Id> {
    pub fn new(name: &'static str, tiers: &Tiers) -> Self {
        Self {
            pages: MicroCache::with_weigher(name, 16 * MIB, |json| json.len() + KEY_BYTES, tiers),
            throttle: PageThrottle::new(),
        }
    }

    /// Responds with the cached page, or else with the result of `load_page`.
    pub async fn respond<F>(
        &self,
        request: &HttpRequest,
        key: (Id, u32),
        load_page: impl Fn() -> F,
    ) -> Result<HttpResponse>
    where
        F: Future<Output = Result<Bytes>> + Send + 'static,
    {
        let get_page = async || {
            let start_load = || {
                let load = load_page();
                async { Ok(load.await?) }
            };
            let (json, tier) = self.pages.get(key.clone(), start_load).await?;
            Ok(((*json).clone(), tier))
        };
        let (json, tier) = match self.pages.get_if_fresh(&key) {
            Some(json) => ((*json).clone(), Tier::Local),
            None => Box::pin(self.throttle.load(ClientAddress::resolve(request), get_page)).await?,
        };
        Ok(response::with_tier(response::from_json_bytes(StatusCode::OK, json), tier))
    }
}
