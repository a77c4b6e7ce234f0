// The runtime put together, for C++ code in this project. tegula.h wraps it for everyone else.
//
//   TEGULA_ASSIGN(Module module, Module::fromPath("model.tgm"));
//   TEGULA_ASSIGN(auto executable, Executable::load(std::move(module)));
//   TEGULA_ASSIGN(Session session, Session::create(executable));
//   TEGULA_ASSIGN(std::span<const TensorView> results, session.call(0, arguments));
#pragma once

#include "runtime/api/executable.h"
#include "runtime/api/transfers.h"

namespace tegula::runtime {

/// State, working memory and a team of workers for one call at a time.
///
/// The processes of a module for several create their sessions together, and make each call
/// together. Either fails in all or in none.
class Session {
public:
  static Result<Session> create(std::shared_ptr<const Executable> executable,
                                const CpuOptions &options = {});

  /// `destinations` is empty, or has one for each result. The views, and results that had no
  /// destination, are valid until the next call, which may take them as arguments.
  Result<std::span<const TensorView>> call(size_t function, std::span<const TensorView> arguments,
                                           std::span<const Destination> destinations = {});

  /// In the place of a call whose arguments this process cannot make, so that the others' fails.
  /// Gives what theirs does.
  Status refuse(const Status &reason);

  void setResultAllocator(ResultAllocator allocator) {
    if (transfers_)
      transfers_->setResultAllocator(allocator);
    else
      interpreter_->setResultAllocator(allocator);
  }

  void lendArena(std::span<std::byte> memory) { interpreter_->lendArena(memory); }

  /// Makes the random numbers of the following calls depend on nothing else.
  void seed(uint64_t seed) { interpreter_->seeding().seed(seed); }
  /// Before the first call: the random counters start as the program declares, like other state.
  void keepRandomStateAsDeclared() { interpreter_->seeding().stop(); }

  /// Other threads may use it during a call.
  Interruption &interruption() { return interpreter_->interruption(); }

  /// For a caller who will keep all tensors on the GPU from now on.
  void releaseStandIns() {
    if (transfers_)
      transfers_->releaseStandIns();
  }

  /// Null for none. A module that was compiled to be traced is not traced while it has one.
  void setObserver(LaunchObserver *observer) {
    interpreter_->setObserver(observer ? observer : tracer_.get());
  }

  /// Null unless the module is for several processes.
  [[nodiscard]] Exchanger *exchanger() const { return exchanger_.get(); }
  /// Gives the program's exchanges to another, which passes on at least `settle`. Null for none.
  void interceptExchanges(Exchanger *other) {
    interpreter_->setExchanger(other ? other : exchanger());
  }
  [[nodiscard]] Launcher &launcher() const { return *launcher_; }

  [[nodiscard]] const Module &module() const { return executable_->module; }
  [[nodiscard]] const format::VariantT &variant() const { return *executable_->variant; }
  [[nodiscard]] const std::string &passedOver() const { return executable_->passedOver; }
  /// Where its tensors are. Null for the host.
  [[nodiscard]] Gpu *home() const { return executable_->home(); }
  /// Null unless the module is for several processes.
  [[nodiscard]] Communicator *communicator() const { return executable_->communicator.get(); }
  [[nodiscard]] size_t threadCount() const { return launcher_->threadCount(); }

private:
  Session() = default;
  Status start(const CpuOptions &options);
  Status joinOthers();
  Status startLauncher(const CpuOptions &options);

  std::shared_ptr<const Executable> executable_;
  std::unique_ptr<Launcher> launcher_;
  std::unique_ptr<LaunchObserver> tracer_;
  std::unique_ptr<HostCaller> hostCaller_;
  std::unique_ptr<Interpreter> interpreter_;
  /// Null unless the module is for several processes.
  std::unique_ptr<Exchanger> exchanger_;
  /// Null unless the tensors are on a GPU.
  std::unique_ptr<Transfers> transfers_;
};

} // namespace tegula::runtime
