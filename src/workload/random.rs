//! The `random` and `random_mixture` sources. The first is a mixture of one shape.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::{
    Entry, EntryMetadata, SourceContext,
    compose::{Corpus, Frame, PrefixPermutation, Trunk, Words},
    population::{Provenance, SourceOutput},
    sharing,
};
use crate::{
    error::{Error, Result},
    random::RandomStream,
    request::{Message, Prompt},
    spec::{self, Length, PrefixShare, Shape},
};

/// The most head lengths that a corpus's trunk is checked for. They are found from the spec, never from a count.
const MOST_HEADS: usize = 512;
/// The share of the prompts' own tokens that cuts from a corpus may have in common.
const MOST_ACCIDENTAL_SHARING: f64 = 0.05;
/// Cuts from any natural text may open with this many of the same tokens.
const COMMON_OPENING_TOKENS: u32 = 4;

/// An entry's place in a population. A generated entry depends on this, and on no count.
#[derive(Clone, Copy)]
struct EntryPosition {
    slice: usize,
    is_measured: bool,
    index: usize,
}

/// Where text comes from, with the stream whose heads are shared.
enum Material {
    Words(Words, Vec<u32>),
    Corpus(Corpus, Option<Trunk>),
}

struct Generator<'a> {
    seed: u64,
    shapes: Vec<Shape>,
    prefix: Option<PrefixShare>,
    system: Option<PrefixShare>,
    frame: Frame<'a>,
    material: Material,
}

pub(super) fn harvest(context: SourceContext, corpus: Option<&spec::CorpusFile>) -> Result<SourceOutput> {
    let generator = Generator::new(context, corpus)?;
    let typical = |shape: &Shape| match shape.input_tokens {
        Length::Normal { mean, .. } => mean,
        other => f64::from(other.range().0.midpoint(other.range().1)),
    };
    let tokens =
        generator.shapes.iter().map(|shape| typical(shape) * shape.weight).sum::<f64>() / generator.total_weight();
    let sizes = context.layout.generate(tokens as u64)?;
    let places = sizes.iter().enumerate().flat_map(|(slice, &(warmup, measured))| {
        [(false, warmup), (true, measured)].into_iter().flat_map(move |(is_measured, count)| {
            (0..count).map(move |index| EntryPosition { slice, is_measured, index })
        })
    });
    let entries = context.make_all(places.collect::<Vec<_>>().into_par_iter(), |place| generator.entry(place))?;
    let mut harvest = SourceOutput { entries, sizes, provenance: Provenance::default(), words: None };
    match generator.material {
        Material::Corpus(corpus, _) => {
            check_overlap(&corpus, &harvest.entries, &harvest.sizes)?;
            harvest.provenance.sha256 = Some(corpus.sha256);
        }
        Material::Words(words, _) => harvest.words = Some(words),
    }
    Ok(harvest)
}

/// Refuses a corpus so short that its prompts start alike, which a prefix cache would make quick.
fn check_overlap(corpus: &Corpus, entries: &[Entry], sizes: &[(usize, usize)]) -> Result<()> {
    let mut rest = entries;
    for (warmup, measured) in sizes {
        let slice;
        (slice, rest) = rest.split_at(warmup + measured);
        let mut accidental = 0;
        let mut own = 0;
        for (entry, shared) in slice.iter().zip(sharing::reusable_tokens(slice)) {
            let EntryMetadata { input_length, reusable_length, .. } = entry.facts;
            // Bytes give only an estimate of the tokens in a declared prefix.
            let declared = reusable_length + reusable_length / 8 + COMMON_OPENING_TOKENS;
            accidental += u64::from(shared.saturating_sub(declared));
            own += u64::from(input_length.saturating_sub(reusable_length));
        }
        if accidental as f64 > MOST_ACCIDENTAL_SHARING * own as f64 {
            let longest = slice.iter().map(|entry| entry.facts.input_length).max().unwrap_or(0);
            return Err(corpus.too_short(accidental as f64 / own as f64, slice.len(), longest as usize));
        }
    }
    Ok(())
}

impl<'a> Generator<'a> {
    fn new(
        SourceContext { spec, tokenizer, .. }: SourceContext<'a>,
        corpus: Option<&spec::CorpusFile>,
    ) -> Result<Self> {
        let (shapes, frame) = (spec.source.shapes(), Frame::new(tokenizer, spec.text_kind())?);
        let (prefix, system) = (spec.source.prefix_sharing().map(PrefixShare::from), spec.source.system_share());
        let ranges = || shapes.iter().map(|shape| shape.input_tokens.range());
        let longest = ranges().map(|range| range.1).max().unwrap_or(0);
        check_frame(&frame, ranges().map(|range| range.0).min().unwrap_or(0), prefix)?;

        let share = prefix.or(system);
        let own = |length| share.map_or(0, |share| (share.of(length) as usize).saturating_sub(frame.head));
        let mut stream = RandomStream::new(spec.seed, "prefix", &[]);
        let material = match corpus {
            Some(corpus) => {
                let corpus = Corpus::read(corpus, tokenizer, longest as usize - frame.overhead)?;
                let heads: BTreeSet<usize> = ranges().flat_map(|(min, max)| min..=max).map(own).collect();
                let heads: Vec<usize> = heads.iter().rev().step_by(heads.len().div_ceil(MOST_HEADS)).copied().collect();
                let trunk = share.map(|_| corpus.trunk(&heads, &mut stream, &frame)).transpose()?;
                Material::Corpus(corpus, trunk)
            }
            None => {
                let words = Words::new(tokenizer)?;
                share.map_or(Ok(()), |_| words.require_additive("a shared prefix"))?;
                let trunk = words.block(stream, own(longest) + 1);
                Material::Words(words, trunk)
            }
        };
        Ok(Self { seed: spec.seed, shapes, prefix, system, frame, material })
    }

    fn total_weight(&self) -> f64 {
        self.shapes.iter().map(|shape| shape.weight).sum()
    }

    /// Lengths leave out the slice, so that every case sees the same sequence of them.
    fn lengths(&self, place: EntryPosition) -> (u32, u32) {
        let stream = |purpose| RandomStream::new(self.seed, purpose, &[place.is_measured.into(), place.index as u64]);
        let (last, others) = self.shapes.split_last().expect("the schema asks for a shape");
        let mut left = if others.is_empty() { 0.0 } else { stream("shape").unit() * self.total_weight() };
        let drawn = others.iter().find(|shape| {
            left -= shape.weight;
            left < 0.0
        });
        let shape = drawn.unwrap_or(last);
        let draw = |length: Length, purpose| match (length, length.range()) {
            (Length::Fixed(tokens), _) => tokens.0,
            (Length::Uniform { .. }, (min, max)) => stream(purpose).between(min, max),
            (Length::Normal { mean, stddev, .. }, (min, max)) => stream(purpose).normal(mean, stddev, min, max),
        };
        (draw(shape.input_tokens, "input_tokens"), draw(shape.output_tokens, "output_tokens"))
    }

    fn entry(&self, place: EntryPosition) -> Result<Entry> {
        let (input_length, output_length) = self.lengths(place);
        let shared_length = self.prefix.or(self.system).map_or(0, |share| share.of(input_length));
        let (tokens, shared) = (input_length as usize, shared_length as usize);
        let prompt = match (self.system, self.prefix) {
            (Some(_), _) => Prompt::Chat(vec![
                Message::new("system", self.head(shared)?),
                Message::new("user", self.text(place, tokens - shared, None)?),
            ]),
            (None, prefix) => {
                self.frame.prompt(self.text(place, tokens, prefix.map(|_| shared - self.frame.head))?)?
            }
        };
        let name = format!("s{}-{}{}", place.slice, if place.is_measured { 'm' } else { 'w' }, place.index);
        let reusable_length = shared_length.max(self.frame.head as u32);
        let facts = EntryMetadata { input_length, shared_length, reusable_length, line: 0, is_generated: true };
        Ok(Entry::new(name, prompt, output_length, facts))
    }

    /// The first `length` tokens of the shared stream.
    fn head(&self, length: usize) -> Result<String> {
        match &self.material {
            Material::Words(words, trunk) => Ok(words.spell(&trunk[..length])),
            Material::Corpus(corpus, trunk) => corpus
                .head(trunk.as_ref().expect("a source that shares has a trunk"), length, &self.frame)
                .map(String::from),
        }
    }

    /// A user's text, of which the first `shared` tokens are the shared stream's.
    fn text(&self, place: EntryPosition, tokens: usize, shared: Option<usize>) -> Result<String> {
        let (frame, phase) = (&self.frame, u32::from(place.is_measured));
        let stream = &mut RandomStream::new(self.seed, "text", &[place.slice as u64, phase.into(), place.index as u64]);
        let parting =
            PrefixPermutation { seed: self.seed, group: 2 * place.slice as u32 + phase, index: place.index as u64 };
        match (&self.material, shared) {
            (Material::Words(words, _), None) => words.text(Vec::new(), stream, tokens, frame),
            (Material::Words(words, trunk), Some(shared)) => {
                let mut pieces = trunk[..shared].to_vec();
                words.part(&mut pieces, parting, trunk[shared], tokens - frame.overhead);
                words.text(pieces, stream, tokens, frame)
            }
            (Material::Corpus(corpus, Some(trunk)), Some(shared)) => {
                corpus.branch(trunk, shared, parting, stream, tokens, frame)
            }
            (Material::Corpus(corpus, _), _) => corpus.text(parting, stream, tokens, frame),
        }
    }
}

/// A rendered prompt starts and ends with the template's tokens. What holds for the shortest holds for all.
fn check_frame(frame: &Frame, shortest: u32, prefix: Option<PrefixShare>) -> Result<()> {
    let Frame { overhead, head, .. } = *frame;
    if shortest as usize <= overhead {
        return Err(Error::input(format!(
            "`input_tokens` can be {shortest}, but the chat template alone takes {overhead} tokens"
        ))
        .fix(format!(
            "ask for at least {} tokens, or use `prompt: server_chat`, which counts only the contents",
            overhead + 1
        )));
    }
    let most = shortest as usize - (overhead - head);
    match prefix.map(|share| share.of(shortest) as usize) {
        Some(shared) if !(head..=most).contains(&shared) => Err(Error::input(format!(
            "under this chat template, prompts of {shortest} tokens can share {head} to {most} of them, not {shared}"
        ))
        .fix("change `prefix_sharing` or the lengths, or use `prompt: flat`")),
        _ => Ok(()),
    }
}
