//! Reads the text formats of Prometheus and OpenMetrics, one line at a time.

/// A line that gives the value of one series. Only its name has been read, as most lines of a page are not wanted.
pub(crate) struct SeriesLine<'a> {
    pub name: &'a str,
    rest: &'a str,
}

/// The labels and the value of a line.
#[derive(Debug, PartialEq)]
pub(crate) struct SeriesValue<'a> {
    pub labels: Vec<Label<'a>>,
    /// It may be NaN or infinite.
    pub value: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Label<'a> {
    pub name: &'a str,
    pub value: String,
}

/// Returns the lines of a page that are neither blank nor comments.
pub(crate) fn series_lines(page: &str) -> impl Iterator<Item = SeriesLine<'_>> {
    let lines = page.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| {
        let name_length = line.find(['{', ' ', '\t']).unwrap_or(line.len());
        let (name, rest) = line.split_at(name_length);
        SeriesLine { name, rest }
    })
}

/// Returns the names that a page declares or has values of. A server may declare a metric before it has a value.
pub(crate) fn metric_names(page: &str) -> impl Iterator<Item = &str> {
    let declared = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_whitespace().next());
    declared.chain(series_lines(page).map(|line| line.name))
}

impl<'a> SeriesLine<'a> {
    /// Returns `None` if the line is malformed. A timestamp or an exemplar after the value is ignored.
    pub fn parse(&self) -> Option<SeriesValue<'a>> {
        let mut rest = self.rest.trim_start();
        let mut labels = Vec::new();
        if let Some(inside) = rest.strip_prefix('{') {
            rest = inside.trim_start();
            while !rest.starts_with('}') {
                labels.push(take_label(&mut rest)?);
            }
            rest = &rest[1..];
        }
        let value = rest.split_whitespace().next()?.parse().ok()?;
        Some(SeriesValue { labels, value })
    }
}

/// Removes one `name="value"` and the comma after it from the start of `text`.
fn take_label<'a>(text: &mut &'a str) -> Option<Label<'a>> {
    let (name, after_name) = text.split_once('=')?;
    let mut characters = after_name.trim_start().strip_prefix('"')?.chars();
    let mut value = String::new();
    loop {
        match characters.next()? {
            '"' => break,
            '\\' => match characters.next()? {
                'n' => value.push('\n'),
                escaped => value.push(escaped),
            },
            character => value.push(character),
        }
    }
    let rest = characters.as_str().trim_start();
    *text = rest.strip_prefix(',').unwrap_or(rest).trim_start();
    Some(Label { name: name.trim(), value })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    fn parse(line: &str) -> Option<SeriesValue<'_>> {
        series_lines(line).next()?.parse()
    }

    #[test]
    fn a_value_is_read_with_or_without_labels_a_timestamp_and_an_exemplar() {
        for line in [
            "a:b 12",
            "  a:b\t1.2e1\r\n",
            "a:b{} 12.0 1700000000000",
            "a:b { x = \"1\" , } +12",
            "a:b{x=\"1\"} 12 1700000000.5 # {trace_id=\"7\"} 0.5 1700000000",
            "# HELP a:b It has {braces} 3\n\n# TYPE a:b counter\na:b 12\n# EOF",
        ] {
            assert_eq!(series_lines(line).next().unwrap().name, "a:b", "{line}");
            assert_eq!(parse(line).unwrap().value, 12.0, "{line}");
        }
        assert!(parse("a NaN").unwrap().value.is_nan());
        assert_eq!(parse("a +Inf").unwrap().value, f64::INFINITY);
    }

    #[test]
    fn a_label_may_hold_escapes_and_the_characters_of_the_syntax() {
        let series = parse(r#"a{model="x\"} 5, y=\\",note="é\n# z"} 7"#).unwrap();
        let expected =
            [Label { name: "model", value: r#"x"} 5, y=\"#.into() }, Label { name: "note", value: "é\n# z".into() }];
        assert_eq!(series, SeriesValue { labels: expected.into(), value: 7.0 });
    }

    #[test]
    fn a_malformed_line_has_no_value() {
        for line in ["a", "a{", "a{x=1} 2", "a{x=\"1} 2", "a{x=\"1\"}", "a{x=\"1\\", "a two", "<html> <body>"] {
            assert_eq!(parse(line), None, "{line}");
        }
    }

    proptest! {
        #![proptest_config(testing::proptest_config(500))]

        #[test]
        fn a_label_reads_back_as_it_was_written(value in "[a-c{}=\",\\\\ #é\n]{0,12}") {
            let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let line = format!("a{{x=\"{escaped}\"}} 1");
            prop_assert_eq!(&parse(&line).unwrap().labels[0].value, &value);
            for (end, _) in line.char_indices() {
                prop_assert_eq!(parse(&line[..end]), None);
            }
        }
    }
}
