// The bodies of the two HTTP protocols. Each handler reads a request, has it run, and writes the answer.
#pragma once

#include "serving/model_service.h"

namespace oarlock::serving {

struct HttpBody {
  std::string bytes;
  std::optional<size_t> json_size;  // If binary tensors follow the JSON.
};

// The Open Inference Protocol (KServe v2), with its binary tensor extension.
HttpBody open_inference(ModelService& service, const std::shared_ptr<const Version>& version, std::string_view json,
                        std::string_view binary);
std::string server_metadata();
std::string model_metadata(const std::string& name, const Version& version);

// Paddle Serving's POST /NAME/prediction.
std::string paddle_prediction(ModelService& service, const std::shared_ptr<const Version>& version,
                              std::string_view json);

}  // namespace oarlock::serving
