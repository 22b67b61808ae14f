//! Writes the full report, which is folded below the overview. What a reader can best do without comes last.

use super::syntax::{ListItem, Markdown, escape};
use crate::{
    analysis::Summary,
    report::{
        answer::Answer,
        case_table::{CaseColumns, case_table},
        changes::comparison_table,
        detail::Detail,
        messages,
        properties::run_properties,
        server_tables::{ShownSettings, server_change_table, server_settings_table, server_table},
        tables::{detail_tables, error_table, gate_table, search_table},
    },
};

/// A table has at most this many rows, so that it leaves room for the next ones.
const MAX_ROWS: usize = 250;

pub(super) fn details(summary: &Summary) -> Markdown {
    let answer = Answer::new(summary);
    let mut markdown = Markdown::default();
    let properties = run_properties(summary);
    markdown.block(properties.iter().map(|(label, value)| format!("- {}: {}\n", escape(label), escape(value))));

    let mut remarks = ListItem::each("Problem", answer.problems);
    remarks.extend(ListItem::each("Finding", messages::findings(summary, Detail::suited_to(summary))));
    remarks.extend(ListItem::each("Warning", messages::warnings_beside_answer(summary)));
    if !remarks.is_empty() {
        markdown.block(["### Findings and warnings\n".into()]);
        markdown.list(&remarks);
    }

    markdown.titled_table(&answer.table.limited_to(MAX_ROWS));
    for choice in &answer.best_choices {
        markdown.paragraph(choice);
    }

    let mut tables = vec![
        server_table(summary),
        server_settings_table(summary, ShownSettings::Distinguishing),
        server_change_table(summary),
        search_table(summary),
        gate_table(&summary.gates),
        error_table(summary),
        case_table(summary, CaseColumns::Figures),
        comparison_table(summary),
    ];
    tables.extend(detail_tables(summary));
    for table in tables {
        markdown.titled_table(&table.limited_to(MAX_ROWS));
    }
    markdown
}
