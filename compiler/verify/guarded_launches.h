// The child process of `verify`: it runs the real module, and tells its parent of every launch.
//
// A launch gets copies of its buffers, and new scratch. Each ends right at a page that cannot be
// touched, and what the kernel should only read is mapped so, which turns a stray access into a
// signal on the spot. A GPU gets copies of those (see runtime/device/mirroring_launcher.h).
//
// The conversation goes over a socket, in these structures and raw bytes:
//
//     child:   Event{Launching, kernel, argument count}, the arguments
//     parent:  an Operand for each argument
//     child:   the bytes of the operands that are Copied; it then runs the kernel
//     child:   Event{Finished}, the bytes of the operands that are written;  or Event{Strayed}
//     ...
//     child:   Event{Returned}; for each result its address, rank, sizes and bytes;  or
//     Event{Failed}
//
// The parent also stands for all other processes. What an exchange will receive is poisoned when it
// starts and written when it finishes, so that any other use of its buffers in between shows:
//
//     child:   Event{Starting, exchange, bytes of a piece}, the two addresses, the bytes sent
//     ...
//     child:   Event{Finishing, exchange, the first byte that is no longer poison, or -1},
//              the bytes sent, as they are now
//     parent:  the bytes received
#pragma once

#include "runtime/api/session.h"
#include "runtime/base/descriptor.h"

namespace tegula::verify {

struct Event {
  enum class Kind : int64_t { Launching, Finished, Strayed, Starting, Finishing, Returned, Failed };
  /// In the place of an operand.
  static constexpr int64_t kScratch = -1;

  Kind kind = Kind::Failed;
  /// A kernel, an exchange, the operand that an access strayed from, or a `StatusCode`.
  int64_t subject = 0;
  /// The number of arguments, the offset of the access, or the length of the message that follows.
  int64_t amount = 0;
};

struct Operand {
  /// What its buffer holds when the kernel starts.
  enum class Start : int32_t { Scalar, Copied, Zeros, Poison };
  Start start = Start::Scalar;
  int32_t isWritten = 0;
  int64_t sizeBytes = 0;
};

struct ModuleCalls {
  std::shared_ptr<const runtime::Executable> executable;
  size_t threadCount = 0;
  size_t function = 0;
  std::vector<runtime::TensorView> arguments = {};
  /// All in one session.
  int count = 1;
  /// Otherwise the conversation leaves out the launches.
  bool isWatched = true;
};

/// Makes the calls, and ends the process.
[[noreturn]] void serveCalls(const ModuleCalls &calls, const runtime::Descriptor &socket);

} // namespace tegula::verify
