//! Tests the positions and the size limits of YAML texts, including texts that the two parsers read differently.

use super::{Position, PositionIndex, parse};
use crate::document::{key_path, limits::ExceededLimit, problem::EntryPart};

/// Each of these is accepted by `serde_yaml`, and stops `saphyr-parser`.
const LENIENT_TEXTS: [&str; 6] = [
    "a: [\n  'x',\n]\n",
    "a: {\nb: 1,\nc: 2\n}\n",
    "a: 'one\n  two\nthree'\n",
    "a: 'x'# comment\n",
    "a: [-, b]\n",
    "a:\n  b: [one\ntwo]\n",
];

fn find(text: &str, dotted_path: &str, part: EntryPart) -> Option<String> {
    let position = PositionIndex::new(text).find(&key_path::from_dotted(dotted_path), part)?;
    Some(format!("{}:{}", position.line, position.column))
}

fn exceeded_limit(text: &str) -> Option<ExceededLimit> {
    parse(text).err()?.exceeded_limit
}

#[test]
fn keys_and_values_are_found_where_they_are_written() {
    for (text, path, part, expected) in [
        ("é: {b: [1, 2]}", "é.b.1", EntryPart::Value, "1:12"),
        ("é: {b: [1, 2]}", "é.b", EntryPart::Key, "1:5"),
        ("a: &x {b: 1}\nc: *x", "c.b", EntryPart::Value, "1:11"),
        ("a:\n- 1", "a", EntryPart::Value, "2:1"),
        ("a:\n  - # none\n  - 1", "a.0", EntryPart::Value, "2:4"),
        ("a:\nb: 1", "a", EntryPart::Value, "1:3"),
        ("{a: }", "a", EntryPart::Value, "1:5"),
        ("a: {\nb: 1\n}", "a.b", EntryPart::Value, "2:4"),
    ] {
        assert_eq!(find(text, path, part).as_deref(), Some(expected), "{text}");
    }
    assert_eq!(find("a: [1]", "a.1", EntryPart::Value), None);
}

#[test]
fn positions_are_found_after_text_that_is_not_strict_yaml() {
    for start in LENIENT_TEXTS {
        let text = format!("{start}z: {{y: 1}}\n");
        assert!(parse(&text).is_ok(), "{text}");
        let expected = format!("{}:8", text.lines().count());
        assert_eq!(find(&text, "z.y", EntryPart::Value), Some(expected), "{text}");
    }
}

#[test]
fn a_limit_error_points_at_the_first_node_over_the_limit() {
    let error = parse(&format!("a: {}", "[".repeat(100))).unwrap_err();
    assert_eq!(error.exceeded_limit, Some(ExceededLimit::Depth));
    assert_eq!(error.position, Some(Position { line: 1, column: 67 }));
    assert!(parse(&format!("a: {}{}", "[".repeat(63), "]".repeat(63))).is_ok());
}

#[test]
fn limits_hold_after_text_that_is_not_strict_yaml() {
    for start in LENIENT_TEXTS {
        let deep = format!("{start}z: {}", "[".repeat(500_000));
        assert_eq!(exceeded_limit(&deep), Some(ExceededLimit::Depth), "{start}");
        let wide = format!("{start}y: &y [{}]\nz: [{}]", "1,".repeat(5000), "*y,".repeat(5000));
        assert_eq!(exceeded_limit(&wide), Some(ExceededLimit::Values), "{start}");
    }
}

#[test]
fn limits_hold_when_an_anchor_name_is_used_twice() {
    let text = format!("[&a 1, &a 2, &b [{}], {}]", "1,".repeat(5000), "*a,".repeat(5000));
    assert_eq!(exceeded_limit(&text), Some(ExceededLimit::Values));
}

#[test]
fn an_alias_has_the_value_of_its_latest_anchor_or_is_refused() {
    for text in [
        "[&a 1, &a 2, &b 3, *a]",
        "[é, &a 1, &a 2, *a, &a 3]",
        "w: &a\r\n  k: 1\r\nx: &a\r\n  k: 2\r\ny: *a\r\nz: &b 3\r\n",
        "w: &a\n- 1\nx: !!seq &a\n- 2\ny: *a\nz: &b 3\n",
    ] {
        assert_eq!(exceeded_limit(text), Some(ExceededLimit::ReusedAnchor), "{text}");
    }
    for (text, expected) in [
        ("[&a 1, *a, &a 2, *a]", serde_json::json!([1, 1, 2, 2])),
        ("[&a 1, *a, &a 2, &b 3, *b]", serde_json::json!([1, 1, 2, 3, 3])),
        ("- &a\n  &k k: 1\n- &b\n  &l l: 2\n- *b\n- &c 3\n", serde_json::json!([{"k": 1}, {"l": 2}, {"l": 2}, 3])),
    ] {
        assert_eq!(parse(text).unwrap(), expected, "{text}");
    }
}
