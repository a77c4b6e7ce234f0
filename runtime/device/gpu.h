// A GPU's memory, as the runtime needs it from a driver. cuda/ and vulkan/ each provide it, and
// gpu_queue.h has the part that runs kernels.
//
// Threads may share a GPU. Its addresses are unlike any of the host's, and the host cannot touch
// them. A driver does not survive a fork, so a child may only let go of what its parent opened.
#pragma once

#include "format/module_generated.h"
#include "runtime/base/forks.h"
#include "runtime/base/memory.h"
#include "runtime/base/tensor_type.h"

namespace tegula::runtime {

class GpuKernels;

/// The failure of a machine that is not made for a variant, which lets the loader try the next one.
/// Any other failure ends the load.
template <typename... Parts>
Status needs(const Parts &...parts) {
  return resourceFailure("needs ", parts...);
}

inline bool isUnmetNeed(const Status &status) {
  return status.code() == StatusCode::ResourceFailed && status.message().starts_with("needs ");
}

class Gpu : public Heap {
public:
  /// As a user would ask for it, such as "cuda:0", and what its maker calls it.
  [[nodiscard]] const std::string &name() const { return name_; }
  [[nodiscard]] const std::string &model() const { return model_; }
  /// Whether it is software on the CPU, which a CPU's own code would beat.
  [[nodiscard]] bool isEmulated() const { return isEmulated_; }
  /// Whether it will do no more work, but may be opened again.
  [[nodiscard]] virtual bool isLost() const { return false; }

  /// Whether a parent of this process opened it.
  [[nodiscard]] bool isInherited() const { return forksWhenOpened_ != forkCount; }
  /// Fails if it is inherited.
  Status checkProcess() const;

  /// Whether the address is in its memory.
  virtual bool holds(const void *address) = 0;
  /// These return when they are done. The two sides have the same size, and do not overlap.
  virtual Status upload(std::span<std::byte> to, Bytes host) = 0;
  virtual Status download(std::span<std::byte> host, Bytes from) = 0;
  virtual Status copy(std::span<std::byte> to, Bytes from) = 0;

  /// Fails with `needs` if it lacks a feature, and with `rejection` if its driver refuses a kernel.
  /// The GPU and `variant` must outlive the kernels.
  virtual Result<std::unique_ptr<GpuKernels>> load(const format::VariantT &variant, Bytes code) = 0;

  /// The compiler wrote the kernel, so this is an internal error. `log` is the driver's own.
  Status rejection(std::string_view kernel, std::string_view reason, std::string_view log) const;

protected:
  /// For an allocation that failed.
  Status outOfMemory(size_t sizeBytes, uint64_t usedBytes, uint64_t totalBytes) const;

  std::string name_;
  std::string model_;
  bool isEmulated_ = false;

private:
  unsigned forksWhenOpened_ = forkCount;
};

/// Each loads its driver, which is looked for only now. With no index, the best GPU is taken.
Result<std::unique_ptr<Gpu>> openCuda(std::optional<uint32_t> index);
Result<std::unique_ptr<Gpu>> openVulkan(std::optional<uint32_t> index);

/// For an object that holds something of a driver's. A forked child never destroys it.
template <typename Object>
std::shared_ptr<Object> ownInThisProcess(std::unique_ptr<Object> object) {
  return {object.release(), [forks = forkCount](Object *owned) {
            if (forks == forkCount)
              delete owned;
          }};
}

} // namespace tegula::runtime
