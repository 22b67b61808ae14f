//! Lists the ways in which the families of models write a tool call.

/// The text around the names and the arguments of a reply's calls.
///
/// The calls are written as `marker`, one of the `openings`, a call, any more calls each after a `separator`, and `end`.
/// A call is the tool's name, `after_name`, the arguments and `after_arguments`.
#[derive(Debug, PartialEq)]
pub(super) struct CallSyntax {
    /// This announces the calls, wherever it stands. A syntax without one has its call at the start of the reply.
    pub marker: Option<&'static str>,
    pub openings: &'static [&'static str],
    pub after_name: &'static str,
    pub arguments: ArgumentSyntax,
    pub after_arguments: &'static str,
    /// A syntax without a separator has only one call in a reply.
    pub separator: Option<&'static str>,
    pub end: &'static str,
    /// The chat template refuses the id of a call unless it has nine letters and digits.
    pub needs_short_ids: bool,
    /// The syntax is recognized by these texts, all of which a rendered call has.
    signs: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ArgumentSyntax {
    JsonObject,
    /// Each argument is `<parameter=NAME>`, its value on lines of its own, and `</parameter>`.
    ParameterTags,
}

/// Qwen2, Qwen2.5, Qwen3 and the Hermes models write this.
pub(super) const HERMES: CallSyntax = CallSyntax {
    marker: Some("<tool_call>"),
    openings: &["\n{\"name\": \""],
    after_name: "\", \"arguments\": ",
    arguments: ArgumentSyntax::JsonObject,
    after_arguments: "}\n</tool_call>",
    separator: Some("\n<tool_call>\n{\"name\": \""),
    end: "",
    needs_short_ids: false,
    signs: &["<tool_call>", "\"arguments\":"],
};

/// Qwen3.5 and Qwen3-Coder write this.
pub(super) const QWEN_XML: CallSyntax = CallSyntax {
    openings: &["\n<function="],
    after_name: ">\n",
    arguments: ArgumentSyntax::ParameterTags,
    after_arguments: "</function>\n</tool_call>",
    separator: Some("\n<tool_call>\n<function="),
    signs: &["<tool_call>", "<function=", "<parameter="],
    ..HERMES
};

/// Llama 3.1 to 3.3 write this.
pub(super) const LLAMA: CallSyntax = CallSyntax {
    marker: None,
    openings: &[
        "{\"name\": \"",
        "{\"type\": \"function\", \"name\": \"",
        "<|python_tag|>{\"name\": \"",
        "<|python_tag|>{\"type\": \"function\", \"name\": \"",
    ],
    after_name: "\", \"parameters\": ",
    after_arguments: "}",
    separator: None,
    signs: &["<|start_header_id|>", "{\"name\": \"", "\", \"parameters\": {"],
    ..HERMES
};

/// Mistral 7B v0.3 and Mistral Nemo write this. Only the first has a space after the marker.
pub(super) const MISTRAL_LIST: CallSyntax = CallSyntax {
    marker: Some("[TOOL_CALLS]"),
    openings: &["[{\"name\": \"", " [{\"name\": \""],
    after_arguments: "}",
    separator: Some(", {\"name\": \""),
    end: "]",
    needs_short_ids: true,
    signs: &["[TOOL_CALLS]", "\"arguments\":"],
    ..HERMES
};

/// Mistral's models write this since Mistral Small 3.2.
pub(super) const MISTRAL_ARGS: CallSyntax = CallSyntax {
    openings: &[""],
    after_name: "[ARGS]",
    after_arguments: "",
    separator: Some("[TOOL_CALLS]"),
    end: "",
    signs: &["[TOOL_CALLS]", "[ARGS]"],
    ..MISTRAL_LIST
};

impl CallSyntax {
    /// Returns the syntax of the call in a conversation that a chat template has rendered.
    pub fn recognize(rendered: &str) -> Option<&'static Self> {
        let syntaxes = [&QWEN_XML, &HERMES, &MISTRAL_ARGS, &MISTRAL_LIST, &LLAMA];
        syntaxes.into_iter().find(|syntax| syntax.signs.iter().all(|sign| rendered.contains(sign)))
    }
}
