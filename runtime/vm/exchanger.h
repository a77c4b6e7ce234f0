// What the host program needs in order to exchange bytes with the other processes.
//
// An exchange is started where its bytes are ready and finished where they are needed, and the
// compiler puts the launches that need neither in between.
#pragma once

#include "runtime/base/memory.h"
#include "runtime/base/status.h"

namespace tegula::runtime {

struct Exchange {
  /// An index into the variant's exchanges.
  uint32_t number;
  uint64_t pieceBytes;
  /// In the device's memory, of just as many pieces as format/exchange.h says. They do not overlap.
  Bytes sent;
  std::span<std::byte> received;
};

class Exchanger {
public:
  virtual ~Exchanger() = default;

  /// At the start of every call. The name is empty if this process refuses the call.
  virtual void begin(std::string_view function) = 0;

  /// No exchange of that number is under way.
  virtual Status start(const Exchange &exchange) = 0;
  /// Between launches while any is under way. It waits for nothing. With nothing left to move, it
  /// fails if the call has failed in another process.
  virtual Status advance() = 0;
  virtual Status finish(uint32_t number) = 0;

  /// At the end of every call, however it went. Afterwards nothing is under way, and the call has
  /// failed in all processes or in none. One that went well may be settled again.
  virtual Status settle(Status own) = 0;
};

} // namespace tegula::runtime
