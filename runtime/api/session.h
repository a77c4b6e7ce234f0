// The runtime put together, for C++ code in this project. tegula.h wraps it for everyone else.
//
//   TEGULA_ASSIGN(Module module, Module::fromPath("model.tgm"));
//   TEGULA_ASSIGN(auto executable, Executable::load(std::move(module)));
//   TEGULA_ASSIGN(Session session, Session::create(executable));
//   TEGULA_ASSIGN(std::span<const TensorView> results, session.call(0, arguments));
#pragma once

#include "runtime/api/weights.h"
#include "runtime/device/cpu_launcher.h"
#include "runtime/vm/interpreter.h"

namespace tegula::runtime {

/// A module with the code of its best variant loaded. It never changes, so threads may share it.
struct Executable {
  /// `options` are for the threads that pack external parameters.
  static Result<std::shared_ptr<const Executable>>
  load(Module module, std::span<const std::string> parameterPaths = {},
       const CpuOptions &options = {});

  Module module;
  CpuCode code;
  Weights weights;
};

/// State, working memory and threads for one call at a time.
class Session {
public:
  static Result<Session> create(std::shared_ptr<const Executable> executable,
                                const CpuOptions &options = {});

  /// `destinations` is empty, or has one for each result. The views, and results that had no
  /// destination, are valid until the next call, which may take them as arguments.
  Result<std::span<const TensorView>> call(size_t function, std::span<const TensorView> arguments,
                                           std::span<const Destination> destinations = {});

  void setResultAllocator(ResultAllocator allocator) {
    interpreter_->setResultAllocator(allocator);
  }

  /// Null for none. A module that was compiled to be traced is not traced while it has one.
  void setObserver(LaunchObserver *observer) {
    interpreter_->setObserver(observer ? observer : tracer_.get());
  }

  [[nodiscard]] const Module &module() const { return executable_->module; }
  [[nodiscard]] const format::VariantT &variant() const { return executable_->code.variant(); }
  [[nodiscard]] size_t threadCount() const { return launcher_->threadCount(); }

private:
  Session() = default;

  std::shared_ptr<const Executable> executable_;
  std::unique_ptr<CpuLauncher> launcher_;
  std::unique_ptr<LaunchObserver> tracer_;
  std::unique_ptr<Interpreter> interpreter_;
};

} // namespace tegula::runtime
