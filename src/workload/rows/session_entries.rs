//! Builds the entry of a session from its rows.

use std::{iter, sync::Arc};

use super::{block_size::infer_block_tokens, selection::SelectedRow, trace_text::TraceTextGenerator};
use crate::{
    error::{Error, Result},
    random::RandomStream,
    request::Prompt,
    spec::PromptKind,
    workload::{
        block_prompt::BlockPrompt,
        compose::{BlockText, PromptWrapper, WordList, combine_keys},
        context::SourceContext,
        entry::{Entry, EntryDetails, EntryMetadata},
        frozen_line::{AssistantResponses, to_json_number},
        read::{BlockLayout, Row, RowBody},
        session::{Session, Turn, TurnInput},
        size_limit::{block_id_cost, check_population_size},
    },
};

/// Builds the sessions among the rows that a source selected.
pub(super) struct SessionBuilder<'a> {
    context: SourceContext<'a>,
    /// Makes the new text of the turns that give only its length.
    delta_text: Option<TraceTextGenerator<'a>>,
    /// Makes the prompts of the turns that give their blocks.
    block_text: Option<Arc<BlockText>>,
    /// The words of both.
    pub word_list: Option<WordList>,
}

fn block_layout(row: &Row) -> Option<&BlockLayout> {
    row.turn.as_ref()?.blocks.as_ref()
}

/// Returns the memory that the generated text and the block ids of a row and its later turns take, counted in tokens.
pub(super) fn generated_size(first: &Row) -> u64 {
    let mut size = 0;
    for (index, row) in first.turns().enumerate() {
        let RowBody::Length { tokens, block_ids } = &row.body else { continue };
        let has_blocks = block_layout(row).is_some();
        if has_blocks {
            size += block_id_cost(block_ids.len());
        }
        // An entry holds the prompt of its first turn.
        if index == 0 || !has_blocks {
            size += u64::from(*tokens);
        }
    }
    size
}

impl<'a> SessionBuilder<'a> {
    pub fn new(context: SourceContext<'a>, file_name: &str, rows: &[SelectedRow]) -> Result<Self> {
        let mut builder = Self { context, delta_text: None, block_text: None, word_list: None };
        let sessions = || rows.iter().map(|selected| &selected.row).filter(|row| row.later_turns.is_some());
        let turns = || sessions().flat_map(Row::turns);
        if sessions().next().is_none() {
            return Ok(builder);
        }
        check_source_allows_sessions(context, file_name)?;
        if turns().any(Row::joins_history) && context.spec.chat_prompt_kind() != PromptKind::ServerChat {
            return Err(Error::input(format!(
                "the sessions of {file_name} resend their history, which needs the chat route"
            ))
            .fix("use `prompt: server_chat`, and a target that takes messages"));
        }
        check_population_size(turns().count() as u64, sessions().map(generated_size).sum())?;
        context.tokenizer.prefetch(turns().flat_map(|row| row.body.texts()))?;

        let lengths = || turns().filter(|row| matches!(row.body, RowBody::Length { .. }));
        let deltas = || lengths().filter(|row| block_layout(row).is_none());
        if deltas().next().is_some() {
            let block_tokens = infer_block_tokens(file_name, deltas())?;
            let generator = TraceTextGenerator::new(context, block_tokens, PromptKind::Flat)?;
            builder.word_list = Some(generator.word_list.clone());
            builder.delta_text = Some(generator);
        }
        if lengths().any(|row| block_layout(row).is_some()) {
            let word_list = WordList::new(context.tokenizer)?;
            let wrapper = PromptWrapper::new(context.tokenizer, context.spec.chat_prompt_kind())?;
            let text = BlockText::new(Arc::new(word_list.clone()), &wrapper, context.spec.seed)?;
            let mut frozen_digests = lengths().filter_map(|row| block_layout(row)?.text_digest.as_deref());
            if frozen_digests.any(|digest| digest != text.digest()) {
                context.progress.warning(&format!(
                    "{file_name} was frozen with another `tokenizer`, `seed` or `prompt`, so this run has other text and another digest"
                ));
            }
            builder.word_list = Some(word_list);
            builder.block_text = Some(Arc::new(text));
        }
        Ok(builder)
    }

    /// Builds the entry of the session that the `first` row starts.
    pub fn build(&self, mut first: Row) -> Result<Entry> {
        let name = first.name.take().unwrap_or_else(|| format!("row-{}", first.number + 1));
        let name_key = RandomStream::new(0, &name, &[]).next_u64();
        let is_generated = first.turns().all(|row| matches!(row.body, RowBody::Length { .. }));
        let has_block_ids = matches!(&first.body, RowBody::Length { block_ids, .. } if !block_ids.is_empty());
        let timestamp = first.timestamp.and_then(to_json_number);

        let class = first.class.take();
        let model = first.model.take();

        let later_turns = first.later_turns.take().unwrap_or_default();
        let mut turns = Vec::with_capacity(later_turns.len() + 1);
        for (index, row) in (0..).zip(iter::once(first).chain(later_turns)) {
            turns.push(self.build_turn(row, index, combine_keys(name_key, index.into()))?);
        }

        let first = &turns[0];
        let prompt = match &first.input {
            TurnInput::Whole(prompt) => prompt.clone(),
            TurnInput::Delta(messages) => Prompt::Chat(messages.clone()),
            TurnInput::Blocks(prompt) => prompt.assemble(None),
        };
        let metadata = EntryMetadata {
            input_length: first.input_length,
            shared_length: if has_block_ids { first.input_length } else { 0 },
            source_line: first.source_line,
            is_generated,
            ..EntryMetadata::default()
        };
        let entry = Entry::new(&name, prompt, first.output_length, metadata);
        let extra = first.extra.clone();
        let session = Some(Arc::new(Session { turns }));
        Ok(Entry {
            details: EntryDetails { timestamp, extra, class, model, expected_answer: None, session }.into(),
            ..entry
        })
    }

    /// Builds the turn that has this `index` in its session. No other turn of the file has its `turn_key`.
    fn build_turn(&self, mut row: Row, index: u32, turn_key: u64) -> Result<Turn> {
        let fields = *row.turn.take().unwrap_or_default();
        let input_length = match &row.body {
            RowBody::Length { tokens, .. } => *tokens,
            RowBody::Prompt(prompt) => self.context.tokenizer.count_prompt_tokens(prompt)? as u32,
            RowBody::Conversation(_) => unreachable!("a selected turn is a prompt or a length"),
        };
        let input = match (row.body, fields.blocks, &self.block_text, &self.delta_text) {
            (RowBody::Length { tokens, block_ids }, Some(layout), Some(text), _) => {
                text.check_length(tokens)?;
                TurnInput::Blocks(BlockPrompt {
                    text: Arc::clone(text),
                    tokens,
                    block_tokens: layout.size,
                    scope: layout.scope,
                    ids: block_ids.into(),
                    remainder_key: combine_keys(turn_key, layout.scope),
                })
            }
            (RowBody::Length { tokens, block_ids }, None, _, Some(generator)) => {
                TurnInput::Delta(generator.prompt(turn_key, tokens as usize, &block_ids)?.to_messages().into())
            }
            (RowBody::Prompt(prompt), ..) if fields.responses == Some(AssistantResponses::Live) => {
                TurnInput::Delta(prompt.to_messages().into())
            }
            (RowBody::Prompt(prompt), ..) => TurnInput::Whole(prompt),
            _ => unreachable!("a generator was made for each kind of length"),
        };

        // A logged request ends where the model ends it, unless the row itself says otherwise.
        if row.is_logged_request {
            row.extra.get_or_insert_default().entry("ignore_eos").or_insert(false.into());
        }
        Ok(Turn {
            input,
            input_length,
            output_length: row.output_length.unwrap_or(0),
            waits_for: fields.waits_for.unwrap_or_else(|| index.checked_sub(1).into_iter().collect()),
            think_time: fields.delay.unwrap_or_default(),
            extra: row.extra,
            source_line: row.line,
        })
    }
}

fn check_source_allows_sessions(context: SourceContext, file_name: &str) -> Result<()> {
    let spec = context.spec;
    if !spec.target.generates_text() {
        return Err(Error::input(format!("{file_name} has sessions, whose turns need replies of text"))
            .fix("set `target.api` to `chat`, or remove the rows' `session_id`"));
    }
    let has_images = spec.source.images().is_some();
    if has_images || spec.source.prefix_sharing().is_some() {
        let key = if has_images { "images" } else { "prefix_sharing" };
        return Err(Error::input(format!("{file_name} has sessions, which cannot go with `source.{key}`"))
            .fix("remove that key"));
    }
    Ok(())
}
