#include "distributed/message.h"

#include "distributed/transport.h"

namespace oarlock {

void check_size(const google::protobuf::MessageLite& header, const Bytes& payload) {
  constexpr size_t kEnvelope = 64;  // The length, and the sender's fields.
  const size_t size = kEnvelope + header.ByteSizeLong() + payload.size();
  require(size <= kMostMessageBytes, "a message of {} MiB is over the limit of {} MiB; use more servers", size >> 20,
          kMostMessageBytes >> 20);
}

Bytes encode(const google::protobuf::MessageLite& header, const Bytes& payload) {
  const size_t header_size = header.ByteSizeLong();
  Bytes message;
  auto* head = message.allocate<uint8_t>(sizeof(uint32_t) + header_size);
  const auto length = static_cast<uint32_t>(header_size);
  std::memcpy(head, &length, sizeof(length));
  header.SerializeWithCachedSizesToArray(head + sizeof(length));
  message.append(payload);
  return message;
}

Bytes decode(const Bytes& message, google::protobuf::MessageLite& header) {
  BytesReader reader(message);
  uint32_t length = 0;
  reader.read(&length, sizeof(length));
  std::vector<char> head;
  reader.read(head, length);
  require(header.ParseFromArray(head.data(), static_cast<int>(head.size())), "a message is malformed");
  return reader.rest();
}

}  // namespace oarlock
