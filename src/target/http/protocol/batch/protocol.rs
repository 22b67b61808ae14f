//! The protocol of any API that takes a batch of texts. A [`BatchApi`] holds what differs between such APIs.

use super::{
    decoder::BatchDecoder,
    request::{batch_of, check_fields, with_extra_fields},
};
use crate::{
    error::Result,
    request::Batch,
    spec::Api,
    target::http::protocol::{
        body::JsonObject,
        interface::{Decoder, EncodedRequest, Protocol, RequestInput, RouteFormats, describe_route},
    },
    text::serialized_name,
    wire::{Dialect, dialect::Capabilities},
    workload::Entry,
};

/// The body and the reply of one API that takes batches.
pub(in crate::target::http::protocol) struct BatchApi {
    pub(super) api: Api,
    /// The fields of the API that a row may set.
    pub(super) row_fields: &'static [&'static str],
    pub(super) build_body: fn(model: Option<&str>, batch: &Batch) -> JsonObject,
    pub(super) new_decoder: fn() -> BatchDecoder,
}

pub(in crate::target::http::protocol) struct BatchProtocol {
    batch_api: BatchApi,
    dialect: Dialect,
    capabilities: Capabilities,
    decoder: BatchDecoder,
}

impl BatchProtocol {
    pub fn new(batch_api: BatchApi, dialect: Dialect) -> Self {
        let capabilities = dialect.profile().capabilities_on(batch_api.api.route());
        let decoder = (batch_api.new_decoder)();
        Self { batch_api, dialect, capabilities, decoder }
    }
}

impl Protocol for BatchProtocol {
    fn dialect_name(&self) -> String {
        serialized_name(self.dialect)
    }

    fn describe_server(&self) -> String {
        describe_route(self.dialect, self.batch_api.api.route())
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn format_support(&self, _: &Entry) -> RouteFormats {
        RouteFormats::of(self.dialect, self.batch_api.api.route())
    }

    fn check_entry(&self, entry: &Entry) -> Result<()> {
        check_fields(entry, self.batch_api.row_fields, &self.describe_server())
    }

    fn encode(&self, input: &RequestInput) -> Result<EncodedRequest> {
        let body = (self.batch_api.build_body)(input.model, batch_of(input.entry)?);
        Ok(with_extra_fields(self.batch_api.api, body, input))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::new(self.decoder.clone())
    }
}
