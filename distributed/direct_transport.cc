#include <condition_variable>
#include <deque>
#include <mutex>

#include "distributed/transport.h"

namespace oarlock {
namespace {

class DirectConnection : public Connection {
 public:
  explicit DirectConnection(std::shared_ptr<Service> service) : service_(std::move(service)) {}

  void send(const Bytes& request) override {
    service_->handle(request, [mailbox = mailbox_](const Bytes& reply) {
      const std::lock_guard lock(mailbox->mutex);
      mailbox->replies.push_back(reply);
      mailbox->filled.notify_one();
    });
  }

  std::optional<Bytes> receive(std::chrono::milliseconds patience) override {
    std::unique_lock lock(mailbox_->mutex);
    if (!mailbox_->filled.wait_for(lock, patience, [&] { return !mailbox_->replies.empty(); })) return std::nullopt;
    Bytes reply = std::move(mailbox_->replies.front());
    mailbox_->replies.pop_front();
    return reply;
  }

 private:
  struct Mailbox {
    std::mutex mutex;
    std::condition_variable filled;
    std::deque<Bytes> replies;
  };

  std::shared_ptr<Service> service_;
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
};

}  // namespace

std::unique_ptr<Connection> connect_directly(std::shared_ptr<Service> service) {
  return std::make_unique<DirectConnection>(std::move(service));
}

}  // namespace oarlock
