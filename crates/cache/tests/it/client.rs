use std::collections::HashMap;
use std::sync::Arc;

use flashmart_cache::lock::UnlockResult;
use flashmart_cache::read_through::{Policy, Tier};
use flashmart_cache::{Client, RedisOptions};
use flashmart_stack as stack;
use parking_lot::Mutex;

use crate::connections::LONG_TIMEOUT;

#[tokio::test]
async fn closure_cache_and_lock_work_with_an_acl_limited_to_the_key_prefix() {
    let server = stack::Redis::start().await;
    let acl = ["ACL", "SETUSER", "app", "on", ">secret", "+@all", "~app:*", "&app:*"];
    server.command::<()>(&acl).await.unwrap();
    let client = Client::builder(format!("redis://app:secret@127.0.0.1:{}", server.port()))
        .key_prefix("app")
        .redis_options(RedisOptions { command_timeout: LONG_TIMEOUT, ..RedisOptions::default() })
        .connect()
        .await
        .unwrap();
    let code = String::from("SPRING");
    let table = Arc::new(Mutex::new(HashMap::from([(code.clone(), 10)])));
    let source_table = Arc::clone(&table);
    let policy = Policy { local_bytes: 0, ..Policy::default() };
    let coupons = client.create_cache("coupon", policy, move |code: String| {
        std::future::ready(Ok(source_table.lock().get(&code).copied()))
    });
    let read = async |code: &str| {
        let result = coupons.get(&code.to_owned()).await.unwrap();
        (result.value().unwrap().copied(), result.tier)
    };

    assert_eq!(read("SPRING").await, (Some(10), Tier::Source));
    assert_eq!(read("AUTUMN").await, (None, Tier::Source));
    table.lock().insert(code.clone(), 20);
    assert_eq!(read("SPRING").await, (Some(10), Tier::Redis));
    coupons.invalidate(&code).await;
    assert_eq!(read("SPRING").await, (Some(20), Tier::Source));

    let guard = client.locks().mutex("report").lock().await.unwrap();
    assert_eq!(guard.unlock().await, UnlockResult::Released);
    assert_eq!(client.tiers().redis().current_problem(), None);
}
