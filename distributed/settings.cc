#include "distributed/settings.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "framework/error.h"

namespace oarlock {
namespace {

std::string file_named_by(const char* variable) {
  const std::string path = environment_text(variable);
  if (path.empty()) return {};
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::getline(file, text, '\0');
  require<IoError>(text.find("-----BEGIN") != std::string::npos, "{} names {}, which is not a readable PEM file",
                   variable, path);
  return text;
}

bool environment_flag(const char* name) { return environment_number(name, 0, 0, 1) != 0; }

Seconds environment_seconds(const char* name, Seconds fallback) {
  return Seconds(environment_number(name, fallback.count(), 0.1, 1e8));
}

}  // namespace

std::string environment_text(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

double environment_number(const char* name, double fallback, double least, double most) {
  const std::string text = environment_text(name);
  if (text.empty()) return fallback;
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  require(*end == '\0' && value >= least && value <= most, "{} is '{}'; it must be a number from {} to {}", name, text,
          least, most);
  return value;
}

Credentials Credentials::from_environment() {
  Credentials credentials{.token = environment_text("OARLOCK_JOB_TOKEN"),
                          .certificate = file_named_by("OARLOCK_TLS_CERT"),
                          .key = file_named_by("OARLOCK_TLS_KEY"),
                          .authority = file_named_by("OARLOCK_TLS_CA"),
                          .allow_insecure = environment_flag("OARLOCK_ALLOW_INSECURE")};
  require(credentials.token.size() <= 1024, "OARLOCK_JOB_TOKEN is longer than 1024 bytes");
  require(credentials.key.empty() != credentials.uses_tls() && credentials.authority.empty() != credentials.uses_tls(),
          "mutual TLS needs all of OARLOCK_TLS_CERT, OARLOCK_TLS_KEY and OARLOCK_TLS_CA");
  return credentials;
}

ClusterSettings ClusterSettings::from_environment() {
  ClusterSettings settings;
  settings.job_id = environment_text("OARLOCK_JOB_ID");
  settings.peer_timeout = environment_seconds("OARLOCK_PEER_TIMEOUT", settings.peer_timeout);
  settings.start_timeout = environment_seconds("OARLOCK_START_TIMEOUT", settings.start_timeout);
  settings.wait_timeout = environment_seconds("OARLOCK_WAIT_TIMEOUT", settings.wait_timeout);
  settings.replace_trainers = environment_flag("OARLOCK_REPLACE_TRAINERS");
  settings.attempt = static_cast<int>(environment_number("OARLOCK_ATTEMPT", 0, 0, 1e9));
  settings.max_staleness = static_cast<int64_t>(
      environment_number("OARLOCK_MAX_STALENESS", static_cast<double>(settings.max_staleness), 0, 1e15));
  settings.memory_limit = static_cast<size_t>(environment_number("OARLOCK_SERVER_MEMORY_MB", 0, 0, 1e12)) << 20;
  return settings;
}

}  // namespace oarlock
