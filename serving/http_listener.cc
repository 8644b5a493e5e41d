// HTTP over libmicrohttpd, with a thread for each connection.
#include <gnutls/x509.h>
#include <microhttpd.h>
#include <netdb.h>
#include <unistd.h>

#include <charconv>
#include <cstring>
#include <thread>

#include "serving/http_routes.h"
#include "serving/listeners.h"

namespace oarlock::serving {
namespace {

constexpr size_t kConnectionBytes = size_t{64} << 10;  // The request line, the headers and the buffers.
constexpr unsigned kIdleSeconds = 60;
constexpr std::chrono::seconds kLongestUpload{300};

std::string_view header(MHD_Connection* connection, const char* name) {
  const char* value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
  return value == nullptr ? "" : value;
}

// The library asks for a client's certificate, and leaves the verdict to us.
void require_certificate(MHD_Connection* connection) {
  const MHD_ConnectionInfo* info = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
  gnutls_typed_vdata_st purpose{GNUTLS_DT_KEY_PURPOSE_OID,
                                reinterpret_cast<unsigned char*>(const_cast<char*>(GNUTLS_KP_TLS_WWW_CLIENT)), 0};
  unsigned problems = 0;
  if (info == nullptr ||
      gnutls_certificate_verify_peers(static_cast<gnutls_session_t>(info->tls_session), &purpose, 1, &problems) != 0 ||
      problems != 0) {
    throw Refusal(Status::kForbidden, "the client has no certificate from the authority in OARLOCK_TLS_CA");
  }
}

int listening_socket(const std::string& address) {
  const size_t colon = address.rfind(':');
  const std::string host = address.starts_with('[') ? address.substr(1, colon - 2) : address.substr(0, colon);
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  require<IoError>(getaddrinfo(host.c_str(), address.c_str() + colon + 1, &hints, &found) == 0, "cannot listen on {}",
                   address);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  const int socket = ::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  const int on = 1;
  if (socket >= 0 && setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
      bind(socket, found->ai_addr, found->ai_addrlen) == 0 && listen(socket, SOMAXCONN) == 0) {
    return socket;
  }
  const int error = errno;
  if (socket >= 0) close(socket);
  fail<IoError>("cannot listen on {}: {}", address, std::strerror(error));
}

class HttpListener : public Listener {
 public:
  HttpListener(ModelService& service, ListenerOptions options) : service_(service), options_(std::move(options)) {
    const Credentials& credentials = options_.credentials;
    std::vector<MHD_OptionItem> settings = {
        {MHD_OPTION_LISTEN_SOCKET, listening_socket(options_.address), nullptr},
        {MHD_OPTION_CONNECTION_LIMIT, kMostConnections, nullptr},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, kConnectionBytes, nullptr},
        {MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, nullptr},
        {MHD_OPTION_NOTIFY_COMPLETED, reinterpret_cast<intptr_t>(&on_end), this},
    };
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;
    if (credentials.uses_tls()) {
      flags |= MHD_USE_TLS;
      settings.push_back({MHD_OPTION_HTTPS_MEM_CERT, 0, const_cast<char*>(credentials.certificate.c_str())});
      settings.push_back({MHD_OPTION_HTTPS_MEM_KEY, 0, const_cast<char*>(credentials.key.c_str())});
      settings.push_back({MHD_OPTION_HTTPS_MEM_TRUST, 0, const_cast<char*>(credentials.authority.c_str())});
      settings.push_back({MHD_OPTION_HTTPS_PRIORITIES, 0, const_cast<char*>("NORMAL:-VERS-TLS1.0:-VERS-TLS1.1")});
    }
    settings.push_back({MHD_OPTION_END, 0, nullptr});
    daemon_ =
        MHD_start_daemon(flags, 0, nullptr, nullptr, &on_data, this, MHD_OPTION_ARRAY, settings.data(), MHD_OPTION_END);
    require<IoError>(
        daemon_ != nullptr, "cannot serve HTTP on {}{}", options_.address,
        credentials.uses_tls() ? ": the TLS files are not PEM, or the key does not fit the certificate" : "");
  }

  ~HttpListener() override {
    MHD_stop_daemon(daemon_);
    if (quiet_socket_ != MHD_INVALID_SOCKET) close(quiet_socket_);
  }

  void drain() override {
    // A request that is on its way, or a connection that waits to be accepted, gets this long to show itself.
    constexpr std::chrono::milliseconds kGrace{100};
    std::this_thread::sleep_for(kGrace);
    quiet_socket_ = MHD_quiesce_daemon(daemon_);
    shutdown(quiet_socket_, SHUT_RDWR);  // It may not be closed yet, but new clients are to be refused at once.
    do std::this_thread::sleep_for(kGrace);
    while (under_way_ > 0);
  }

 private:
  // One request, from its headers to the last byte of its answer.
  struct Exchange {
    HeldBytes held;
    Clock::time_point start = Clock::now();
    std::string body;
    // The rest of the body is then read and dropped, since a client that is cut off sees no answer.
    std::exception_ptr error;
    HttpAnswer answer;
  };

  static MHD_Result on_data(void* self, MHD_Connection* connection, const char* path, const char* method,
                            const char* /*version*/, const char* data, size_t* size, void** state) try {
    auto& listener = *static_cast<HttpListener*>(self);
    if (*state == nullptr) {
      auto* exchange = new Exchange{{listener.held_, listener.options_}};
      *state = exchange;
      ++listener.under_way_;
      return listener.begin(connection, path, *exchange);
    }
    Exchange& exchange = *static_cast<Exchange*>(*state);
    if (*size > 0) return receive(exchange, {data, std::exchange(*size, 0)});
    return listener.send(connection, exchange, {method, path, header(connection, kJsonSizeHeader), exchange.body});
  } catch (const std::exception&) {
    return MHD_NO;  // There is no memory even for a refusal.
  }

  static void on_end(void* self, MHD_Connection* /*connection*/, void** state, MHD_RequestTerminationCode /*why*/) {
    if (*state == nullptr) return;
    delete static_cast<Exchange*>(std::exchange(*state, nullptr));
    --static_cast<HttpListener*>(self)->under_way_;
  }

  MHD_Result begin(MHD_Connection* connection, std::string_view path, Exchange& exchange) {
    try {
      if (needs_credentials(path)) {
        if (options_.credentials.uses_tls()) require_certificate(connection);
        require_token(options_.credentials, header(connection, MHD_HTTP_HEADER_AUTHORIZATION));
      }
      if (const std::string_view coding = header(connection, MHD_HTTP_HEADER_CONTENT_ENCODING);
          !coding.empty() && coding != "identity") {
        throw Refusal(Status::kWrongEncoding, "a compressed request is not supported; send binary tensors instead");
      }
      const std::string_view length = header(connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
      size_t size = 0;
      std::from_chars(length.data(), length.data() + length.size(), size);
      if (!needs_credentials(path) && (size > 0 || !header(connection, MHD_HTTP_HEADER_TRANSFER_ENCODING).empty())) {
        throw Refusal(Status::kBadRequest, "a health probe takes no body");
      }
      exchange.held.require_room(size);
    } catch (const std::exception&) {
      exchange.error = std::current_exception();
      // This client waits for leave to send its body.
      if (!header(connection, MHD_HTTP_HEADER_EXPECT).empty()) return send(connection, exchange, {});
    }
    return MHD_YES;
  }

  static MHD_Result receive(Exchange& exchange, std::string_view data) {
    if (Clock::now() - exchange.start > kLongestUpload) return MHD_NO;
    if (exchange.error) return MHD_YES;
    try {
      exchange.held.add(data.size());
      exchange.body += data;
    } catch (const std::exception&) {
      exchange.error = std::current_exception();
      std::string().swap(exchange.body);
      exchange.held.release();
    }
    return MHD_YES;
  }

  MHD_Result send(MHD_Connection* connection, Exchange& exchange, const HttpRequest& request) {
    HttpAnswer& answer = exchange.answer =
        exchange.error ? refuse_http(service_, exchange.error) : answer_http(service_, request);
    std::string().swap(exchange.body);
    exchange.held.release();
    const std::unique_ptr<MHD_Response, void (*)(MHD_Response*)> response(
        MHD_create_response_from_buffer(answer.body.bytes.size(), answer.body.bytes.data(), MHD_RESPMEM_PERSISTENT),
        MHD_destroy_response);
    if (!response) return MHD_NO;
    const auto add = [&](const char* name, const char* value) { MHD_add_response_header(response.get(), name, value); };
    add(MHD_HTTP_HEADER_CONTENT_TYPE, answer.content_type);
    if (answer.body.json_size) add(kJsonSizeHeader, std::to_string(*answer.body.json_size).c_str());
    if (answer.status == Status::kUnauthorized) add(MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (answer.status == Status::kBusy || answer.status == Status::kUnavailable) add(MHD_HTTP_HEADER_RETRY_AFTER, "1");
    if (service_.is_draining()) add(MHD_HTTP_HEADER_CONNECTION, "close");
    return MHD_queue_response(connection, static_cast<unsigned>(answer.status), response.get());
  }

  ModelService& service_;
  ListenerOptions options_;
  std::atomic<size_t> held_ = 0;
  std::atomic<int> under_way_ = 0;
  MHD_Daemon* daemon_ = nullptr;
  MHD_socket quiet_socket_ = MHD_INVALID_SOCKET;
};

}  // namespace

std::unique_ptr<Listener> listen_http(ModelService& service, const ListenerOptions& options) {
  return std::make_unique<HttpListener>(service, options);
}

}  // namespace oarlock::serving
