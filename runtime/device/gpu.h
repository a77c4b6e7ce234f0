// What the runtime needs from a GPU's driver. cuda/ and vulkan/ each provide it.
//
// Work is handed over as a *recording* of many commands, which runs without the host stepping in
// between, and can be run again for the price of one launch. Threads may share a GPU; they take
// turns. Its addresses are unlike any of the host's, and the host cannot touch them.
#pragma once

#include "format/module_generated.h"
#include "runtime/vm/launcher.h"

#include <atomic>
#include <compare>

namespace tegula::runtime {

struct GpuCommand {
  enum class Kind : uint8_t { Launch, Copy, Fill };

  struct Argument {
    uint64_t value = 0;
    uint64_t sizeBytes = Launch::kScalar;
    bool isWritten = false;

    [[nodiscard]] bool isBuffer() const { return sizeBytes != Launch::kScalar; }
    auto operator<=>(const Argument &) const = default;
  };

  Kind kind = Kind::Launch;
  uint32_t kernel = 0;
  /// The tiles of a launch, or the bytes of a fill's pattern.
  uint64_t count = 0;
  /// Of a launch: its arguments, and then its scratch. Of a copy: the target, and a source that
  /// does not overlap it. Of a fill: the target, and the pattern.
  std::vector<Argument> arguments;

  auto operator<=>(const GpuCommand &) const = default;
};

/// A recording has at most so many arguments in all its commands.
constexpr size_t kMostRecordedArguments = size_t{1} << 16;

class GpuRecording {
public:
  virtual ~GpuRecording() = default;

  /// Returns when all its commands are done.
  virtual Status run() = 0;
};

/// The kernels of one variant.
class GpuKernels {
public:
  virtual ~GpuKernels() = default;

  /// The recording is valid while `commands` are, and until the GPU releases any memory.
  virtual Result<std::unique_ptr<GpuRecording>> record(std::span<const GpuCommand> commands) = 0;
};

class Gpu : public Heap {
public:
  /// As a user would ask for it, such as "cuda:0", and what its maker calls it.
  [[nodiscard]] const std::string &name() const { return name_; }
  [[nodiscard]] const std::string &model() const { return model_; }
  /// Whether it is software on the CPU, which a CPU's own code would beat.
  [[nodiscard]] bool isEmulated() const { return isEmulated_; }
  [[nodiscard]] uint64_t releaseCount() const { return releaseCount_; }

  /// Whether the address is in its memory.
  virtual bool holds(const void *address) = 0;
  /// These return when they are done.
  virtual Status upload(std::span<std::byte> to, Bytes host) = 0;
  virtual Status download(std::span<std::byte> host, Bytes from) = 0;

  /// If it lacks a feature, the failure says "needs" and names it. The GPU and `variant` must
  /// outlive the kernels.
  virtual Result<std::unique_ptr<GpuKernels>> load(const format::VariantT &variant, Bytes code) = 0;

protected:
  /// For an allocation that failed.
  Status outOfMemory(size_t sizeBytes, uint64_t usedBytes, uint64_t totalBytes) const {
    return resourceFailure("out of memory on ", name_, ": cannot allocate ",
                           describeSize(sizeBytes), ", with ", describeSize(usedBytes),
                           " in use and ", describeSize(totalBytes), " in all");
  }

  std::string name_;
  std::string model_;
  bool isEmulated_ = false;
  std::atomic<uint64_t> releaseCount_ = 0;
};

/// Each loads its driver, which is looked for only now. With no index, the best GPU is taken.
Result<std::shared_ptr<Gpu>> openCuda(std::optional<uint32_t> index);
Result<std::shared_ptr<Gpu>> openVulkan(std::optional<uint32_t> index);

} // namespace tegula::runtime
