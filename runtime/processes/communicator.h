// The processes that run one module together.
//
// All of them call each function here, in the same order, unless it says otherwise. A process that
// fails may skip to the next `agree`: what the others ask of it until then fails, and they must go
// on to that `agree` too.
#pragma once

#include "format/module_generated.h"
#include "runtime/base/interruption.h"
#include "runtime/vm/exchanger.h"

namespace tegula::runtime {

class Communicator {
public:
  virtual ~Communicator() = default;

  [[nodiscard]] virtual uint32_t rank() const = 0;
  [[nodiscard]] virtual uint32_t size() const = 0;
  /// How many processes of a lower rank are on its machine.
  [[nodiscard]] virtual uint32_t localRank() const = 0;
  /// This process's share of the cores that it may use, among those on its machine.
  [[nodiscard]] virtual size_t coreShare() const = 0;

  /// Gives every process the failure of the lowest rank that has one, with that rank named
  /// unless all have the same.
  virtual Status agree(Status own) = 0;

  /// Gives every process the bytes of all, by rank. They are few, and may differ in size.
  virtual Result<std::vector<std::vector<std::byte>>> gather(Bytes own) = 0;
  /// Likewise, for any number of bytes that is the same in all. `all` is `size` times as large.
  virtual Status gatherInto(Bytes own, std::span<std::byte> all) = 0;

  /// Only the two call these, with the host's memory of one size.
  virtual Status send(uint32_t to, Bytes bytes) = 0;
  virtual Status receive(uint32_t from, std::span<std::byte> bytes) = 0;

  /// Of the host's memory, for one session, whose messages meet no others. The two must outlive it.
  virtual Result<std::unique_ptr<Exchanger>> makeHostExchanger(const format::VariantT &variant,
                                                               Interruption &interruption) = 0;
};

} // namespace tegula::runtime
