//! Renders a history for the terminal and as `history.html`. Both take their sentences from `wording`.

mod page;
mod terminal;
mod wording;

pub(crate) use self::{
    page::{RunPlace, render_history_page},
    terminal::write_history,
};
