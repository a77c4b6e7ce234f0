// Runs host programs, and owns the memory that they work in.
//
// The programs were verified when the module was loaded, so operands are used as they are. Offsets
// and sizes are checked as they arise. A program guards its own accesses against bad input with
// `check`, so one that is out of bounds here is a bug in the compiler.
#pragma once

#include "format/bytecode.h"
#include "runtime/vm/call_frame.h"
#include "runtime/vm/exchanger.h"
#include "runtime/vm/host_caller.h"
#include "runtime/vm/states.h"

namespace tegula::runtime {

class Interpreter {
public:
  /// Gives the variant's state its initial values. All three must outlive the interpreter.
  static Result<std::unique_ptr<Interpreter>>
  create(const Module &module, const format::VariantT &variant, Launcher &launcher);

  /// See `CallFrame` for destinations, and for how long the results are valid.
  Result<std::span<const TensorView>> call(size_t function, std::span<const TensorView> arguments,
                                           std::span<const Destination> destinations = {});

  /// One for each of the variant's weights. They must outlive the interpreter.
  void setWeights(std::span<const std::span<std::byte>> weights) { weights_ = weights; }

  /// One for each of the module's blobs, if the device does not read them where they are.
  void setConstants(std::span<const Bytes> constants) { constants_ = constants; }

  void setResultAllocator(ResultAllocator allocator) { frame_.setResultAllocator(allocator); }

  /// The host's memory, for the calls whose arena fits in it.
  void lendArena(std::span<std::byte> memory) { lentArena_ = memory; }

  /// It must outlive the interpreter. Without one, a call of the host fails.
  void setHostCaller(HostCaller *caller) { hostCaller_ = caller; }

  /// It must outlive the interpreter. Without one, an exchange fails.
  void setExchanger(Exchanger *exchanger) { exchanger_ = exchanger; }
  /// How the last call was settled with the other processes. Nothing if it failed before that.
  std::optional<Status> takeSettlement() { return std::exchange(settlement_, std::nullopt); }

  /// Null for none.
  void setObserver(LaunchObserver *observer) { observer_ = observer; }

  Seeding &seeding() { return seeding_; }
  /// Whoever lets it be used brackets the calls.
  Interruption &interruption() { return interruption_; }

private:
  struct Buffer {
    std::span<std::byte> bytes;
    bool isWritable = true;
    /// Empty unless the bytes were allocated by the program.
    Storage storage = {};
    /// Whether it is state that cannot be rolled back, so that a write must not be left half done.
    bool isIrreversible = false;
  };

  /// The operands of the instruction that runs, followed by its list.
  using Operands = const uint32_t *;

  Interpreter(const Module &module, const format::VariantT &variant, Launcher &launcher,
              States states);

  Status prepareArena();
  Status run();
  void computeScalar(format::Opcode opcode, Operands operands);
  Status execute(format::Opcode opcode, Operands operands);

  Status failCheck(Operands operands) const;
  Status multiplySizes(Operands operands);
  Status setReadOnly(uint32_t target, Bytes bytes);
  Status placeInArena(Operands operands);
  Status allocate(Operands operands);
  Status placeResult(Operands operands);
  Status load(Operands operands);
  Status copy(Operands operands);
  Status fill(Operands operands);
  Status launch(Operands operands);
  Status describeHostTensors(Operands operands);
  Status callHost(Operands operands);
  Status startExchange(Operands operands);
  Status finishExchange(Operands operands);
  Status settle(Status own);
  Status inPieces(const Buffer &target, size_t sizeBytes, auto work);

  static Status checkRead(const Buffer &buffer, int64_t offset, int64_t sizeBytes);
  static Status checkWrite(const Buffer &buffer, int64_t offset, int64_t sizeBytes);

  const Module &module_;
  const format::VariantT &variant_;
  Launcher &launcher_;
  LaunchObserver *observer_ = nullptr;
  HostCaller *hostCaller_ = nullptr;
  Exchanger *exchanger_ = nullptr;

  std::span<const Bytes> constants_;
  std::span<const std::span<std::byte>> weights_;
  States states_;
  Seeding seeding_;
  /// Shared by all functions, and as large as the largest that was called needs.
  Memory ownArena_;
  std::span<std::byte> lentArena_;
  /// That of the call that runs.
  std::span<std::byte> arena_;
  Allocator allocator_;
  CallFrame frame_;

  const Signature *signature_ = nullptr;
  const format::ProgramT *program_ = nullptr;
  std::vector<int64_t> scalars_;
  std::vector<Buffer> buffers_;
  std::vector<uint64_t> launchArguments_;
  std::vector<uint64_t> sizes_;
  /// Of the host call that runs: its tensors, and their shapes one after another.
  std::vector<TensorView> hostTensors_;
  std::vector<int64_t> hostShapes_;
  /// The numbers of the exchanges that are under way.
  std::vector<uint32_t> started_;
  std::optional<Status> settlement_;

  /// Workers read it, so it shares its cache lines with nothing that a call writes.
  alignas(128) Interruption interruption_;
};

} // namespace tegula::runtime
