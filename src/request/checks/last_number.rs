//! Finds the last number of a text, however it is written.
//!
//! Numbers stay text, so that long ones lose no digits.

/// What may stand between two groups of three digits, in plain text and in LaTeX.
const GROUP_SEPARATORS: [&str; 6] = [",", "{,}", ",\\!", "\\,", "\u{2009}", "\u{202f}"];
/// What may stand between a minus sign and its digits.
const CURRENCY_CHARACTERS: [char; 5] = ['$', '€', '£', '¥', '\\'];
const MINUS_SIGNS: [char; 2] = ['-', '\u{2212}'];
const FRACTION_COMMANDS: [&str; 3] = ["\\frac{", "\\dfrac{", "\\tfrac{"];
/// A larger exponent is kept as it is written.
const MAX_SHIFT: u32 = 400;
/// What spreadsheets of some countries write within a number, and what this file does not read as a part of one.
const FOREIGN_SEPARATORS: [char; 5] = [',', '.', ' ', '\u{a0}', '\''];

/// A number in a form that is equal for equal numbers, and the text that follows it.
struct Number<'a> {
    digits: String,
    rest: &'a str,
}

/// A number, with the text on each side of it.
struct NumberInText<'a> {
    before: &'a str,
    signed_digits: String,
    after: &'a str,
}

/// Returns the last number without separators or needless zeros, such as `-1000.5` or `3/4`.
pub(super) fn last_number(text: &str) -> Option<String> {
    find_last(text).map(|number| number.signed_digits)
}

/// Returns whether the last number of an expected answer may be only a part of what its author wrote.
///
/// That is so for `0,25` and `12 000`, for the `(3)` and `3-` of accounts, and for an error such as `#DIV/0!`.
pub(super) fn is_last_number_ambiguous(text: &str) -> bool {
    let Some(NumberInText { before, after, .. }) = find_last(text.trim()) else { return false };
    let follows_digits = before
        .strip_suffix(FOREIGN_SEPARATORS)
        .is_some_and(|start| start.ends_with(|last: char| last.is_ascii_digit()));
    let is_alone = !before.contains(char::is_whitespace) && !after.contains(char::is_whitespace);
    let is_marked = before.starts_with('(') || after == "-" || (before.starts_with('#') && after == "!");
    follows_digits || (is_alone && is_marked)
}

fn find_last(text: &str) -> Option<NumberInText<'_>> {
    let mut last = None;
    let mut rest = text;
    while let Some(character) = rest.chars().next() {
        let before = &text[..text.len() - rest.len()];
        // A full stop that ends a word or a sentence is no decimal point.
        let is_full_stop = character == '.' && before.ends_with(|last: char| last == '.' || ends_a_term(last));
        let number = if is_full_stop { None } else { read_fraction(rest).or_else(|| read_decimal(rest)) };
        let Some(number) = number else {
            rest = &rest[character.len_utf8()..];
            continue;
        };
        rest = number.rest;
        if !is_power_of_a_unit(before) {
            let sign = if has_minus_sign(before) && number.digits != "0" { "-" } else { "" };
            last = Some(NumberInText { before, signed_digits: format!("{sign}{}", number.digits), after: rest });
        }
    }
    last
}

fn ends_a_term(character: char) -> bool {
    character.is_ascii_alphanumeric() || ")]}%".contains(character)
}

/// A hyphen that follows a word or a number is part of a range, a date or a name, and is no sign.
fn has_minus_sign(before: &str) -> bool {
    let before_sign = before.trim_end_matches(CURRENCY_CHARACTERS).strip_suffix(MINUS_SIGNS);
    before_sign.is_some_and(|text| !text.ends_with(|last: char| last == '-' || ends_a_term(last)))
}

/// Returns whether the number that follows is like the 2 of `cm^2`.
fn is_power_of_a_unit(before: &str) -> bool {
    let unit = before.strip_suffix('^').or(before.strip_suffix("^{"));
    unit.is_some_and(|unit| unit.ends_with(|last: char| last.is_alphabetic() || last == '}'))
}

/// Reads `3/4` or `\frac{3}{4}` as one number, so that its denominator is not taken for the answer.
fn read_fraction(text: &str) -> Option<Number<'_>> {
    let in_latex = FRACTION_COMMANDS.iter().find_map(|command| text.strip_prefix(command));
    let numerator = read_decimal(in_latex.unwrap_or(text))?;
    let bar = if in_latex.is_some() { "}{" } else { "/" };
    let denominator = read_decimal(numerator.rest.strip_prefix(bar)?)?;
    Some(Number { digits: format!("{}/{}", numerator.digits, denominator.digits), rest: denominator.rest })
}

fn read_decimal(text: &str) -> Option<Number<'_>> {
    let mut whole = leading_digits(text).to_owned();
    let mut rest = &text[whole.len()..];
    if (1..=3).contains(&whole.len()) {
        while let Some(from_group) = next_group(rest) {
            whole += &from_group[..3];
            rest = &from_group[3..];
        }
    }
    let decimals = rest.strip_prefix('.').map_or("", leading_digits);
    if !decimals.is_empty() {
        rest = &rest[1 + decimals.len()..];
    } else if whole.is_empty() {
        return None;
    }

    let exponent = leading_exponent(rest);
    let shift =
        exponent.get(1..).and_then(|power| power.parse().ok()).filter(|shift: &i32| shift.unsigned_abs() <= MAX_SHIFT);
    let digits = match shift {
        Some(shift) => with_point_moved(&whole, decimals, shift),
        None => without_needless_zeros(&whole, decimals) + &exponent.to_lowercase(),
    };
    Some(Number { digits, rest: &rest[exponent.len()..] })
}

/// Writes a number with an exponent as a plain one, so that `1.8E+01` equals `18`.
fn with_point_moved(whole: &str, decimals: &str, shift: i32) -> String {
    let zeros = "0".repeat(shift.unsigned_abs() as usize);
    let padded = format!("{zeros}{whole}{decimals}{zeros}");
    let (whole, decimals) = padded.split_at((zeros.len() + whole.len()).saturating_add_signed(shift as isize));
    without_needless_zeros(whole, decimals)
}

fn without_needless_zeros(whole: &str, decimals: &str) -> String {
    let whole = Some(whole.trim_start_matches('0')).filter(|digits| !digits.is_empty()).unwrap_or("0");
    match decimals.trim_end_matches('0') {
        "" => whole.into(),
        decimals => format!("{whole}.{decimals}"),
    }
}

/// Returns the text from the next group of exactly three digits, if a separator and such a group come next.
fn next_group(text: &str) -> Option<&str> {
    let mut candidates = GROUP_SEPARATORS.iter().filter_map(|separator| text.strip_prefix(separator));
    candidates.find(|candidate| leading_digits(candidate).len() == 3)
}

fn leading_digits(text: &str) -> &str {
    &text[..text.bytes().take_while(u8::is_ascii_digit).count()]
}

/// Returns the `e-7` of `1e-7`, which is no number of its own.
fn leading_exponent(text: &str) -> &str {
    let Some(signed) = text.strip_prefix(['e', 'E']) else { return "" };
    let unsigned = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    match leading_digits(unsigned).len() {
        0 => "",
        count => &text[..text.len() - unsigned.len() + count],
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_last_number_is_found_however_it_is_written() {
        for (text, expected) in [
            ("3 and then 1,000 eggs", "1000"),
            ("1,234,567.50kg", "1234567.5"),
            ("It costs $18.00.", "18"),
            ("It is 18.", "18"),
            ("**018**", "18"),
            (r"$\boxed{18}$", "18"),
            (r"\boxed{\$1{,}000}", "1000"),
            (r"70,\!000", "70000"),
            ("1,2,3", "3"),
            ("12,3456", "3456"),
            ("2024,100", "100"),
            ("about .50", "0.5"),
            ("She is done.5 remain", "5"),
            ("so...5", "5"),
            ("100", "100"),
            ("25%", "25"),
            ("x = -3", "-3"),
            ("-3", "-3"),
            ("a loss of -$1,200", "-1200"),
            ("$-5", "-5"),
            (r"\boxed{-10}", "-10"),
            ("\u{2212}7 °C", "-7"),
            ("-0.0", "0"),
            ("- 5", "5"),
            ("5-10 apples", "10"),
            ("$5-$10", "10"),
            ("on 2024-01-18", "18"),
            ("COVID-19", "19"),
            ("the answer--5", "5"),
            ("3/4 of it", "3/4"),
            (r"-\frac{3}{4}", "-3/4"),
            ("$18/day", "18"),
            (r"18 cm^2, or 18 \text{m}^{2}", "18"),
            ("1e-7", "0.0000001"),
            ("1.8E+01", "18"),
            ("2.5e3", "2500"),
            ("1e999", "1e999"),
            ("18eggs", "18"),
            ("答案是18。", "18"),
            ("12345678901234567891", "12345678901234567891"),
        ] {
            assert_eq!(last_number(text).as_deref(), Some(expected), "{text}");
        }
        assert_eq!(last_number("eighteen. -, $ \\frac{"), None);
    }

    #[test]
    fn a_number_in_another_countrys_form_is_ambiguous() {
        for text in
            ["0,25", "1234,5 kg", "12 000", "12\u{a0}000", "1'000", "1.234,50", "1.234.567", "(3)", "3-", "#DIV/0!"]
        {
            assert!(is_last_number_ambiguous(text), "{text}");
        }
        for text in ["1,000.5", "-$3", "18 eggs", "9 * 2 = 18\n#### 18", "So x = 5 (or 6)", "3/4", "none"] {
            assert!(!is_last_number_ambiguous(text), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// A frozen population stores the number that was found, and it is read again from there.
        #[test]
        fn a_number_that_was_found_is_its_own_last_number(text in r"[0-9,./eE$é^ {}\\+-]{0,16}") {
            if let Some(number) = last_number(&text) {
                prop_assert_eq!(last_number(&number), Some(number));
            }
        }
    }
}
