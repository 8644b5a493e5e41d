#include "tests/stand_in/memory.h"

#include <sys/mman.h>

#include <array>
#include <bit>
#include <csignal>
#include <cstring>

#include "framework/error.h"

namespace oarlock::stand_in {
namespace {

template <class T>
T* reserve(size_t count, int access) {
  void* mapped = mmap(nullptr, count * sizeof(T), access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(mapped != MAP_FAILED, "the stand-in cannot reserve {} bytes", count * sizeof(T));
  return static_cast<T*>(mapped);
}

// A dead gap follows each block. Pages that nobody touches cost nothing.
size_t room_for(size_t size) { return std::bit_ceil(size + 256); }

}  // namespace

// Notes a fault in a stand-in's memory and lets the access go on, so that the op fails, and not the whole test run.
struct FaultHandler {
  static inline std::array<std::atomic<Memory*>, 8> memories{};
  static inline struct sigaction earlier {};

  static void watch(Memory* memory) {
    size_t count = 0;
    while (memories.at(count) != nullptr) ++count;
    memories[count] = memory;
    if (count > 0) return;
    struct sigaction action {};
    action.sa_sigaction = &handle;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, &earlier);
  }

  static void handle(int /*signal*/, siginfo_t* fault, void* /*context*/) {
    for (Memory* memory : memories) {
      if (memory == nullptr || !memory->contains(fault->si_addr)) continue;
      memory->touched_ = true;
      return memory->open();
    }
    sigaction(SIGSEGV, &earlier, nullptr);  // It happens again, and ends the process.
  }
};

Memory::Memory()
    : base_(reserve<std::byte>(kCapacity, PROT_NONE)),
      live_(reserve<uint8_t>(kCapacity / kWord, PROT_READ | PROT_WRITE)),
      words_(reserve<Users>(kCapacity / kWord, PROT_READ | PROT_WRITE)),
      bytes_(reserve<Users>(kCapacity, PROT_READ | PROT_WRITE)) {
  FaultHandler::watch(this);
}

std::byte* Memory::take(size_t size) {
  if (size >= kCapacity) return nullptr;
  const size_t room = room_for(size);
  if (std::vector<std::byte*>& blocks = free_[room]; !blocks.empty()) {
    std::byte* block = blocks.back();
    blocks.pop_back();
    return block;
  }
  if (room > kCapacity - top_) return nullptr;
  top_ += room;
  return base_ + top_ - room;
}

void Memory::give_back(std::byte* block, size_t size) { free_[room_for(size)].push_back(block); }

void Memory::begin_life(std::byte* block, size_t size) {
  std::memset(block, kPoison, size);
  std::memset(live_ + offset_of(block) / kWord, 1, (size + kWord - 1) / kWord);
}

void Memory::end_life(std::byte* block, size_t size) {
  std::memset(live_ + offset_of(block) / kWord, 0, (size + kWord - 1) / kWord);
}

void Memory::open() { mprotect(base_, kCapacity, PROT_READ | PROT_WRITE); }
void Memory::close() { mprotect(base_, kCapacity, PROT_NONE); }

bool Memory::is_live(const void* address, size_t size) const {
  const size_t first = offset_of(address);
  if (first >= kCapacity || size > kCapacity - first) return false;
  for (size_t word = first / kWord; word * kWord < first + size; ++word) {
    if (live_[word] == 0) return false;
  }
  return true;
}

}  // namespace oarlock::stand_in
