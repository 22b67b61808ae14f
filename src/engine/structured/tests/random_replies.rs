//! Draws replies at random from what the grammars allow, and holds them to an independent validator.

use serde_json::{Value, json};

use super::support::{END_TOKEN, TEMPLATES, TestModel, schema_format, tool};
use crate::{
    engine::{grammar::MatchState, structured::ReplyParts},
    random::RandomStream,
    request::{JsonRules, SchemaCache},
};

fn schema() -> Value {
    json!({
        "type": "object",
        "$defs": {"point": {"type": "array", "items": {"type": "integer", "minimum": -9, "maximum": 99}, "maxItems": 3}},
        "properties": {
            "text": {"type": "string", "description": "Any text."},
            "short": {"type": "string", "minLength": 2, "maxLength": 5},
            "code": {"type": "string", "pattern": "^[a-c]{2}$"},
            "unit": {"type": "string", "enum": ["C", "12", "C\"F"]},
            "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "count": {"type": "integer", "minimum": 0, "maximum": 500},
            "point": {"$ref": "#/$defs/point"},
            "flag": {"type": "boolean"},
        },
        "required": ["short", "unit", "count", "point"],
        "additionalProperties": false,
    })
}

/// Draws a whole reply. At some positions it also checks that both ways to ask for a token agree.
fn draw_reply(model: &TestModel, body: &Value, seed: u64) -> ReplyParts {
    let mut random = RandomStream::new(seed, "reply", &[]);
    let mut matcher = model.matcher(body).unwrap();
    let mut parts = ReplyParts::default();
    loop {
        let allowed = matcher.allowed_tokens().unwrap();
        if random.below(8) == 0 {
            for id in 0..TestModel::VOCABULARY_SIZE as u32 {
                assert_eq!(matcher.allows(id).unwrap(), allowed.contains(&id), "token {id} after {parts:?}");
            }
        }
        // The long tokens and the end token are preferred, as they close the parts of a reply.
        let long: Vec<u32> = allowed.iter().copied().filter(|&id| id >= END_TOKEN).collect();
        let prefers_long = !long.is_empty() && random.below(2) == 0;
        let id = *random.choose(if prefers_long { &long } else { &allowed });
        let state = matcher.accept(id).unwrap();
        let text = matcher.take_text();
        if state == MatchState::Complete {
            parts.append(matcher.divide_last(&text));
            return parts;
        }
        parts.append(matcher.divide(&text));
    }
}

#[test]
fn random_json_fits_its_schema() {
    let model = TestModel::new("hermes");
    for schema in [schema(), json!({"type": "integer", "maximum": 50, "minimum": 1}), json!({"enum": ["a", null]})] {
        let body = json!({"response_format": schema_format(schema)});
        let rules = JsonRules::of_body(&body, &SchemaCache::default()).unwrap();
        for seed in 0..15 {
            let reply = draw_reply(&model, &body, seed);
            assert!(rules.accepts(&reply.answer, &[]), "{reply:?}");
        }
    }
}

#[test]
fn random_forced_calls_of_each_family_fit_their_tools() {
    let body = json!({"tools": [tool("f", schema()), tool("f2", Value::Null)], "tool_choice": "required"});
    let rules = JsonRules::of_body(&body, &SchemaCache::default()).unwrap();
    for template in TEMPLATES {
        let model = TestModel::new(template);
        for seed in 0..15 {
            let reply = draw_reply(&model, &body, seed);
            assert!(reply.has_whole_calls && reply.answer.is_empty(), "{template}: {reply:?}");
            assert!(rules.accepts("", &reply.calls), "{template}: {reply:?}");
        }
    }
}
