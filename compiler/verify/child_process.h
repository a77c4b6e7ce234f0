// A fork of this process, for work that may crash or hang.
#pragma once

#include "runtime/base/descriptor.h"

#include <functional>
#include <sys/types.h>

namespace tegula::verify {

class ChildProcess {
public:
  /// The child runs `work` with its end of a socket. It dies with this object, and with its parent.
  static runtime::Result<std::unique_ptr<ChildProcess>>
  start(const std::function<void(const runtime::Descriptor &)> &work);

  ChildProcess(const ChildProcess &) = delete;
  ChildProcess &operator=(const ChildProcess &) = delete;
  ~ChildProcess();

  /// How long `receive` waits for the next byte.
  void setPatience(double seconds);

  /// If the bytes do not come, the failure says what became of the child, such as "crashed:
  /// Segmentation fault". It is an internal error, unless the child was killed.
  runtime::Status receive(std::span<std::byte> bytes);

  runtime::Status send(runtime::Bytes bytes);

private:
  ChildProcess(pid_t id, runtime::Descriptor socket) : id_(id), socket_(std::move(socket)) {}
  runtime::Status explainEnd();

  /// Zero once it has ended.
  pid_t id_;
  runtime::Descriptor socket_;
  int64_t patienceSeconds_ = 0;
};

/// Fills `bytes` from a socket. Otherwise `errno` is set, to zero at the socket's end.
bool receiveAll(const runtime::Descriptor &socket, std::span<std::byte> bytes);

} // namespace tegula::verify
