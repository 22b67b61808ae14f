//! Rewrites a grammar that kbnf has simplified, so that kbnf can safely compact its parser's state.
//!
//! Compaction makes states repeat, so that their masks are found in the cache. But where one rule ends another, it
//! moves the inner rule's start back to the outer rule's, and records that the inner rule completes the outer one from
//! there. That record also captures any other use of the inner rule that began there, so kbnf accepts the wrong text
//! or hangs. A rule that ends with itself needs no record, and is safe.
//!
//! kbnf takes this shortcut (Leo's optimization) only if a single alternative is waiting for the inner rule. So each
//! alternative that ends with another rule is listed twice.

use std::{collections::HashMap, fmt::Debug};

/// A rule with more symbols than this is not inlined, which limits the growth of the grammar.
const MAX_INLINED_SYMBOLS: usize = 64;

/// The alternatives of one rule. The symbols are generic because kbnf does not export their type.
type RuleBody<S> = Vec<Vec<S>>;

/// Returns rules that match the same strings and are safe to compact. `ids` holds kbnf's id for each rule.
pub(super) fn make_safe_to_compact<S: Clone + Debug>(rules: &[RuleBody<S>], ids: &[impl Debug]) -> Vec<RuleBody<S>> {
    // A symbol's variants cannot be named here, so a rule's name is recognized by its debug text.
    let indices: HashMap<String, usize> =
        ids.iter().enumerate().map(|(index, id)| (format!("Nonterminal({id:?})"), index)).collect();
    let last_rule = |alternative: &[S]| indices.get(&format!("{:?}", alternative.last()?)).copied();

    let mut safe_rules = Vec::new();
    for rule in 0..rules.len() {
        let mut body = inline_mutual_recursion(rules, rule, last_rule);
        let mut copies = body.clone();
        copies.retain(|alternative| last_rule(alternative).is_some_and(|last| last != rule));
        body.extend(copies);
        safe_rules.push(body);
    }
    safe_rules
}

/// Returns a rule's alternatives, with each last rule inlined if it can end with this rule in turn.
///
/// A list like `a ::= 'x' (',' a)?;` then ends with itself, so it keeps the shortcut and its states repeat.
fn inline_mutual_recursion<S: Clone>(
    rules: &[RuleBody<S>],
    rule: usize,
    last_rule: impl Fn(&[S]) -> Option<usize>,
) -> RuleBody<S> {
    let mut body = Vec::new();
    for alternative in &rules[rule] {
        if let Some(last) = last_rule(alternative)
            && last != rule
            && rules[last].iter().flatten().nth(MAX_INLINED_SYMBOLS).is_none()
            && rules[last].iter().any(|ending| last_rule(ending) == Some(rule))
        {
            let prefix = &alternative[..alternative.len() - 1];
            body.extend(rules[last].iter().map(|ending| [prefix, ending].concat()));
        } else {
            body.push(alternative.clone());
        }
    }
    body
}
