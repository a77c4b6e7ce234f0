#include "runtime/api/session.h"

#include "runtime/api/host_calls.h"
#include "runtime/api/tracer.h"
#include "runtime/device/float_mode.h"
#include "runtime/device/mirroring_launcher.h"
#include "runtime/processes/gpu_exchanger.h"

namespace tegula::runtime {

Result<Session> Session::create(std::shared_ptr<const Executable> executable,
                                const CpuOptions &options) {
  Session session;
  session.executable_ = std::move(executable);
  Status status = session.start(session.executable_->withCoreShare(options));
  if (Communicator *communicator = session.communicator()) {
    TEGULA_TRY(communicator->agree(status));
    status = communicator->agree(session.joinOthers());
  }
  TEGULA_TRY(status);
  return session;
}

Status Session::start(const CpuOptions &options) {
  TEGULA_TRY(startLauncher(options));
  TEGULA_ASSIGN(interpreter_, Interpreter::create(module(), variant(), *launcher_));
  interpreter_->setWeights(executable_->weights.buffers);
  hostCaller_ = makeHostCaller(variant(), executable_->hostFunctions, *launcher_);
  interpreter_->setHostCaller(hostCaller_.get());
  if (home()) {
    interpreter_->setConstants(executable_->constants.blobs);
    transfers_ = std::make_unique<Transfers>(module(), variant(),
                                             static_cast<GpuLauncher &>(*launcher_), *interpreter_);
  }
  tracer_ =
      makeTracer(variant(), communicator() ? std::optional(communicator()->rank()) : std::nullopt);
  setObserver(nullptr);
  return {};
}

Status Session::joinOthers() {
  TEGULA_ASSIGN(exchanger_,
                home() ? makeGpuExchanger(*communicator(), variant(),
                                          static_cast<GpuLauncher &>(*launcher_), interruption())
                       : communicator()->makeHostExchanger(variant(), interruption()));
  interpreter_->setExchanger(exchanger_.get());
  return {};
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
  if (exchanger_)
    exchanger_->begin(function < module().signatures().size() ? module().signatures()[function].name
                                                              : std::string_view());
  auto results = transfers_ ? transfers_->call(function, arguments, destinations)
                            : interpreter_->call(function, arguments, destinations);

  // A call may fail before its program runs, and on a GPU also while its results are delivered.
  if (exchanger_) {
    std::optional<Status> settled = interpreter_->takeSettlement();
    if (!settled || (settled->ok() && transfers_))
      settled = exchanger_->settle(results.status());
    if (!settled->ok())
      results = *settled;
  }
  interruption().endCall();
  return results;
}

Status Session::refuse(const Status &reason) {
  if (!exchanger_)
    return reason;
  interruption().beginCall();
  exchanger_->begin({});
  Status status = exchanger_->settle(reason);
  interruption().endCall();
  return status;
}

} // namespace tegula::runtime
