//! Boundary values of each validated type.

use flashmart_domain::{Cart, Cents, IdempotencyKey, OrderId, Quantity, Strategy, Username};
use serde_json::{from_str, from_value, json};

fn to_login(input: &str) -> Result<String, String> {
    let name = Username::try_from(input.to_owned());
    name.map(|name| name.to_login()).map_err(|error| error.to_string())
}

#[test]
fn amounts_out_of_range_are_rejected() {
    for invalid in ["-5", "0", "1.5", "1000000001", "9223372036854775808", "\"1\""] {
        assert!(from_str::<Quantity>(invalid).is_err(), "{invalid}");
    }
    assert_eq!(from_str::<Quantity>("1000000000").unwrap(), Quantity::MAX);
    assert_eq!(from_str::<Cents>("9007199254740991").unwrap(), Cents::MAX);
    assert!(from_str::<Cents>("9007199254740992").is_err());
}

#[test]
fn money_arithmetic_detects_overflow() {
    assert_eq!(Cents::MAX.checked_mul(Quantity::ONE), Some(Cents::MAX));
    assert_eq!(Cents::MAX.checked_mul(2.try_into().unwrap()), None);
    assert_eq!(Cents::MAX.checked_mul(Quantity::MAX), None);
    assert_eq!(Cents::MAX.checked_add(Cents::ZERO), Some(Cents::MAX));
    assert_eq!(Cents::MAX.checked_add(1.try_into().unwrap()), None);
}

#[test]
fn a_cart_is_sorted_merged_and_bounded() {
    let cart = |lines: &[(u64, u64)]| {
        let line = |(id, quantity): &(u64, u64)| json!({"product_id": id, "quantity": quantity});
        let cart: Cart = from_value(lines.iter().map(line).collect()).ok()?;
        let lines = cart.lines().iter();
        Some(lines.map(|line| (line.product_id.0, line.quantity.get())).collect::<Vec<_>>())
    };
    assert_eq!(cart(&[(9, 1), (2, 1), (9, 3)]), Some(vec![(2, 1), (9, 4)]));
    assert_eq!(cart(&[(1, 1); 100]), Some(vec![(1, 100)]));
    assert_eq!(cart(&[(1, 1); 101]), None);
    assert_eq!(cart(&[]), None);
    assert_eq!(cart(&[(1, Quantity::MAX.get()), (1, 1)]), None);
}

#[test]
fn an_idempotency_key_has_1_to_128_bytes() {
    let is_valid = |length| IdempotencyKey::try_from(&vec![b'k'; length][..]).is_ok();
    assert_eq!([0, 1, 128, 129].map(is_valid), [false, true, true, false]);
}

#[test]
fn a_name_is_the_same_in_any_case_and_width() {
    for input in ["alice", " Alice\r\n", "ＡＬＩＣＥ\u{3000}"] {
        assert_eq!(to_login(input).unwrap(), "alice");
    }
    assert_eq!(to_login("Zoe\u{308}"), to_login("ZOË"));
    assert_eq!(to_login("ΟΔΥΣΣΕΥΣ"), to_login("οδυσσευς"));
    assert_eq!(to_login(&"张".repeat(64)).unwrap().chars().count(), 64);
}

#[test]
fn a_name_cannot_be_empty_long_unprintable_or_reserved() {
    // The last is 4 characters that fold to 72.
    for input in [" ", &"a".repeat(65), "a\0b", "a\nb", "#buyer-1", "＃buyer-1", "ﷺﷺﷺﷺ"] {
        assert!(to_login(input).is_err(), "{input:?}");
    }
}

#[test]
fn a_strategy_is_read_in_any_case_and_written_by_its_name() {
    for strategy in Strategy::ALL {
        let input = format!(" {} ", strategy.as_str().to_uppercase());
        assert_eq!(from_value::<Strategy>(json!(input)).unwrap(), strategy);
        assert_eq!(json!(strategy), strategy.as_str());
    }
    assert!("fast".parse::<Strategy>().is_err());
}

#[test]
fn order_ids_increase() {
    let ids: Vec<_> = (0..1000).map(|_| OrderId::generate()).collect();
    assert!(ids.is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn names_that_look_alike_have_one_skeleton() {
    let to_skeleton = |input: &str| Username::try_from(input.to_owned()).unwrap().to_skeleton();
    for (left, right) in [
        ("alice", "ali\u{200b}ce"),
        ("alice", "\u{430}lice"),
        ("alice", "aIice"),
        ("Bob", "\u{412}ob"),
        ("Zoë", "Zo\u{451}"),
        ("a b", "a \u{a0}b"),
        ("张三", "张\u{2060}三"),
    ] {
        assert_eq!(to_skeleton(left), to_skeleton(right), "{right:?}");
    }
    for (left, right) in [("user1", "userl"), ("Tom", "Torn"), ("Zoe", "Zoë"), ("张三", "张四")]
    {
        assert_ne!(to_skeleton(left), to_skeleton(right));
    }
}

#[test]
fn a_new_name_has_no_misleading_invisible_characters() {
    let is_registrable =
        |input: &str| Username::try_from(input.to_owned()).unwrap().check_registrable().is_ok();
    for input in ["\u{200b}", "ALICE\u{200b}", "\u{202e}三张", "\u{2800}", "\u{200b}#张"] {
        assert!(!is_registrable(input), "{input:?}");
    }
    for input in ["alice", "张三", "Вера", "👩\u{200d}💻"] {
        assert!(is_registrable(input), "{input:?}");
    }
}
