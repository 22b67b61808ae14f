//! Routes tokens to experts in the plainest way, in f64.

use crate::engine::program::{RouterSoftmax, Routing};

/// One token's choice of one expert.
#[derive(Clone, Copy)]
pub struct RoutedRow {
    pub expert: usize,
    pub token: usize,
    pub weight: f64,
}

/// Returns the routed rows, ordered by expert and then by token.
pub fn route(logits: &[Vec<f64>], routing: Routing, softmax: RouterSoftmax) -> Vec<RoutedRow> {
    let mut rows = Vec::new();
    for (token, logits) in logits.iter().enumerate() {
        let sum: f64 = logits.iter().map(|logit| logit.exp()).sum();
        let mut choices: Vec<RoutedRow> = (0..routing.experts)
            .map(|expert| RoutedRow { expert, token, weight: logits[expert].exp() / sum })
            .collect();
        choices.sort_by(|left, right| right.weight.total_cmp(&left.weight));
        choices.truncate(routing.per_token);

        if softmax == RouterSoftmax::ChosenExperts {
            let chosen_sum: f64 = choices.iter().map(|choice| choice.weight).sum();
            for choice in &mut choices {
                choice.weight /= chosen_sum;
            }
        }
        rows.extend(choices);
    }
    rows.sort_by_key(|row| row.expert);
    rows
}
