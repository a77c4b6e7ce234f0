// A CUDA device's primary context, and the one stream to which all kernels go.
//
// Frameworks share that context, so their arrays can be used where they lie. The stream waits for
// the default stream, as DLPack expects. The driver's functions may be called from any thread.
#pragma once

#include "runtime/device/cuda/driver.h"

namespace tegula::runtime::cuda {

class Context {
public:
  /// While it lives, this thread may call the driver. It leaves the thread as it found it.
  class Scope {
  public:
    explicit Scope(const Context &context);
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope();

  private:
    const Driver &driver_;
    bool isPushed_;
    /// While another thread captures a graph, any other mode forbids waiting and allocating.
    int captureMode_ = kCaptureRelaxed;
  };

  explicit Context(const Driver &driver) : driver_(driver) {}
  Context(const Context &) = delete;
  Context &operator=(const Context &) = delete;
  ~Context();

  Status open(uint32_t index);

  [[nodiscard]] const Driver &driver() const { return driver_; }
  [[nodiscard]] Handle stream() const { return stream_; }
  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] int device() const { return device_; }
  /// Such as "cuda:0", and what its maker calls it.
  [[nodiscard]] const std::string &name() const { return name_; }
  [[nodiscard]] std::string model() const;
  /// Zero if the driver does not tell.
  [[nodiscard]] int attribute(int number) const;

  /// Fails with an unmet need.
  Status checkFeature(std::string_view feature) const;

  /// A resource failure that says "cannot VERB cuda:0", unless `code` is zero.
  Status check(Code code, std::string_view verb) const;
  /// Waits for the stream, if the work that gave `code` was started. It needs a scope.
  Status await(Code code, std::string_view verb) const;

private:
  Driver driver_;
  std::string name_;
  int index_ = 0;
  int device_ = 0;
  Handle context_ = nullptr;
  Handle stream_ = nullptr;
};

inline Address addressOf(const void *pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

} // namespace tegula::runtime::cuda
