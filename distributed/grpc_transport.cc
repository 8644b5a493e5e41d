#include "distributed/grpc_transport.h"

#include <absl/synchronization/mutex.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <atomic>
#include <shared_mutex>
#include <thread>

#include "distributed/access.h"

namespace oarlock {
namespace {

constexpr auto kMethod = "/oarlock.Server/Talk";
constexpr auto kTokenKey = "oarlock-token-bin";
// One may be applying an update and one reading a snapshot, and heartbeats must still be answered.
constexpr int kServerThreads = 3;

template <class Set>
void tune(const Set& set) {
  set(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, static_cast<int>(kMostMessageBytes));
  set(GRPC_ARG_ENABLE_CHANNELZ, 0);
  set(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (1 << 24) - 1);
  set(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 16 << 20);
  set(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE);
}

grpc::ByteBuffer to_buffer(const Bytes& bytes) {
  using Owner = std::shared_ptr<const void>;
  std::vector<grpc::Slice> slices;
  for (const Bytes::Piece& piece : bytes.pieces()) {
    slices.emplace_back(
        const_cast<std::byte*>(piece.bytes.data()), piece.bytes.size(),
        [](void* owner) { delete static_cast<Owner*>(owner); }, new Owner(piece.owner));
  }
  return {slices.data(), slices.size()};
}

Bytes take_bytes(grpc::ByteBuffer& buffer) {
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  Bytes bytes;
  if (buffer.Dump(slices.get()).ok()) {
    for (const grpc::Slice& slice : *slices)
      bytes.append({slices, std::as_bytes(std::span(slice.begin(), slice.size()))});
  }
  buffer.Clear();
  return bytes;
}

class GrpcConnection : public Connection {
 public:
  GrpcConnection(const std::string& endpoint, const Credentials& credentials) {
    grpc::ChannelArguments arguments;
    tune([&](const char* name, int value) { arguments.SetInt(name, value); });
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
    // A socket of its own, so that a heartbeat never queues behind a table.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    const auto security = credentials.uses_tls()
                              ? grpc::SslCredentials({credentials.authority, credentials.key, credentials.certificate})
                              : grpc::InsecureChannelCredentials();
    channel_ = grpc::CreateCustomChannel("dns:///" + endpoint, security, arguments);
    context_.AddMetadata(kTokenKey, credentials.token);
    context_.set_initial_metadata_corked(true);  // It goes with the first request, so starting raises no event.
    stream_ = grpc::GenericStub(channel_).PrepareCall(&context_, kMethod, &queue_);
    stream_->StartCall(nullptr);
  }

  ~GrpcConnection() override {
    context_.TryCancel();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  void send(const Bytes& request) override {
    stream_->Write(to_buffer(request), this);
    stream_->Read(&reply_, this);
    under_way_ = 2;
  }

  std::optional<Bytes> receive(std::chrono::milliseconds patience) override {
    const gpr_timespec deadline =
        gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(patience.count(), GPR_TIMESPAN));
    while (under_way_ > 0) {
      void* tag = nullptr;
      bool ok = false;
      if (queue_.AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) return std::nullopt;
      const bool was_finishing = under_way_ == 1 && finishing_;
      broken_ |= !ok;
      if (--under_way_ == 0 && broken_ && !was_finishing) {
        stream_->Finish(&status_, this);
        finishing_ = true;
        under_way_ = 1;
      }
    }
    if (!broken_) return take_bytes(reply_);
    const grpc::StatusCode code = status_.error_code();
    require<PeerError>(code != grpc::UNAUTHENTICATED, "{}", status_.error_message());
    require<PeerError>(code != grpc::UNIMPLEMENTED, "what listens there is not a parameter server");
    throw Disconnected(status_.error_message());
  }

 private:
  grpc::CompletionQueue queue_;
  std::shared_ptr<grpc::Channel> channel_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  grpc::ByteBuffer reply_;
  grpc::Status status_;
  int under_way_ = 0;
  bool broken_ = false;
  bool finishing_ = false;
};

}  // namespace

void start_grpc() {
  static const pid_t owner = [] {
    // Debian's Abseil is built with its checks on, and would look for a cycle at each of gRPC's locks.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    grpc_init();  // Never undone: gRPC's teardown is slow, and races with the exit.
    return getpid();
  }();
  require(owner == getpid(), "a process that was forked after its parent reached the cluster cannot use the cluster");
}

std::shared_ptr<grpc::ServerCredentials> grpc_server_credentials(const Credentials& credentials) {
  if (!credentials.uses_tls()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = credentials.authority;
  options.pem_key_cert_pairs.push_back({credentials.key, credentials.certificate});
  return grpc::SslServerCredentials(options);
}

Dialer grpc_dialer(std::vector<std::string> endpoints, Credentials credentials) {
  return [endpoints = std::move(endpoints), credentials = std::move(credentials)](int server) {
    start_grpc();
    return std::make_unique<GrpcConnection>(endpoints.at(server), credentials);
  };
}

class GrpcListener::State {
 public:
  State(const std::string& endpoint, const Credentials& credentials, Service& service)
      : token_(credentials.token), service_(service) {
    const ListeningAddress address = resolve_listening(endpoint);
    require(may_listen(address, credentials),
            "anyone who can reach {} could read and overwrite the model. Set OARLOCK_JOB_TOKEN to one secret on every "
            "process of the job, or set up mutual TLS, or accept the risk with OARLOCK_ALLOW_INSECURE=1",
            endpoint);
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    tune([&](const char* name, int value) { builder.AddChannelArgument(name, value); });
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddListeningPort(address.text, grpc_server_credentials(credentials));
    builder.RegisterAsyncGenericService(&generic_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) {
      queue_->Shutdown();
      poll();
      fail<IoError>("cannot listen on {}: the port is taken, or the address is not this machine's{}", endpoint,
                    credentials.uses_tls() ? ", or the TLS key does not fit the certificate" : "");
    }
    accept();
    for (int i = 0; i < kServerThreads; ++i) threads_.emplace_back([this] { poll(); });
  }

  ~State() {
    // The last replies get a moment to leave.
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(2));
    {
      const std::unique_lock lock(closing_);
      closed_ = true;
    }
    queue_->Shutdown();
    for (std::thread& thread : threads_) thread.join();
  }

 private:
  // Reads a request, waits for its reply, writes it, and so on. It has one operation under way at most.
  struct Stream {
    enum class Awaiting { kCall, kRequest, kWrite, kEnd };

    Awaiting awaiting = Awaiting::kCall;
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter io{&context};
    grpc::ByteBuffer request;
  };

  // The queue owns the stream until the operation completes.
  template <class Operation>
  void begin(Stream* stream, Stream::Awaiting awaiting, const Operation& operation) {
    const std::shared_lock lock(closing_);
    if (closed_) {
      delete stream;
      return;
    }
    stream->awaiting = awaiting;
    operation();
  }

  void accept() {
    auto* stream = new Stream;
    begin(stream, Stream::Awaiting::kCall,
          [&] { generic_.RequestCall(&stream->context, &stream->io, queue_.get(), queue_.get(), stream); });
  }

  void read(Stream* stream) {
    begin(stream, Stream::Awaiting::kRequest, [&] { stream->io.Read(&stream->request, stream); });
  }

  void end(Stream* stream, const grpc::Status& status) {
    begin(stream, Stream::Awaiting::kEnd, [&] { stream->io.Finish(status, stream); });
  }

  // Nothing is read from a caller who lacks the token.
  void admit(Stream* stream) {
    const auto& metadata = stream->context.client_metadata();
    const auto token = metadata.find(kTokenKey);
    if (stream->context.method() != kMethod) {
      end(stream, {grpc::UNIMPLEMENTED, "there is no such method"});
    } else if (!is_same_secret(
                   token == metadata.end() ? "" : std::string_view(token->second.data(), token->second.size()),
                   token_)) {
      end(stream, {grpc::UNAUTHENTICATED, "the job token is wrong; OARLOCK_JOB_TOKEN must be the same on both sides"});
    } else {
      read(stream);
    }
  }

  void poll() {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      auto* stream = static_cast<Stream*>(tag);
      if (stream->awaiting == Stream::Awaiting::kEnd || (stream->awaiting == Stream::Awaiting::kCall && !ok)) {
        delete stream;
      } else if (!ok) {
        end(stream, grpc::Status::OK);
      } else if (stream->awaiting == Stream::Awaiting::kCall) {
        accept();
        admit(stream);
      } else if (stream->awaiting == Stream::Awaiting::kWrite) {
        read(stream);
      } else {
        service_.handle(take_bytes(stream->request), [this, stream](const Bytes& reply) {
          begin(stream, Stream::Awaiting::kWrite, [&] { stream->io.Write(to_buffer(reply), stream); });
        });
      }
    }
  }

  std::string token_;
  Service& service_;
  grpc::AsyncGenericService generic_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::shared_mutex closing_;
  bool closed_ = false;
  std::vector<std::thread> threads_;
};

GrpcListener::GrpcListener(const std::string& endpoint, const Credentials& credentials, Service& service) {
  start_grpc();
  state_ = std::make_unique<State>(endpoint, credentials, service);
}

GrpcListener::~GrpcListener() = default;

}  // namespace oarlock
