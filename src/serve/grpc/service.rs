//! Implements the gRPC services, and runs their server.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status,
    service::InterceptorLayer,
    transport::{Server, server::TcpIncoming},
};

use super::{
    batches::{BatchOutput, BatchRunner},
    status::to_status,
};
use crate::{
    engine::Precision,
    error::{Error, Result, root_cause},
    serve::state::ServerState,
    wire::grpc::{
        HelloReply, HelloRequest, LARGEST_MESSAGE, PREFIXES_CLEARED,
        generate::v1::{text_generation_service_server::*, *},
        greeter_server::{Greeter, GreeterServer},
    },
};

/// Cached batches are checked for expiry this often.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(100);

type GrpcResult<T> = Result<Response<T>, Status>;

struct GenerationService {
    state: Arc<ServerState>,
    address: SocketAddr,
    batches: BatchRunner,
}

/// Serves gRPC until the server has been interrupted and its last batch has ended or expired.
pub(in crate::serve) async fn serve(state: Arc<ServerState>, address: SocketAddr, listener: TcpListener) -> Result<()> {
    let batches = BatchRunner::new(state.clone());
    let service = Arc::new(GenerationService { state: state.clone(), address, batches });
    let require_api_key = move |request: Request<()>| {
        if state.is_authorized(request.metadata().as_ref()) {
            return Ok(request);
        }
        Err(Status::unauthenticated("the API key is missing or wrong; send it as `authorization: Bearer KEY`"))
    };
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    Server::builder()
        .layer(InterceptorLayer::new(require_api_key))
        .add_service(TextGenerationServiceServer::from_arc(service.clone()).max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(GreeterServer::from_arc(service.clone()))
        .serve_with_incoming_shutdown(incoming, service.expire_batches_until_drained())
        .await
        .map_err(|error| Error::unavailable(format!("the gRPC server failed: {}", root_cause(&error))))
}

impl GenerationService {
    /// Keeps freeing abandoned batches. Returns once the server has been interrupted and no batch is left.
    async fn expire_batches_until_drained(&self) {
        loop {
            let batches_left = self.batches.remove_expired();
            if batches_left == 0 && self.state.options.interrupt.is_requested() {
                return;
            }
            tokio::time::sleep(EXPIRY_INTERVAL).await;
        }
    }
}

#[tonic::async_trait]
impl TextGenerationService for GenerationService {
    async fn info(&self, _: Request<InfoRequest>) -> GrpcResult<InfoResponse> {
        let model = self.state.models.current().map_err(to_status)?;
        let dtype = if model.engine.frontend.settings.precision == Precision::Fp32 { "float32" } else { "float16" };
        Ok(Response::new(InfoResponse {
            requires_padding: false,
            dtype: dtype.into(),
            device_type: model.engine.facts().backend,
            // Memory is reserved for a request's whole length, so a router must not count on a sliding window.
            window_size: None,
        }))
    }

    async fn service_discovery(
        &self,
        request: Request<ServiceDiscoveryRequest>,
    ) -> GrpcResult<ServiceDiscoveryResponse> {
        let address = request.local_addr().unwrap_or(self.address);
        Ok(Response::new(ServiceDiscoveryResponse { urls: vec![format!("http://{address}")] }))
    }

    /// Drops one batch. Without an id, this drops every idle batch and clears the prefix cache too.
    async fn clear_cache(&self, request: Request<ClearCacheRequest>) -> GrpcResult<ClearCacheResponse> {
        let mut response = Response::new(ClearCacheResponse {});
        if let Some(batch_id) = request.get_ref().id {
            self.batches.remove(batch_id)?;
            return Ok(response);
        }
        self.batches.remove_all_idle();
        if let Ok(model) = self.state.models.current()
            && model.engine.clear_cache().is_ok()
        {
            response.metadata_mut().insert(PREFIXES_CLEARED, 1.into());
        }
        Ok(response)
    }

    async fn filter_batch(&self, request: Request<FilterBatchRequest>) -> GrpcResult<FilterBatchResponse> {
        let FilterBatchRequest { batch_id, request_ids } = request.into_inner();
        let batch = self.batches.filter(batch_id, &request_ids)?;
        Ok(Response::new(FilterBatchResponse { batch: Some(batch) }))
    }

    async fn warmup(&self, request: Request<WarmupRequest>) -> GrpcResult<WarmupResponse> {
        let model = self.state.healthy_model().map_err(to_status)?;
        let requests = request.into_inner().batch.unwrap_or_default().requests;
        self.batches.warm_up(&model, requests).await?;

        // An RWKV state does not grow with its tokens, so such a model has no limit to report.
        let is_recurrent = model.engine.facts().architecture.starts_with("rwkv");
        let cache_tokens = if is_recurrent { None } else { model.engine.frontend.settings.cache_tokens };
        let max_supported_total_tokens = cache_tokens.map(|tokens| tokens.try_into().unwrap_or(u32::MAX));
        Ok(Response::new(WarmupResponse { max_supported_total_tokens }))
    }

    async fn prefill(&self, request: Request<PrefillRequest>) -> GrpcResult<PrefillResponse> {
        let model = self.state.healthy_model().map_err(to_status)?;
        let new_batch = request.into_inner().batch.unwrap_or_default();
        let BatchOutput { generations, batch } = self.batches.prefill(&model, new_batch).await?;
        Ok(Response::new(PrefillResponse { generations, batch }))
    }

    async fn decode(&self, request: Request<DecodeRequest>) -> GrpcResult<DecodeResponse> {
        let batch_ids: Vec<u64> = request.get_ref().batches.iter().map(|batch| batch.id).collect();
        let BatchOutput { generations, batch } = self.batches.decode(&batch_ids).await?;
        Ok(Response::new(DecodeResponse { generations, batch }))
    }

    async fn health(&self, _: Request<HealthRequest>) -> GrpcResult<HealthResponse> {
        self.state.healthy_model().map_err(to_status)?;
        Ok(Response::new(HealthResponse {}))
    }
}

#[tonic::async_trait]
impl Greeter for GenerationService {
    async fn say_hello(&self, request: Request<HelloRequest>) -> GrpcResult<HelloReply> {
        Ok(Response::new(HelloReply { message: format!("Hello {}", request.get_ref().name) }))
    }

    async fn decode(&self, request: Request<DecodeRequest>) -> GrpcResult<DecodeResponse> {
        TextGenerationService::decode(self, request).await
    }
}
