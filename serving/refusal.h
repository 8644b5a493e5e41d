// Why a request gets no prediction.
#pragma once

#include <exception>

#include "framework/error.h"

namespace oarlock::serving {

// The values are HTTP's.
enum class Status {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kWrongMethod = 405,
  kTooLarge = 413,
  kWrongEncoding = 415,
  kBusy = 429,
  kInternal = 500,
  kUnavailable = 503,
};

class Refusal : public Error {
 public:
  Refusal(Status status, std::string message) : Error(std::move(message)), status_(status) {}
  Status status() const { return status_; }

 private:
  Status status_;
};

// What any exception means to the client, in one line. BadInput is the client's fault, and all else the server's.
Refusal refusal_of(const std::exception_ptr& error);

}  // namespace oarlock::serving
