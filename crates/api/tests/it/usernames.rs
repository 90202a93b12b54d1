//! Unicode in credentials: look-alike usernames, and passwords in different normalization forms.

use crate::harness::{TestEnvironment, count_outcomes};

const PASSWORD: &str = "correct horse";

#[tokio::test]
async fn look_alike_of_an_existing_username_cannot_be_registered() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    for username in ["alice", "bob smith", "ren\u{e9}"] {
        a.sign_up(username, PASSWORD).await.assert_status(201);
    }

    for (look_alike, difference) in [
        ("alice\u{200b}", "zero-width space"),
        ("al\u{200d}ice", "zero-width joiner"),
        ("\u{feff}alice", "byte order mark"),
        ("ali\u{ad}ce", "soft hyphen"),
        ("alice\u{fe0f}", "variation selector"),
        ("alice\u{3164}", "Hangul filler"),
        ("\u{202e}ecila", "right-to-left override"),
        ("\u{430}lice", "Cyrillic a"),
        ("\u{410}lice", "Cyrillic capital A"),
        ("\u{3b1}lice", "Greek alpha"),
        ("bob\u{a0}smith", "no-break space"),
        ("bob  smith", "two spaces"),
        ("rene\u{301}", "combining accent"),
        ("\u{200b}", "no visible character"),
        ("\u{200b}#buyer-1", "reserved prefix"),
    ] {
        let status = a.sign_up(look_alike, PASSWORD).await.status;
        assert!(matches!(status, 409 | 422), "{difference}: status {status}");
    }
}

#[tokio::test]
async fn distinct_usernames_in_any_script_can_be_registered() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;

    for username in ["alice", "alice1", "rene", "ren\u{e9}", "Алиса", "张伟", "張偉", "مريم", "🫖"]
    {
        let (user_id, token) = a.create_user(username, PASSWORD).await;
        let profile = a.get("me").token(&token).await;
        assert_eq!((profile.get_u64("id"), &*profile.get_string("username")), (user_id, username));
    }
}

#[tokio::test]
async fn concurrent_look_alike_sign_ups_create_one_user() {
    let env = TestEnvironment::new().await;
    let [a, b] = env.start_two_instances().await;

    let sign_ups = [a.sign_up("alice", PASSWORD), b.sign_up("\u{430}lice", PASSWORD)];

    assert_eq!(count_outcomes(sign_ups).await, "201: 1, username_taken: 1");
}

#[tokio::test]
async fn password_matches_in_nfc_and_nfd() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let (nfc, nfd) = ("caf\u{e9} au lait \u{d55c}", "cafe\u{301} au lait \u{1112}\u{1161}\u{11ab}");

    for (username, registered_password) in [("alice", nfc), ("bob", nfd)] {
        a.sign_up(username, registered_password).await.assert_status(201);
        a.log_in(username, nfc).await.assert_status(201);
        a.log_in(username, nfd).await.assert_status(201);
        a.log_in(username, "cafe au lait \u{d55c}").await.assert_status(401);
    }
}
