//! Serves the engine over HTTP, with OpenAI's routes and Ai00's routes for loading models.

mod admin;
mod blocking;
mod chat_message;
mod completion_request;
mod completions;
mod connections;
mod error;
mod info;
mod json_body;
mod logprobs;
mod origins;
mod prompt;
mod prompt_batch;
mod reply_builder;
mod routes;
mod tokenize;

pub(super) use self::routes::serve;
