#include "io/manifest.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "io/checksum.h"
#include "io/file_system.h"

namespace oarlock {
namespace {

using nlohmann::json;

constexpr int64_t kFormat = 1;
constexpr int kMostDepth = 16;
constexpr size_t kMostNameBytes = 1024;

std::string hex(uint64_t value) { return fmt::format("{:016x}", value); }

uint64_t from_hex(const std::string& text) {
  uint64_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, 16);
  require(hex(value) == text, "'{}' is not a checksum", text);
  return value;
}

// Closes the JSON object with the checksum of all the text before it.
std::string ending(std::string_view body) {
  return fmt::format(",\n \"xxh3\": \"{}\"\n}}\n", hex(checksum_of(bytes_of(body))));
}

const char* kind_name(VarKind kind) {
  if (kind == VarKind::kResource) return "table";
  return kind == VarKind::kRows ? "rows" : "tensor";
}

VarKind kind_from_name(const std::string& name) {
  for (const VarKind kind : {VarKind::kTensor, VarKind::kRows, VarKind::kResource}) {
    if (name == kind_name(kind)) return kind;
  }
  fail("'{}' is not a kind of variable", name);
}

const char* content_name(SnapshotKind content) {
  if (content == SnapshotKind::kDelta) return "delta";
  return content == SnapshotKind::kWeights ? "weights" : "whole";
}

SnapshotKind content_from_name(const std::string& name) {
  for (const SnapshotKind content : {SnapshotKind::kWhole, SnapshotKind::kDelta, SnapshotKind::kWeights}) {
    if (name == content_name(content)) return content;
  }
  fail("'{}' is not a way to store a hash table", name);
}

json to_json(const VariableRecord& record) {
  const Meta& meta = record.entry.meta;
  json out;
  out["name"] = record.entry.name;
  out["kind"] = kind_name(meta.kind);
  out["dtype"] = to_string(meta.dtype);
  out["shape"] = Ints(meta.shape.begin(), meta.shape.end());
  if (meta.kind != VarKind::kTensor) out["rows"] = record.entry.row_count;
  if (!record.fingerprint.empty()) out["fingerprint"] = record.fingerprint;
  if (meta.kind == VarKind::kResource) {
    out["content"] = content_name(record.content);
    out["accumulators"] = record.accumulators;
  }
  return out;
}

VariableRecord variable_from(const json& in) {
  VariableRecord record;
  record.entry.name = in.at("name");
  record.entry.meta.kind = kind_from_name(in.at("kind"));
  record.entry.meta.dtype = dtype_from_name(in.at("dtype").get<std::string>());
  record.entry.meta.shape = Shape(in.at("shape").get<Ints>());
  record.entry.row_count = in.value("rows", int64_t{0});
  record.fingerprint = in.value("fingerprint", "");
  if (record.entry.meta.kind == VarKind::kResource) {
    record.content = content_from_name(in.at("content"));
    record.accumulators = in.at("accumulators").get<Names>();
  }
  return record;
}

bool is_one_name(const std::string& name) {
  return name.find_first_of(std::string_view("/\0", 2)) == std::string::npos && name != "." && name != "..";
}

FileRecord file_from(const json& in) {
  FileRecord file{in.at("size"), from_hex(in.at("xxh3")), in.at("staging"), {}, in.value("pickle", false)};
  require(file.staging.starts_with(kStagingPrefix) && is_one_name(file.staging), "'{}' is not a staging folder",
          file.staging);
  for (const json& variable : in.at("variables")) file.variables.push_back(variable_from(variable));
  return file;
}

Manifest manifest_from(const json& in) {
  Manifest manifest;
  manifest.step = in.at("step");
  for (const auto& [name, file] : in.at("files").get_ref<const json::object_t&>()) {
    check_file_name(name);
    manifest.files[name] = file_from(file);
  }
  if (in.contains("checkpoint")) {
    const json& record = in["checkpoint"];
    manifest.checkpoint = {record.at("id"), record.at("base"), record.at("base_id"), record.at("finite")};
    require(is_one_name(manifest.checkpoint->base), "its base '{}' is not a sibling", manifest.checkpoint->base);
  }
  return manifest;
}

}  // namespace

std::string serialize(const Manifest& manifest) {
  json out;
  out["format"] = kFormat;
  out["step"] = manifest.step;
  out["files"] = json::object();
  for (const auto& [name, record] : manifest.files) {
    json& file = out["files"][name];
    file["size"] = record.size;
    file["xxh3"] = hex(record.checksum);
    file["staging"] = record.staging;
    if (record.pickle) file["pickle"] = true;
    file["variables"] = json::array();
    for (const VariableRecord& variable : record.variables) file["variables"].push_back(to_json(variable));
  }
  if (const auto& record = manifest.checkpoint) {
    out["checkpoint"] = {
        {"id", record->id}, {"base", record->base}, {"base_id", record->base_id}, {"finite", record->finite}};
  }
  try {
    std::string text = out.dump(1);
    text.resize(text.size() - std::string_view("\n}").size());
    return text + ending(text);
  } catch (const json::exception& error) {
    fail("the names of saved variables and files must be UTF-8: {}", error.what());
  }
}

Manifest parse_manifest(std::string_view text, const std::string& path) {
  const std::string_view body = text.substr(0, text.size() - std::min(text.size(), ending("").size()));
  require<IoError>(text.substr(body.size()) == ending(body),
                   "{} is damaged: its checksum is wrong. Without it, the files beside it would load unchecked", path);
  int64_t format = 0;
  try {
    const json parsed = json::parse(text, [](int depth, json::parse_event_t, json&) {
      require(depth <= kMostDepth, "it nests deeper than {} levels", kMostDepth);
      return true;
    });
    format = parsed.at("format");
    if (format == kFormat) return manifest_from(parsed);
  } catch (const std::exception& error) {
    fail<IoError>("cannot use {}: {}", path, error.what());
  }
  fail("{} has format {}, and this version of Oarlock reads format {}", path, format, kFormat);
}

void check_file_name(const std::string& name) {
  require(name.size() <= kMostNameBytes, "the name '{}...' is longer than {} bytes", name.substr(0, 40),
          kMostNameBytes);
  for (size_t start = 0; start <= name.size();) {
    const size_t end = std::min(name.find('/', start), name.size());
    const std::string part = name.substr(start, end - start);
    require(!part.empty() && is_one_name(part),
            "'{}' cannot name a saved file: it must be a relative path with no empty, '.' or '..' part", name.c_str());
    require(part != kManifestName && !part.starts_with(kReservedPrefix),
            "'{}' cannot name a saved file: Oarlock keeps that name for itself", name);
    start = end + 1;
  }
}

}  // namespace oarlock
