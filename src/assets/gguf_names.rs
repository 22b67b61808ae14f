//! Interprets the names of GGUF files: which are the parts of one model, and which model a tag such as `Q4_K_M` names.

const EXTENSION: &str = ".gguf";
/// The number of digits in each number of `-00001-of-00003`.
const PART_DIGITS: usize = 5;
/// The files with this word in their name hold the image encoder of a model.
const IMAGE_ENCODER_WORD: &str = "mmproj";

/// The name of one part of a split model, such as `model-00002-of-00003.gguf`.
struct PartName<'a> {
    /// The name before the numbers.
    model: &'a str,
    number: usize,
    count: usize,
}

impl<'a> PartName<'a> {
    fn parse(file_name: &'a str) -> Option<Self> {
        let parse_number = |digits: &str| {
            let has_form = digits.len() == PART_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
            digits.parse::<usize>().ok().filter(|_| has_form)
        };
        let (numbered_model, count) = file_name.strip_suffix(EXTENSION)?.rsplit_once("-of-")?;
        let (model, number) = numbered_model.rsplit_once('-')?;
        let part = Self { model, number: parse_number(number)?, count: parse_number(count)? };
        (1..=part.count).contains(&part.number).then_some(part)
    }

    fn with_number(&self, number: usize) -> String {
        format!("{}-{number:0PART_DIGITS$}-of-{:0PART_DIGITS$}{EXTENSION}", self.model, self.count)
    }
}

/// Returns the names of all files of the model that a file belongs to, in order.
pub(crate) fn gguf_part_names(file_name: &str) -> Vec<String> {
    match PartName::parse(file_name) {
        Some(part) => (1..=part.count).map(|number| part.with_number(number)).collect(),
        None => vec![file_name.into()],
    }
}

/// Returns the name of the part that has the metadata.
pub(super) fn first_part_name(file_name: &str) -> String {
    PartName::parse(file_name).map_or_else(|| file_name.into(), |part| part.with_number(1))
}

/// Returns the first file of each GGUF model among `files`.
pub(super) fn model_files(files: &[String]) -> Vec<String> {
    let is_model = |file: &&String| file.ends_with(EXTENSION) && !file.to_lowercase().contains(IMAGE_ENCODER_WORD);
    let mut models: Vec<String> = files.iter().filter(is_model).map(|file| first_part_name(file)).collect();
    models.sort();
    models.dedup();
    models
}

/// Returns the models that a tag names. The tag is a file's whole name; or else the last words of a model's name; or
/// else any of its words. Words are compared without regard to case.
pub(super) fn models_with_tag<'a>(models: &'a [String], tag: &str) -> Vec<&'a str> {
    let whole_name = first_part_name(tag);
    let tag_words = delimited_words(tag);
    let rules: [&dyn Fn(&str) -> bool; 3] =
        [&|model| model == whole_name, &|model| delimited_words(model_name(model)).ends_with(&tag_words), &|model| {
            delimited_words(model_name(model)).contains(&tag_words)
        }];
    let mut matches_by_rule =
        rules.iter().map(|rule| models.iter().map(String::as_str).filter(|model| rule(model)).collect::<Vec<_>>());
    matches_by_rule.find(|matches| !matches.is_empty()).unwrap_or_default()
}

/// Returns a file's name without its extension and the numbers of a part.
fn model_name(file_name: &str) -> &str {
    PartName::parse(file_name).map_or(file_name.trim_end_matches(EXTENSION), |part| part.model)
}

/// Returns a name in lower case, with a hyphen before and after each word. An underscore does not end a word.
fn delimited_words(name: &str) -> String {
    format!("-{}-", name.to_lowercase().replace(['.', '/'], "-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_names_all_parts() {
        assert_eq!(gguf_part_names("a-b-00002-of-00002.gguf"), ["a-b-00001-of-00002.gguf", "a-b-00002-of-00002.gguf"]);
        for whole in ["a.gguf", "a-1-of-2.gguf", "a-00003-of-00002.gguf", "a-00001-of-00002.safetensors"] {
            assert_eq!(gguf_part_names(whole), [whole]);
        }
    }

    #[test]
    fn a_tag_names_whole_words_of_a_model_and_never_its_image_encoder() {
        let files = [
            "README.md",
            "m-1.5B-BF16.gguf",
            "m-1.5B-Q6_K.gguf",
            "m-1.5B-Q6_K_L.gguf",
            "m-1.5B-Q5_0-imatrix.gguf",
            "m-1.5B-Q4_0-imatrix.gguf",
            "m.q4_0.gguf",
            "m-UD-Q4_K_M.gguf",
            "m-Q4_K_M.gguf",
            "mmproj-m-F16.gguf",
            "Q8_0/m-Q8_0-00002-of-00002.gguf",
            "Q8_0/m-Q8_0-00001-of-00002.gguf",
        ];
        let models = model_files(&files.map(String::from));
        for (tag, expected) in [
            ("q6_k", &["m-1.5B-Q6_K.gguf"][..]),
            ("Q4_0", &["m.q4_0.gguf"]),
            ("Q5_0", &["m-1.5B-Q5_0-imatrix.gguf"]),
            ("Q8_0", &["Q8_0/m-Q8_0-00001-of-00002.gguf"]),
            ("Q4_K_M", &["m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf"]),
            ("UD-Q4_K_M", &["m-UD-Q4_K_M.gguf"]),
            ("m-Q4_K_M.gguf", &["m-Q4_K_M.gguf"]),
            ("Q4_K", &[]),
            ("F16", &[]),
        ] {
            assert_eq!(models_with_tag(&models, tag), expected, "{tag}");
        }
    }
}
