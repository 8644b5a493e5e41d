// The first byte of the input picks one of the models in $OARLOCK_FUZZ_MODELS, and the protocol. The rest is a gRPC
// message, or an HTTP request as three parts: a line with the path, a line with the size of the JSON, and the body.
#include <simdjson.h>

#include <cstdlib>

#include "serving/grpc_messages.h"
#include "serving/http_routes.h"

namespace oarlock::serving {
namespace {

void check(bool condition) {
  if (!condition) std::abort();
}

std::vector<std::unique_ptr<ModelService>> load_services() {
  const char* root = std::getenv("OARLOCK_FUZZ_MODELS");
  require(root != nullptr, "run this through scripts/fuzz");
  std::vector<std::unique_ptr<ModelService>> services;
  for (const std::string& name : local_file_system().list(root)) {
    const auto model =
        inference::Model::load(local_file_system(), {join_path(root, name)}, {.working_bytes = size_t{16} << 20});
    services.push_back(
        std::make_unique<ModelService>("m", std::shared_ptr<Version>(new Version{.model = model}), BatcherOptions()));
  }
  return services;
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

// Whatever comes, the fault is the client's, and the answer is JSON.
void send_http(ModelService& service, std::string_view text) {
  const std::string_view path = take_line(text);
  const std::string_view json_size = take_line(text);
  const HttpAnswer answer = answer_http(service, {text.empty() ? "GET" : "POST", path, json_size, text});
  check(answer.status < Status::kInternal);
  if (path == "/metrics") return;
  simdjson::dom::parser parser;
  check(parser.parse(answer.body.bytes.data(), answer.body.json_size.value_or(answer.body.bytes.size())).is_object());
}

void send_grpc(ModelService& service, std::string_view bytes) {
  const google::protobuf::LogSilencer quiet;
  wire::ModelInferRequest request;
  wire::ModelInferResponse response;
  if (!request.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return;
  try {
    model_infer(service, request, response);
  } catch (const std::exception&) {
    check(refusal_of(std::current_exception()).status() < Status::kInternal);
  }
}

}  // namespace
}  // namespace oarlock::serving

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace oarlock::serving;
  static const auto services = load_services();
  if (size == 0) return 0;
  const auto choice = static_cast<unsigned char>(data[0]);
  ModelService& service = *services[choice / 2 % services.size()];
  (choice % 2 == 0 ? send_http : send_grpc)(service, {data + 1, size - 1});
  return 0;
}
