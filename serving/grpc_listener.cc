// gRPC's synchronous server, with a thread for each call.
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "distributed/grpc_transport.h"
#include "serving/grpc_messages.h"
#include "serving/listeners.h"
#include "serving/open_inference.grpc.pb.h"

namespace oarlock::serving {
namespace {

using Context = grpc::ServerContext;

// Starting a thread for a call costs more than a small model's prediction, so this many stay.
constexpr int kMostIdleThreads = 64;

grpc::StatusCode code_of(Status status) {
  switch (status) {
    case Status::kBadRequest:
      return grpc::INVALID_ARGUMENT;
    case Status::kUnauthorized:
      return grpc::UNAUTHENTICATED;
    case Status::kNotFound:
      return grpc::NOT_FOUND;
    case Status::kTooLarge:
    case Status::kBusy:
      return grpc::RESOURCE_EXHAUSTED;
    case Status::kUnavailable:
      return grpc::UNAVAILABLE;
    default:
      return grpc::INTERNAL;
  }
}

class InferenceListener final : public Listener, public wire::GRPCInferenceService::Service {
 public:
  InferenceListener(ModelService& service, ListenerOptions options) : service_(service), options_(std::move(options)) {
    start_grpc();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    builder.SetResourceQuota(
        grpc::ResourceQuota().Resize(2 * options_.most_bytes_held()).SetMaxThreads(kMostConnections));
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, kMostIdleThreads);
    builder.SetMaxReceiveMessageSize(static_cast<int>(options_.most_request_bytes));
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    // A small compressed message may stand for any amount of memory.
    for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP})
      builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
    builder.AddListeningPort(options_.address, grpc_server_credentials(options_.credentials));
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    require<IoError>(server_ != nullptr, "cannot listen on {}: the port is taken, or the address is not this machine's",
                     options_.address);
  }

  void drain() override {
    server_->GetHealthCheckService()->Shutdown();
    server_->Shutdown();
  }

  grpc::Status ServerLive(Context*, const wire::ServerLiveRequest*, wire::ServerLiveResponse* response) override {
    response->set_live(true);
    return grpc::Status::OK;
  }

  grpc::Status ServerReady(Context*, const wire::ServerReadyRequest*, wire::ServerReadyResponse* response) override {
    response->set_ready(service_.is_ready());
    return grpc::Status::OK;
  }

  grpc::Status ModelReady(Context* context, const wire::ModelReadyRequest* request,
                          wire::ModelReadyResponse* response) override {
    return guarded(*context, [&] { response->set_ready(service_.serves(request->name(), request->version())); });
  }

  grpc::Status ServerMetadata(Context* context, const wire::ServerMetadataRequest*,
                              wire::ServerMetadataResponse* response) override {
    return guarded(*context, [&] {
      response->set_name(kServerName);
      response->set_version(server_version());
      response->add_extensions(kExtension);
    });
  }

  grpc::Status ModelMetadata(Context* context, const wire::ModelMetadataRequest* request,
                             wire::ModelMetadataResponse* response) override {
    return guarded(*context, [&] { model_metadata(service_, *request, *response); });
  }

  grpc::Status ModelInfer(Context* context, const wire::ModelInferRequest* request,
                          wire::ModelInferResponse* response) override {
    return guarded(*context, [&] {
      HeldBytes held(held_, options_);
      held.add(request->ByteSizeLong());
      model_infer(service_, *request, *response);
    });
  }

 private:
  grpc::Status guarded(const Context& context, const std::function<void()>& handle) {
    try {
      const auto& metadata = context.client_metadata();
      const auto found = metadata.find("authorization");
      require_token(options_.credentials,
                    found == metadata.end() ? "" : std::string_view(found->second.data(), found->second.size()));
      handle();
      return grpc::Status::OK;
    } catch (const std::exception&) {
      const Refusal refusal = service_.report_failure("grpc", std::current_exception());
      return {code_of(refusal.status()), refusal.what()};
    }
  }

  ModelService& service_;
  ListenerOptions options_;
  std::atomic<size_t> held_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

std::unique_ptr<Listener> listen_grpc(ModelService& service, const ListenerOptions& options) {
  return std::make_unique<InferenceListener>(service, options);
}

}  // namespace oarlock::serving
