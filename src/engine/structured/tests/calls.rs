//! Plays written replies in each family's format, and checks what is accepted and how it is divided.

use serde_json::{Value, json};

use super::support::{TEMPLATES, TestModel, schema_format, tool};

fn tools() -> Value {
    let properties = json!({"town": {"type": "string", "title": "Town"}, "days": {"type": "integer", "maximum": 7}});
    json!([tool("weather", json!({"properties": properties, "required": ["town"]})), tool("time", Value::Null)])
}

/// Returns a call of `weather` in a template's format, which a call of `time` follows if that format has several.
fn calls(template: &str) -> &'static str {
    match template {
        "hermes" => concat!(
            "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"town\": \"é \\\"}\\n<\", \"days\": 3}}\n</tool_call>\n",
            "<tool_call>\n{\"name\": \"time\", \"arguments\": {}}\n</tool_call>",
        ),
        "qwen-xml" => concat!(
            "<tool_call>\n<function=weather>\n<parameter=town>\né \"}\n<\n</parameter>\n<parameter=days>\n3\n</parameter>\n",
            "</function>\n</tool_call>\n<tool_call>\n<function=time>\n</function>\n</tool_call>",
        ),
        "llama" => r#"<|python_tag|>{"name": "weather", "parameters": {"town": "é \"}\n<", "days": 3}}"#,
        "mistral-list" => concat!(
            r#"[TOOL_CALLS] [{"name": "weather", "arguments": {"town": "é \"}\n<", "days": 3}}, "#,
            r#"{"name": "time", "arguments": {}}]"#,
        ),
        _ => r#"[TOOL_CALLS]weather[ARGS]{"town": "é \"}\n<", "days": 3}[TOOL_CALLS]time[ARGS]{}"#,
    }
}

fn expected_calls(template: &str) -> Value {
    let weather = json!(["weather", {"town": "é \"}\n<", "days": 3}]);
    if template == "llama" { json!([weather]) } else { json!([weather, ["time", {}]]) }
}

#[test]
fn the_calls_of_each_family_are_read_whether_or_not_they_are_forced() {
    for template in TEMPLATES {
        let model = TestModel::new(template);
        for choice in ["auto", "required"] {
            let body = json!({"tools": tools(), "tool_choice": choice});
            assert_eq!(model.play(&body, calls(template)), Some(json!(["", "", expected_calls(template)])));
        }
    }
}

#[test]
fn text_may_come_instead_of_calls_or_before_them_unless_they_are_forced() {
    let text = "Is 1 < 2? [TOOL <tool_";
    for template in TEMPLATES {
        let model = TestModel::new(template);
        let auto = json!({"tools": tools()});
        for answer in [text, "", r#"{"name": "Alby"}"#, r#"{"name": "wea"#] {
            assert_eq!(model.play(&auto, answer), Some(json!(["", answer, []])));
            assert_eq!(model.play(&json!({"tools": tools(), "tool_choice": "required"}), answer), None);
        }
        if template != "llama" {
            let reply = format!("{text}{}", calls(template));
            assert_eq!(model.play(&auto, &reply), Some(json!(["", text, expected_calls(template)])));
            assert_eq!(model.play(&auto, &reply.replace("weather", "climate")), None);
        }
    }
}

#[test]
fn only_forced_and_strict_calls_are_held_to_their_schema() {
    let mut strict_tools = tools();
    strict_tools[0]["function"]["strict"] = true.into();
    for template in TEMPLATES {
        let model = TestModel::new(template);
        let too_many_days = calls(template).replace('3', "8");
        assert!(model.play(&json!({"tools": tools()}), &too_many_days).is_some());
        assert_eq!(model.play(&json!({"tools": strict_tools}), &too_many_days), None);
        assert_eq!(model.play(&json!({"tools": tools(), "tool_choice": "required"}), &too_many_days), None);
    }
}

#[test]
fn a_named_function_and_serial_calls_allow_one_call() {
    let model = TestModel::new("hermes");
    let (weather, time) = calls("hermes").split_at(calls("hermes").rfind("<tool_call>").unwrap());
    let weather = weather.trim_end();
    let serial = json!({"tools": tools(), "parallel_tool_calls": false});
    let named = json!({"tools": tools(), "tool_choice": {"type": "function", "function": {"name": "weather"}}});
    for body in [&serial, &named] {
        assert!(model.play(body, weather).is_some());
        assert_eq!(model.play(body, calls("hermes")), None);
    }
    assert!(model.play(&serial, time).is_some());
    assert_eq!(model.play(&named, time), None);
}

#[test]
fn any_text_may_follow_the_calls_if_the_end_token_is_ignored() {
    for template in TEMPLATES {
        let reply = format!("{}More.", calls(template));
        let model = TestModel::new(template);
        let played = model.play(&json!({"tools": tools(), "ignore_eos": true}), &reply);
        assert_eq!(played, Some(json!(["", "More.", expected_calls(template)])));
        assert_eq!(model.play(&json!({"tools": tools()}), &reply), None);
    }
}

#[test]
fn reasoning_is_free_where_the_template_opens_it_or_leaves_it_to_the_model() {
    let body = |is_thinking: Value| json!({"response_format": {"type": "json_object"}, "chat_template_kwargs": {"enable_thinking": is_thinking}});
    let thought = "Maybe <tool_call> or {";
    let divided = Some(json!([thought, "{}", []]));

    let opens_it = TestModel::new("qwen-xml");
    assert_eq!(opens_it.play(&body(true.into()), &format!("{thought}</think>\n\n{{}}")), divided);
    assert_eq!(opens_it.play(&body(true.into()), "{}"), None);

    let leaves_it = TestModel::new("hermes");
    let reply = format!("<think>{thought}</think>\n\n{{}}");
    assert_eq!(leaves_it.play(&body(Value::Null), &reply), divided);
    assert_eq!(leaves_it.play(&body(Value::Null), "{}"), Some(json!(["", "{}", []])));
    assert_eq!(leaves_it.play(&body(false.into()), &reply), None);
    assert_eq!(TestModel::new("llama").play(&body(Value::Null), &reply), None);

    let with_calls = format!("<think>{thought}</think>\n\n{}", calls("hermes"));
    let played = leaves_it.play(&json!({"tools": tools()}), &with_calls);
    assert_eq!(played, Some(json!([thought, "", expected_calls("hermes")])));
}

#[test]
fn a_reply_with_tools_and_a_format_is_either_calls_or_json() {
    let body = json!({"tools": tools(), "response_format": schema_format(json!({"type": "array"}))});
    for template in ["hermes", "qwen-xml", "mistral-list", "mistral-args"] {
        let model = TestModel::new(template);
        let answer = r#"["<tool_call>[TOOL_CALLS]"]"#;
        assert_eq!(model.play(&body, answer), Some(json!(["", answer, []])));
        assert_eq!(model.play(&body, calls(template)), Some(json!(["", "", expected_calls(template)])));
        assert_eq!(model.play(&body, "Hello"), None);
    }
    assert!(TestModel::new("llama").matcher(&body).is_err());
}

#[test]
fn a_tagged_value_gets_the_type_of_its_schema() {
    let model = TestModel::new("qwen-xml");
    let nullable = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
    for (schema, written, expected) in [
        (json!({"type": "string"}), "12", json!("12")),
        (json!({"type": "string"}), "", json!("")),
        (json!({"type": "string"}), "\n a\n", json!("\n a\n")),
        (nullable.clone(), "12", json!("12")),
        (nullable, "None", json!(null)),
        (json!({"type": "boolean"}), "True", json!(true)),
        (json!({"type": "array", "uniqueItems": true}), "[1, {\"a\": 2}]", json!([1, {"a": 2}])),
        (json!({"type": "integer"}), "a few", json!("a few")),
    ] {
        let body = json!({"tools": [tool("f", json!({"properties": {"x": schema}}))]});
        let reply =
            format!("<tool_call>\n<function=f>\n<parameter=x>\n{written}\n</parameter>\n</function>\n</tool_call>");
        assert_eq!(model.play(&body, &reply), Some(json!(["", "", [["f", {"x": expected}]]])));
    }
}

#[test]
fn only_a_template_that_needs_short_ids_gets_other_ones() {
    let adapted = |template: &str| {
        let fields = json!({"tool_call_id": "call_1", "tool_calls": [{"id": "call_1"}, {"id": "call_2"}]});
        let mut fields = fields.as_object().unwrap().clone();
        TestModel::new(template).compiler.adapt_to_template(&mut fields);
        fields
    };
    assert_eq!(adapted("hermes")["tool_call_id"], "call_1");
    let fields = adapted("mistral-list");
    assert_eq!(fields["tool_call_id"].as_str().unwrap().len(), 9);
    assert_eq!(fields["tool_call_id"], fields["tool_calls"][0]["id"]);
    assert_ne!(fields["tool_call_id"], fields["tool_calls"][1]["id"]);
}

#[test]
fn hundreds_of_forced_tools_compile() {
    let numbered = |index: usize| tool(&format!("f{index}"), json!({"properties": {"x": {"const": index}}}));
    let body = json!({"tools": (0..512).map(numbered).collect::<Value>(), "tool_choice": "required"});
    let reply = "<tool_call>\n{\"name\": \"f511\", \"arguments\": {\"x\": 511}}\n</tool_call>";
    assert_eq!(TestModel::new("hermes").play(&body, reply), Some(json!(["", "", [["f511", {"x": 511}]]])));
}
