// The processes that carry out one command: this one alone, or all that `mpiexec` started.
//
// All of them take the same steps. A step that may fail in only some, such as reading a file, ends
// in `agree`, so that none goes on to wait for one that has given up. The first process speaks for
// all: it writes the outputs, and prints.
#pragma once

#include "runtime/module/module.h"
#include "runtime/processes/communicator.h"

namespace tegula::tool {

/// All call each function that is not `[[nodiscard]]`, in the same order.
class Processes {
public:
  /// Starts MPI only for a module of several processes.
  static runtime::Result<Processes> of(const runtime::Module &module);

  /// Null for one process.
  [[nodiscard]] const std::shared_ptr<runtime::Communicator> &communicator() const {
    return communicator_;
  }
  [[nodiscard]] uint32_t count() const { return communicator_ ? communicator_->size() : 1; }
  [[nodiscard]] uint32_t rank() const { return communicator_ ? communicator_->rank() : 0; }
  [[nodiscard]] bool isFirst() const { return rank() == 0; }

  /// Fails in all if it has in any.
  runtime::Status agree(runtime::Status own) const;

  /// Fails unless all have the same text, which says what each is about to do, or has.
  runtime::Status checkSame(std::string_view own) const;

  /// The value of each, by rank.
  template <typename Plain>
  runtime::Result<std::vector<Plain>> gather(const Plain &own) const {
    std::vector<Plain> all(count());
    TEGULA_TRY(
        gatherBytes(std::as_bytes(std::span(&own, 1)), std::as_writable_bytes(std::span(all))));
    return all;
  }

  /// The first's answer to a question that clocks may answer differently, so that all act alike.
  runtime::Result<bool> firstFinds(bool own) const;

  /// The last step of a command. All get the same exit code, and only the first a message.
  runtime::Status conclude(runtime::Status own) const;

private:
  runtime::Status gatherBytes(runtime::Bytes own, std::span<std::byte> all) const;

  std::shared_ptr<runtime::Communicator> communicator_;
};

/// For a failure before it is known whether there are other processes to agree with. If a
/// launcher started this one, the message names its rank, and its exit ends any others.
runtime::Status failAlone(const runtime::Status &status);

} // namespace tegula::tool
