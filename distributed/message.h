// A message is the header's length in four bytes, the header, and a payload.
#pragma once

#include "distributed/bytes.h"
#include "distributed/messages.pb.h"

namespace oarlock {

inline constexpr uint32_t kProtocolVersion = 1;
inline constexpr size_t kMostGatheredBytes = size_t{256} << 20;
inline constexpr int kMostLanes = 1024;  // For each trainer.
inline constexpr int kMostPeers = 4096;  // Of each role.

template <class Header>
struct Message {
  Header header;
  Bytes payload;
};
using Request = Message<wire::Request>;
using Reply = Message<wire::Reply>;

// Throws if the message would be over the limit.
void check_size(const google::protobuf::MessageLite& header, const Bytes& payload);
Bytes encode(const google::protobuf::MessageLite& header, const Bytes& payload);
// Returns the payload. Throws Error on malformed bytes.
Bytes decode(const Bytes& message, google::protobuf::MessageLite& header);

inline Reply refusal(const std::string& reason, bool fatal = false) {
  Reply reply;
  reply.header.set_error(reason);
  reply.header.set_fatal(fatal);
  return reply;
}

}  // namespace oarlock
