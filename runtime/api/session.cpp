#include "runtime/api/session.h"

#include "runtime/api/host_calls.h"
#include "runtime/api/tracer.h"
#include "runtime/device/float_mode.h"
#include "runtime/device/mirroring_launcher.h"

namespace tegula::runtime {

Result<Session> Session::create(std::shared_ptr<const Executable> executable,
                                const CpuOptions &options) {
  Session session;
  session.executable_ = std::move(executable);
  TEGULA_TRY(session.startLauncher(options));
  TEGULA_ASSIGN(session.interpreter_,
                Interpreter::create(session.module(), session.variant(), *session.launcher_));
  session.interpreter_->setWeights(session.executable_->weights.buffers);
  session.hostCaller_ =
      makeHostCaller(session.variant(), session.executable_->hostFunctions, *session.launcher_);
  session.interpreter_->setHostCaller(session.hostCaller_.get());
  if (session.home()) {
    session.interpreter_->setConstants(session.executable_->constants.blobs);
    session.transfers_ = std::make_unique<Transfers>(session.module(), session.variant(),
                                                     static_cast<GpuLauncher &>(*session.launcher_),
                                                     *session.interpreter_);
  }
  session.tracer_ = makeTracer(session.variant());
  session.setObserver(nullptr);
  return session;
}

Status Session::startLauncher(const CpuOptions &options) {
  const Executable &executable = *executable_;
  if (executable.cpu) {
    TEGULA_ASSIGN(launcher_, CpuLauncher::create(*executable.cpu, options));
  } else if (executable.gpu) {
    launcher_ = std::make_unique<GpuLauncher>(*executable.gpu);
  } else {
    Result<GpuCode> code =
        GpuCode::load(module(), variant(), executable.mirror.name.index, executable.mirror.gpu);
    if (isUnmetNeed(code.status()))
      return resourceFailure("target ", variant().target, " ", code.status().message());
    TEGULA_TRY(code.status());
    launcher_ = std::make_unique<MirroringLauncher>(std::move(*code));
  }
  return {};
}

Result<std::span<const TensorView>> Session::call(size_t function,
                                                  std::span<const TensorView> arguments,
                                                  std::span<const Destination> destinations) {
  StandardFloatMode mode;
  interruption().beginCall();
  auto results = transfers_ ? transfers_->call(function, arguments, destinations)
                            : interpreter_->call(function, arguments, destinations);
  interruption().endCall();
  return results;
}

} // namespace tegula::runtime
