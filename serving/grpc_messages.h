// The Open Inference Protocol's gRPC messages, apart from any socket. Each handler throws what is to be refused.
#pragma once

#include "serving/model_service.h"
#include "serving/open_inference.pb.h"

namespace oarlock::serving {

namespace wire = ::inference;

void model_infer(ModelService& service, const wire::ModelInferRequest& request, wire::ModelInferResponse& response);
void model_metadata(ModelService& service, const wire::ModelMetadataRequest& request,
                    wire::ModelMetadataResponse& response);

}  // namespace oarlock::serving
