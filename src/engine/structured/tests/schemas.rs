//! Tests which schemas are refused, and the bound on white space.

use serde_json::{Map, Value, json};

use super::support::{TestModel, schema_format};
use crate::engine::check_json_schema;

#[track_caller]
fn assert_refused(schema: Value, expected: &str) {
    let error = check_json_schema(&schema).unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn a_keyword_that_would_not_be_enforced_is_named_with_its_place() {
    for keyword in ["uniqueItems", "not", "if", "contains", "propertyNames", "maxLenght", "nullable", "x-guidance"] {
        assert_refused(json!({"properties": {"a": {keyword: true}}}), &format!("`{keyword}` at `#/properties/a`"));
    }
    assert_refused(json!({"prefixItems": [{}], "additionalItems": false}), "`additionalItems`");
    assert_refused(json!({"oneOf": [{"type": "integer"}, {"type": "number"}]}), "`oneOf`");
    assert_refused(json!({"type": "string", "format": "phone"}), "format: phone");
}

#[test]
fn annotations_and_properties_with_the_name_of_a_keyword_are_no_error() {
    let properties = json!({"not": {"title": "Not", "default": null, "x-order": 1}, "title": {"uniqueItems": false}});
    check_json_schema(&json!({"$id": "urn:a", "properties": properties})).unwrap();
    check_json_schema(&json!({"oneOf": [{"type": "integer"}, {"type": "string"}]})).unwrap();
}

#[test]
fn a_wrong_or_impossible_schema_is_refused_with_its_cause() {
    assert_refused(json!({"$ref": "other.json"}), "`other.json` points to no part");
    assert_refused(json!({"const": {"not": {}}, "$ref": "#/const"}), "points to no part");
    assert_refused(json!({"type": "text"}), "type: text");
    assert_refused(json!({"type": "string", "pattern": "("}), "regex");
    assert_refused(json!({"type": "integer", "minimum": 2, "maximum": 1}), "Unsatisfiable");
    assert_refused(json!({"$ref": "#"}), "leads back to itself");
    check_json_schema(&json!({"type": "array", "items": {"$ref": "#"}})).unwrap();
}

#[test]
fn a_large_schema_is_compiled_or_refused_without_a_crash() {
    assert_refused(json!({"const": "a".repeat(300_000)}), "over 256 KiB");
    assert_refused((0..40).fold(json!({}), |inner, _| json!({"items": inner})), "32 levels");
    assert_refused(json!({"anyOf": vec![json!({}); 6000]}), "5000 parts");
    check_json_schema(&json!({"type": "array", "minItems": 1_000_000_000_u64})).unwrap();

    let link = |index: usize| (index.to_string(), json!({"$ref": format!("#/$defs/{}", index + 1)}));
    let mut chain: Map<_, _> = (0..4990).map(link).collect();
    chain.insert("4990".into(), json!({"type": "null"}));
    check_json_schema(&json!({"$defs": chain, "$ref": "#/$defs/0"})).unwrap();
}

#[test]
fn the_keywords_of_a_later_draft_are_enforced_under_an_earlier_one() {
    let schema = json!({"$schema": "http://json-schema.org/draft-04/schema#", "const": 1});
    let body = json!({"response_format": schema_format(schema)});
    let model = TestModel::new("llama");
    assert!(model.play(&body, "1").is_some());
    assert_eq!(model.play(&body, "2"), None);
}

#[test]
fn white_space_is_one_space_or_one_indented_line() {
    let body = json!({"response_format": {"type": "json_object"}});
    let model = TestModel::new("llama");
    for reply in ["{\"a\":1}", " {\"a\": [1, 2]}", "{\n  \"a\": {\n    \"b\": \"   \"\n  }\n}"] {
        assert!(model.play(&body, reply).is_some(), "{reply}");
    }
    for reply in ["   {}", "{  }", "{\n\n}", "{ \n}", &format!("{{\n{}}}", " ".repeat(21)), "{} ", "[]"] {
        assert_eq!(model.play(&body, reply), None, "{reply}");
    }
}

#[test]
fn an_integer_that_a_float_would_round_is_refused_unless_it_is_only_a_wide_bound() {
    assert_refused(json!({"enum": [1, 1_234_567_890_123_456_789_u64]}), "`#/enum` in the schema needs an integer");
    assert_refused(json!({"minimum": 9_007_199_254_740_993_u64}), "`#/minimum` in the schema needs an integer");

    let schema = json!({"type": "integer", "minimum": i64::MIN, "maximum": u64::MAX});
    let body = json!({"response_format": schema_format(json!({"type": "array", "items": schema}))});
    let model = TestModel::new("llama");
    assert!(model.play(&body, "[-9007199254740991, 9007199254740991]").is_some());
    assert_eq!(model.play(&body, "[99999999999999999999]"), None);
}

#[test]
fn the_alternatives_of_a_tagged_union_may_be_references() {
    let tagged = |tag: &str| json!({"type": "object", "properties": {"kind": {"const": tag}}, "required": ["kind"]});
    let union = |second_tag| {
        let definitions = json!({"a": tagged("cat"), "b": tagged(second_tag)});
        json!({"$defs": definitions, "oneOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}]})
    };
    assert_refused(union("cat"), "`oneOf`");

    let body = json!({"response_format": schema_format(union("dog"))});
    let model = TestModel::new("llama");
    assert!(model.play(&body, r#"{"kind": "dog"}"#).is_some());
    assert_eq!(model.play(&body, r#"{"kind": "cow"}"#), None);
}
