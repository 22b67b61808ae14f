//! Generates the prompt of an exact length for any position in a population.

use std::collections::BTreeSet;

use crate::{
    error::{Error, Result},
    random::{RandomStream, stable_exp},
    request::{BatchShape, Message, Prompt},
    spec::{CorpusFile, Length, LengthBounds, PrefixShare, Shape},
    workload::{
        compose::{Corpus, CorpusPrefix, PrefixPermutation, PromptWrapper, WordId, WordList},
        context::SourceContext,
        entry::{Entry, EntryMetadata, PrefixGroup},
        prefix_groups,
    },
};

/// The most prefix lengths at which a corpus's shared passage is checked. The lengths come from the spec's ranges, so
/// that they do not depend on the number of entries.
const MAX_CHECKED_PREFIX_LENGTHS: usize = 512;

/// An entry's position in the population. A generated entry depends on its position, and not on the number of entries.
#[derive(Clone, Copy)]
pub(super) struct EntryPosition {
    pub slice: usize,
    /// Whether the entry is measured, as opposed to sent during warm-up.
    pub is_measured: bool,
    /// The entry's index among the slice's warm-up entries, or among its measured ones.
    pub index: usize,
}

/// Where the text of the prompts comes from. Every shared prefix is the first so many tokens of its group's prefix.
pub(super) enum TextSource {
    /// Random words. Each of `prefixes` has one word more than the longest shared prefix.
    Words { word_list: WordList, prefixes: Vec<Vec<WordId>> },
    /// Passages of a file. There are `prefixes` only if the prompts share any.
    Corpus { corpus: Corpus, prefixes: Vec<CorpusPrefix> },
}

/// Generates the entry for any position.
pub(super) struct EntryGenerator<'a> {
    seed: u64,
    shapes: Vec<Shape>,
    /// The spec's `prefix_sharing`.
    prefix_share: Option<PrefixShare>,
    /// The spec's `shared_system_content`.
    system_share: Option<PrefixShare>,
    /// The number of distinct prefixes or system messages.
    pub group_count: u32,
    /// The batch that neighbouring entries are joined into, for embeddings and rerank.
    batch: Option<BatchShape>,
    query_tokens: Length,
    /// The tokens of a system message that comes on top of the drawn length, as that of a session does.
    added_system_tokens: u32,
    pub wrapper: PromptWrapper<'a>,
    pub text_source: TextSource,
}

impl<'a> EntryGenerator<'a> {
    pub fn new(context: SourceContext<'a>, corpus: Option<&CorpusFile>, added_system_tokens: u32) -> Result<Self> {
        let SourceContext { spec, tokenizer, .. } = context;
        let shapes = spec.source.shapes();
        let wrapper = PromptWrapper::new(tokenizer, spec.text_prompt_kind())?;
        let prefix_share = spec.source.prefix_sharing().map(PrefixShare::from);
        let system_share = spec.source.shared_system_content();
        let batch = spec.batch_shape();
        let query_tokens = spec.source.query_tokens();

        let mut input_bounds: Vec<LengthBounds> = shapes.iter().map(|shape| shape.input_tokens.bounds()).collect();
        if batch.is_some_and(|batch| batch.has_query) {
            input_bounds.push(query_tokens.bounds());
        }
        let min_input_length = input_bounds.iter().map(|bounds| bounds.min).min().unwrap_or(0);
        let max_input_length = input_bounds.iter().map(|bounds| bounds.max).max().unwrap_or(0);
        check_template_fits(&wrapper, min_input_length, prefix_share)?;

        // The template's leading tokens count as shared, so only the rest of a prefix has to be generated.
        let share = prefix_share.or(system_share);
        let prefix_length = |input_length: u32| match share {
            Some(share) => (share.shared_tokens(input_length) as usize).saturating_sub(wrapper.leading_tokens),
            None => 0,
        };

        let group_count = share.map_or(1, PrefixShare::group_count);
        let groups = prefix_groups::PrefixGroups {
            seed: spec.seed,
            count: group_count,
            min_tokens: prefix_length(min_input_length),
            max_tokens: prefix_length(max_input_length),
        };
        let text_source = if let Some(settings) = corpus {
            let longest_text = max_input_length.max(added_system_tokens);
            let corpus = Corpus::read(settings, tokenizer, longest_text as usize - wrapper.template_tokens)?;
            let mut prefixes = Vec::new();
            if share.is_some() {
                let lengths =
                    input_bounds.iter().flat_map(|bounds| bounds.min..=bounds.max).map(prefix_length).collect();
                prefixes = groups.cut_from_corpus(&corpus, &lengths_to_check(&lengths), &wrapper)?;
            }
            TextSource::Corpus { corpus, prefixes }
        } else {
            let word_list = WordList::new(tokenizer)?;
            if share.is_some() {
                word_list.require_one_token_per_word("a shared prefix")?;
            }
            let prefixes = groups.draw_words(&word_list)?;
            TextSource::Words { word_list, prefixes }
        };
        Ok(Self {
            seed: spec.seed,
            shapes,
            prefix_share,
            system_share,
            group_count,
            batch,
            query_tokens,
            added_system_tokens,
            wrapper,
            text_source,
        })
    }

    fn total_weight(&self) -> f64 {
        self.shapes.iter().map(|shape| shape.weight).sum()
    }

    pub fn entry(&self, position: EntryPosition) -> Result<Entry> {
        let shape = self.draw_shape(position);
        let is_query =
            self.batch.is_some_and(|batch| batch.has_query && position.index.is_multiple_of(batch.text_count()));
        let input_tokens = if is_query { self.query_tokens } else { shape.input_tokens };
        let input_length = self.draw_length(input_tokens, "input_tokens", position) + self.added_system_tokens;
        let output_length = shape.output_tokens.map_or(0, |length| self.draw_length(length, "output_tokens", position));
        let shared_length =
            self.prefix_share.or(self.system_share).map_or(0, |share| share.shared_tokens(input_length));

        let prompt = self.prompt(position, input_length as usize, shared_length as usize)?;
        let phase_letter = if position.is_measured { 'm' } else { 'w' };
        let name = format!("s{}-{phase_letter}{}", position.slice, position.index);
        let reusable_length = shared_length.max(self.wrapper.leading_tokens as u32);
        let metadata = EntryMetadata {
            input_length,
            shared_length,
            reusable_length,
            prefix_group: (shared_length > 0).then(|| PrefixGroup::from_index(self.group(position))),
            is_generated: true,
            ..EntryMetadata::default()
        };
        Ok(Entry::new(&name, prompt, output_length, metadata))
    }

    /// Returns a stream for drawing lengths. It leaves out the slice, so every case sees the same sequence of lengths.
    pub fn length_stream(&self, label: &str, position: EntryPosition) -> RandomStream {
        RandomStream::new(self.seed, label, &[position.is_measured.into(), position.index as u64])
    }

    /// Returns the index of the prefix that an entry starts with.
    fn group(&self, position: EntryPosition) -> usize {
        prefix_groups::group_of(self.seed, self.group_count, position.index)
    }

    /// Draws one of the shapes by weight.
    pub fn draw_shape(&self, position: EntryPosition) -> &Shape {
        let (last, others) = self.shapes.split_last().expect("the schema asks for a shape");
        if others.is_empty() {
            return last;
        }
        let mut remaining_weight = self.length_stream("shape", position).unit_interval() * self.total_weight();
        for shape in others {
            remaining_weight -= shape.weight;
            if remaining_weight < 0.0 {
                return shape;
            }
        }
        last
    }

    pub fn draw_length(&self, length: Length, label: &str, position: EntryPosition) -> u32 {
        let LengthBounds { min, max } = length.bounds();
        match length {
            Length::Fixed(tokens) => tokens.0,
            Length::Uniform { .. } => self.length_stream(label, position).between(min, max),
            Length::Normal { mean, stddev, .. } => self.length_stream(label, position).normal(mean, stddev, min, max),
            Length::LogNormal { median, sigma, .. } => {
                self.length_stream(label, position).log_normal(median, sigma, min, max)
            }
        }
    }

    fn prompt(&self, position: EntryPosition, input_length: usize, shared_length: usize) -> Result<Prompt> {
        if self.system_share.is_some() {
            let system = Message::new("system", self.prefix_text(position, shared_length)?);
            let user = Message::new("user", self.user_text(position, input_length - shared_length, None)?);
            return Ok(Prompt::Chat(vec![system, user]));
        }
        let shared_tokens = self.prefix_share.map(|_| shared_length - self.wrapper.leading_tokens);
        // A text that follows a prefix starts by spelling out its index. That keeps even very short inputs distinct.
        let shared_tokens = shared_tokens.or(self.batch.map(|_| 0));
        self.wrapper.wrap(self.user_text(position, input_length, shared_tokens)?)
    }

    /// Returns the first `length` tokens of an entry's shared prefix.
    fn prefix_text(&self, position: EntryPosition, length: usize) -> Result<String> {
        let group = self.group(position);
        match &self.text_source {
            TextSource::Words { word_list, prefixes } => {
                Ok(word_list.join(&prefixes[group][..word_list.word_count(length)]))
            }
            TextSource::Corpus { corpus, prefixes } => corpus.prefix_text(&prefixes[group], length, &self.wrapper),
        }
    }

    /// Returns a user's text that has `prompt_tokens` once it is wrapped, and starts with `shared_tokens` of the prefix.
    pub fn user_text(
        &self,
        position: EntryPosition,
        prompt_tokens: usize,
        shared_tokens: Option<usize>,
    ) -> Result<String> {
        let wrapper = &self.wrapper;
        let phase = u32::from(position.is_measured);
        let index = position.index as u64;
        let stream = &mut RandomStream::new(self.seed, "text", &[position.slice as u64, phase.into(), index]);
        let permutation = PrefixPermutation { seed: self.seed, group: 2 * position.slice as u32 + phase, index };

        match &self.text_source {
            TextSource::Words { word_list, prefixes } => {
                let prefix = &prefixes[self.group(position)];
                let mut words = Vec::new();
                if let Some(shared) = shared_tokens.map(|tokens| word_list.word_count(tokens)) {
                    words.extend_from_slice(&prefix[..shared]);
                    // The text must not go on with the prefix's next word, or it would share more than it should.
                    let next_prefix_word = prefix[shared];
                    let max_words = word_list.word_count(prompt_tokens - wrapper.template_tokens);
                    word_list.append_index_words(&mut words, permutation, next_prefix_word, max_words);
                }
                word_list.complete_text(words, stream, prompt_tokens, wrapper)
            }
            TextSource::Corpus { corpus, prefixes } => match (prefixes.get(self.group(position)), shared_tokens) {
                (Some(prefix), Some(shared)) => {
                    corpus.text_with_prefix(prefix, shared, permutation, stream, prompt_tokens, wrapper)
                }
                _ => corpus.text(permutation, stream, prompt_tokens, wrapper),
            },
        }
    }
}

pub(super) fn mean_length(length: Length) -> f64 {
    if let Length::Normal { mean, .. } = length {
        return mean;
    }
    let LengthBounds { min, max } = length.bounds();
    if let Length::LogNormal { median, sigma, .. } = length {
        return (median * stable_exp(sigma * sigma / 2.0)).min(median.midpoint(max.into()));
    }
    f64::from(min.midpoint(max))
}

/// Picks evenly spaced prefix lengths, starting with the longest.
fn lengths_to_check(lengths: &BTreeSet<usize>) -> Vec<usize> {
    let step = lengths.len().div_ceil(MAX_CHECKED_PREFIX_LENGTHS);
    lengths.iter().rev().step_by(step).copied().collect()
}

/// Checks that the shortest prompt has room for the chat template, and that its shared prefix covers the template's
/// leading tokens and none of its trailing ones. Longer prompts then fit too.
fn check_template_fits(wrapper: &PromptWrapper, shortest: u32, prefix_share: Option<PrefixShare>) -> Result<()> {
    let PromptWrapper { template_tokens, leading_tokens, .. } = *wrapper;
    if shortest as usize <= template_tokens {
        let cause =
            format!("`input_tokens` can be {shortest}, but the chat template alone takes {template_tokens} tokens");
        let fix = format!(
            "ask for at least {} tokens, or use `prompt: server_chat`, which counts only the contents",
            template_tokens + 1
        );
        return Err(Error::input(cause).fix(fix));
    }

    let Some(share) = prefix_share else { return Ok(()) };
    let shared = share.shared_tokens(shortest) as usize;
    let trailing_tokens = template_tokens - leading_tokens;
    let max_shared = shortest as usize - trailing_tokens;
    if !(leading_tokens..=max_shared).contains(&shared) {
        let cause = format!(
            "under this chat template, prompts of {shortest} tokens can share {leading_tokens} to {max_shared} of them, not {shared}"
        );
        return Err(Error::input(cause).fix("change `prefix_sharing` or the lengths, or use `prompt: flat`"));
    }
    Ok(())
}
