use flashmart_cache::single_flight::{Interrupted, SingleFlight};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

#[tokio::test]
async fn callers_share_a_call_that_outlives_its_starter() {
    let group = SingleFlight::new(&Handle::current());
    assert!(group.try_join(&"a").is_none());
    let (sender, receiver) = oneshot::channel();
    drop(group.start_or_join(&"a", || async { receiver.await.unwrap() }));

    let calls = [group.start_or_join(&"a", || async { 2 }), group.try_join(&"a").unwrap()];
    assert_eq!(group.start_or_join(&"b", || async { 3 }).wait().await, Ok(3));
    sender.send(1).unwrap();
    for call in calls {
        assert_eq!(call.wait().await, Ok(1));
    }
    assert!(group.try_join(&"a").is_none());
}

#[tokio::test]
async fn panic_releases_the_key() {
    let group = SingleFlight::new(&Handle::current());
    let call = group.start_or_join(&"a", || async { panic!("injected panic") });
    assert_eq!(call.wait().await, Err(Interrupted));
    assert_eq!(group.start_or_join(&"a", || async { 1 }).wait().await, Ok(1));
}
