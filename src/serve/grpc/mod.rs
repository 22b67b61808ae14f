//! The gRPC front end: TGI's shard protocol, whose caller decides when each request takes its next step.

mod batches;
mod member;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status,
    service::InterceptorLayer,
    transport::{Server, server::TcpIncoming},
};

use self::batches::Batches;
use super::host::Host;
use crate::{
    engine::Precision,
    error::{Error, ErrorKind, Result, root_cause},
    wire::grpc::{
        HelloReply, HelloRequest, LARGEST_MESSAGE, PREFIXES_CLEARED,
        generate::v1::{text_generation_service_server::*, *},
        greeter_server::{Greeter, GreeterServer},
    },
};

const SWEEP_EVERY: Duration = Duration::from_millis(100);

struct GenerationService {
    host: Arc<Host>,
    address: SocketAddr,
    batches: Batches,
}

type GrpcResult<T> = Result<Response<T>, Status>;

fn status(error: Error) -> Status {
    if error.kind() == ErrorKind::Input {
        Status::invalid_argument(error.one_line())
    } else {
        Status::unavailable(error.one_line())
    }
}

/// Returns once the server was interrupted and its last batch has ended or expired.
pub(super) async fn serve(host: Arc<Host>, address: SocketAddr, listener: TcpListener) -> Result<()> {
    let shard = Arc::new(GenerationService { host: host.clone(), address, batches: Batches::new(host.clone()) });
    let drained = async {
        while shard.batches.sweep() > 0 || !shard.host.options.interrupt.is_requested() {
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    };
    let guard = move |request: Request<()>| match host.admits(request.metadata().as_ref()) {
        true => Ok(request),
        false => {
            Err(Status::unauthenticated("the API key is missing or wrong; send it as `authorization: Bearer KEY`"))
        }
    };
    let server = Server::builder()
        .layer(InterceptorLayer::new(guard))
        .add_service(TextGenerationServiceServer::from_arc(shard.clone()).max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(GreeterServer::from_arc(shard.clone()))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), drained);
    server.await.map_err(|error| Error::unavailable(format!("the gRPC server failed: {}", root_cause(&error))))
}

#[tonic::async_trait]
impl TextGenerationService for GenerationService {
    async fn info(&self, _: Request<InfoRequest>) -> GrpcResult<InfoResponse> {
        let model = self.host.model().map_err(status)?;
        let dtype = if model.engine.front.settings.precision == Precision::Fp32 { "float32" } else { "float16" }.into();
        // Memory is reserved for a request's whole length, so a router must not count on a window.
        Ok(Response::new(InfoResponse {
            requires_padding: false,
            dtype,
            device_type: model.engine.facts().backend,
            window_size: None,
        }))
    }

    async fn service_discovery(
        &self,
        request: Request<ServiceDiscoveryRequest>,
    ) -> GrpcResult<ServiceDiscoveryResponse> {
        Ok(Response::new(ServiceDiscoveryResponse {
            urls: vec![format!("http://{}", request.local_addr().unwrap_or(self.address))],
        }))
    }

    async fn clear_cache(&self, request: Request<ClearCacheRequest>) -> GrpcResult<ClearCacheResponse> {
        let (id, mut response) = (request.get_ref().id, Response::new(ClearCacheResponse {}));
        self.batches.clear(id)?;
        if id.is_none() && self.host.model().and_then(|model| model.engine.clear_cache()).is_ok() {
            response.metadata_mut().insert(PREFIXES_CLEARED, 1.into());
        }
        Ok(response)
    }

    async fn filter_batch(&self, request: Request<FilterBatchRequest>) -> GrpcResult<FilterBatchResponse> {
        let FilterBatchRequest { batch_id, request_ids } = request.into_inner();
        Ok(Response::new(FilterBatchResponse { batch: Some(self.batches.filter(batch_id, &request_ids)?) }))
    }

    async fn warmup(&self, request: Request<WarmupRequest>) -> GrpcResult<WarmupResponse> {
        let model = self.host.healthy().map_err(status)?;
        self.batches.try_out(&model, request.into_inner().batch.unwrap_or_default().requests).await?;
        let pool =
            model.engine.front.settings.cache_tokens.filter(|_| !model.engine.facts().architecture.starts_with("rwkv"));
        Ok(Response::new(WarmupResponse {
            max_supported_total_tokens: pool.map(|tokens| tokens.try_into().unwrap_or(u32::MAX)),
        }))
    }

    async fn prefill(&self, request: Request<PrefillRequest>) -> GrpcResult<PrefillResponse> {
        let model = self.host.healthy().map_err(status)?;
        let (generations, batch) = self.batches.prefill(&model, request.into_inner().batch.unwrap_or_default()).await?;
        Ok(Response::new(PrefillResponse { generations, batch }))
    }

    async fn decode(&self, request: Request<DecodeRequest>) -> GrpcResult<DecodeResponse> {
        let ids: Vec<u64> = request.get_ref().batches.iter().map(|batch| batch.id).collect();
        let (generations, batch) = self.batches.decode(&ids).await?;
        Ok(Response::new(DecodeResponse { generations, batch }))
    }

    async fn health(&self, _: Request<HealthRequest>) -> GrpcResult<HealthResponse> {
        self.host.healthy().map(|_| Response::new(HealthResponse {})).map_err(status)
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
