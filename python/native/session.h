// The C API's module and session, made safe for Python's threads.
//
// The runtime's session takes one call at a time. Here a second thread waits its turn, and no
// thread holds the GIL while it loads, runs or waits.
#pragma once

#include "python/native/errors.h"
#include "python/native/result_memory.h"
#include "python/native/signal_watch.h"

#include <atomic>
#include <mutex>
#include <optional>
#include <span>

namespace tegula::python {

class Module {
public:
  /// `host` is None, or has the module's own host functions. Its callers must keep that alive.
  /// `communicator` is the address of an `MPI_Comm`, or 0. With `isOwn`, each process has another
  /// module.
  Module(const nb::bytes &path, const std::vector<nb::bytes> &parameterPaths, bool checksWeights,
         const std::optional<std::string> &device, bool mapsFile, nb::handle host,
         uintptr_t communicator, bool isOwn);

  [[nodiscard]] const tegula_module *handle() const { return handle_.get(); }
  [[nodiscard]] std::string_view device() const { return tegula_module_device(handle()); }
  [[nodiscard]] size_t functionCount() const { return tegula_module_function_count(handle()); }
  [[nodiscard]] const tegula_signature &signature(size_t function) const;
  [[nodiscard]] size_t find(const std::optional<std::string> &name) const;

private:
  /// A weak reference.
  nb::object host_;
  std::unique_ptr<tegula_module, void (*)(tegula_module *)> handle_{nullptr, tegula_module_destroy};
};

/// What a call made, in memory that later calls leave alone.
struct Results {
  /// Empty for a result that had a destination.
  std::vector<Block> blocks;
  /// The shapes, one after another.
  std::vector<int64_t> sizes;
};

class Session {
public:
  /// `module` must outlive the session.
  Session(const Module &module, size_t threadCount, const std::vector<int32_t> &cpus);
  ~Session();

  [[nodiscard]] const Module &module() const { return module_; }
  [[nodiscard]] const std::shared_ptr<BlockPool> &pool(bool isOnDevice) const {
    return isOnDevice ? devicePool_ : pool_;
  }

  /// For the next call that starts.
  void seed(uint64_t seed) {
    nextSeed_ = seed;
    isSeeded_ = true;
  }
  [[nodiscard]] bool isSeeded() const { return isSeeded_; }

  /// False if no call is running.
  bool cancel() { return tegula_session_cancel(handle_); }

  /// There is one destination for each result. `staysOnDevice` is for the results that have none.
  /// A `seed` is for this call and those after it.
  Results call(size_t function, std::span<const tegula_tensor> arguments,
               std::span<const tegula_buffer> destinations, bool staysOnDevice,
               std::optional<uint64_t> seed);

  /// How many calls have reached the runtime, and so the other processes.
  [[nodiscard]] uint64_t callCount() const { return callCount_; }
  /// In the place of a call: makes that of the other processes fail.
  void refuse(const std::string &message);

private:
  void checkCallIsPossible();
  std::unique_lock<std::timed_mutex> awaitTurn(SignalWatch &watch);

  const Module &module_;
  tegula_session *handle_ = nullptr;
  std::shared_ptr<BlockPool> pool_;
  std::shared_ptr<BlockPool> devicePool_;
  std::timed_mutex mutex_;
  /// The thread whose turn it is, or 0.
  std::atomic<unsigned long> caller_ = 0;
  std::atomic<uint64_t> callCount_ = 0;
  std::vector<tegula_tensor> described_;

  /// The GIL guards these.
  std::optional<uint64_t> nextSeed_;
  bool isSeeded_ = false;

  /// How many forks lay behind the process that made this session, and the last that called it.
  unsigned forksWhenMade_;
  unsigned forksWhenCalled_;
};

} // namespace tegula::python
