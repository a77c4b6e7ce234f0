#include "tests/cuda_driver/device.h"

#include <atomic>
#include <cstdio>
#include <unistd.h>
#include <utility>

namespace tegula::emulator {
namespace {

std::atomic<pid_t> starter = 0;

} // namespace

const char *setting(const std::string &name) {
  return std::getenv(("TEGULA_EMULATOR_" + name).c_str());
}

uint64_t setting(const std::string &name, uint64_t otherwise) {
  const char *text = setting(name);
  return text ? std::stoull(text) : otherwise;
}

bool Sequence::advance(uint64_t count) {
  if (!std::exchange(isAdvancing, true)) {
    for (; completedCount < count && !waiting.empty() && waiting.front()(); ++completedCount)
      waiting.pop_front();
    isAdvancing = false;
  }
  return completedCount >= count || waiting.empty();
}

Code Device::submit(std::function<void()> work) {
  ++kernelsAndCopies;
  kernels->waiting.emplace_back([this, work = std::move(work)] {
    if (failure == kSuccess)
      work();
    return true;
  });
  return kSuccess;
}

Code Device::complete(uint64_t count) {
  if (!kernels->advance(count))
    failure = complain(kLaunchFailed, "the host waits for kernels that wait for NCCL");
  return failure;
}

Code Device::completeAll() {
  for (const auto &other : others)
    if (!other->advance())
      failure = complain(kLaunchFailed, "the host waits for the whole GPU while NCCL is at work");
  return complete();
}

std::deque<Device> &devices() {
  // Never destroyed, since a program may release its context as it exits.
  static auto *all = [] {
    auto *made = new std::deque<Device>(setting("DEVICES", 1));
    for (size_t index = 0; index < made->size(); ++index)
      (*made)[index].index = static_cast<int>(index);
    return made;
  }();
  return *all;
}

std::vector<Device *> &contextStack() {
  // Never destroyed, for the same reason.
  thread_local auto *stack = new std::vector<Device *>;
  return *stack;
}

Code complain(Code code, const std::string &reason) {
  std::fprintf(stderr, "emulated CUDA driver: %s\n", reason.c_str());
  return code;
}

Code start() {
  if (devices().empty())
    return kNoDevice;
  pid_t nobody = 0;
  starter.compare_exchange_strong(nobody, getpid());
  return onceStarted([] { return kSuccess; });
}

Code onceStarted(const std::function<Code()> &body) {
  if (starter != getpid())
    return complain(kNotInitialized,
                    starter == 0 ? "cuInit was not called" : "the process was forked after cuInit");
  static auto *mutex = new std::mutex;
  std::scoped_lock lock(*mutex);
  return body();
}

Code inContext(const std::function<Code(Device &)> &body) {
  return onceStarted([&] {
    if (contextStack().empty())
      return complain(kInvalidContext, "this thread has no context");
    Device &gpu = *contextStack().back();
    return gpu.failure != kSuccess ? gpu.failure : body(gpu);
  });
}

} // namespace tegula::emulator
