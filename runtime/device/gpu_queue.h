// How work is handed to a GPU's driver.
//
// Commands go over many at a time, and run while the host notes down the next ones. A *recording*
// keeps what the driver made of them: a CUDA graph, or a Vulkan command buffer. It is for one
// sequence of kernels, whatever their arguments and tiles, so it serves every step of a decoder.
#pragma once

#include "runtime/device/gpu.h"
#include "runtime/device/gpu_link.h"
#include "runtime/vm/launcher.h"

namespace tegula::runtime {

struct GpuCommand {
  enum class Kind : uint8_t { Launch, Copy, Fill };

  struct Argument {
    uint64_t value = 0;
    uint64_t sizeBytes = Launch::kScalar;
    bool isWritten = false;

    [[nodiscard]] bool isBuffer() const { return sizeBytes != Launch::kScalar; }
    bool operator==(const Argument &) const = default;
  };

  Kind kind = Kind::Launch;
  uint32_t kernel = 0;
  /// The tiles of a launch, or the bytes of a fill's pattern.
  uint64_t count = 0;
  /// Of a launch: its arguments, and then its scratch. Of a copy: the target, and a source that
  /// does not overlap it. Of a fill: the target, and the pattern. No target is empty.
  std::vector<Argument> arguments;
  /// Above zero, it does more tiles of the command before it, and need not wait for that.
  uint64_t firstTile = 0;

  /// The first 8 bytes of a fill that is long enough.
  [[nodiscard]] uint64_t repeatedPattern() const {
    uint64_t pattern = arguments[1].value;
    for (uint64_t bits = 8 * count; bits < 64; bits *= 2)
      pattern |= pattern << bits;
    return pattern;
  }

  bool operator==(const GpuCommand &) const = default;
};

/// A recording has at most so many arguments in all its commands.
constexpr size_t kMostRecordedArguments = size_t{1} << 16;

class GpuRecording {
public:
  virtual ~GpuRecording() = default;

  /// Does not wait. The commands have the same kinds and kernels each time.
  virtual Status start(std::span<const GpuCommand> commands) = 0;
};

/// The work of one session, which is done in the order in which it was started.
class GpuQueue {
public:
  /// So many recordings may be running. Each uses up a *slot* until it has been awaited.
  static constexpr unsigned kSlots = 2;

  virtual ~GpuQueue() = default;

  /// The queue must outlive it, and it must not be destroyed while it runs.
  virtual std::unique_ptr<GpuRecording> makeRecording(unsigned slot) = 0;

  /// `host` must stay as it is until `awaitAll`. No other upload that is under way may overlap
  /// `to`.
  virtual Status startUpload(std::span<std::byte> to, Bytes host) = 0;

  /// Follows the start of a recording in `slot`, and waits for that in the other slot.
  virtual Status awaitAllBut(unsigned slot) = 0;
  virtual Status awaitAll() = 0;
};

/// What it takes to cut a GPU's work into pieces of a known length.
struct GpuRates {
  double operationsPerSecond = 0;
  double bytesPerSecond = 0;
  /// Whether they are only guesses, which the clock should correct.
  bool areGuessed = false;
  /// The most tiles in one command. Zero if all the tiles of a launch must be in one.
  uint64_t mostTilesInPart = 0;
};

/// The kernels of one variant.
class GpuKernels {
public:
  virtual ~GpuKernels() = default;

  [[nodiscard]] virtual GpuRates rates() const = 0;
  /// The kernels must outlive it.
  virtual Result<std::unique_ptr<GpuQueue>> makeQueue() = 0;
  /// Likewise. Null if this machine has none.
  virtual std::unique_ptr<GpuLink> makeLink() { return nullptr; }
};

} // namespace tegula::runtime
