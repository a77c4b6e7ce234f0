// The processes that run one module together.
//
// All of them call each function here, in the same order, unless it says otherwise.
#pragma once

#include "format/module_generated.h"
#include "runtime/vm/exchanger.h"
#include "runtime/vm/launcher.h"

namespace tegula::runtime {

class Communicator {
public:
  virtual ~Communicator() = default;

  [[nodiscard]] virtual uint32_t rank() const = 0;
  [[nodiscard]] virtual uint32_t size() const = 0;

  /// Gives every process the failure of the lowest rank that has one, with that rank named.
  virtual Status agree(Status own) = 0;

  /// Gives every process the bytes of all, by rank. They are few, and may differ in size.
  virtual Result<std::vector<std::vector<std::byte>>> gather(Bytes own) = 0;

  /// Only the two call these, with the host's memory of one size.
  virtual Status send(uint32_t to, Bytes bytes) = 0;
  virtual Status receive(uint32_t from, std::span<std::byte> bytes) = 0;

  /// For one session, whose messages meet no others. All three must outlive it.
  virtual Result<std::unique_ptr<Exchanger>> makeExchanger(const format::VariantT &variant,
                                                           Launcher &launcher,
                                                           Interruption &interruption) = 0;
};

} // namespace tegula::runtime
