#include "runtime/api/session.h"

#include "runtime/api/tracer.h"
#include "runtime/device/float_mode.h"

namespace tegula::runtime {

Result<std::shared_ptr<const Executable>>
Executable::load(Module module, std::span<const std::string> parameterPaths,
                 const CpuOptions &options) {
  TEGULA_ASSIGN(CpuCode code, CpuCode::load(module));
  TEGULA_ASSIGN(Weights weights, Weights::make(module, code.variant(), parameterPaths, options));
  return std::make_shared<const Executable>(
      Executable{std::move(module), std::move(code), std::move(weights)});
}

Result<Session> Session::create(std::shared_ptr<const Executable> executable,
                                const CpuOptions &options) {
  StandardFloatMode mode;
  const CpuCode &code = executable->code;

  Session session;
  session.executable_ = std::move(executable);
  TEGULA_ASSIGN(session.launcher_, CpuLauncher::create(code, options));
  TEGULA_ASSIGN(session.interpreter_,
                Interpreter::create(session.module(), code.variant(), *session.launcher_));
  session.interpreter_->setWeights(session.executable_->weights.buffers);
  session.tracer_ = makeTracer(session.variant());
  session.setObserver(nullptr);
  return session;
}

Result<std::span<const TensorView>> Session::call(size_t function,
                                                  std::span<const TensorView> arguments,
                                                  std::span<const Destination> destinations) {
  StandardFloatMode mode;
  return interpreter_->call(function, arguments, destinations);
}

} // namespace tegula::runtime
