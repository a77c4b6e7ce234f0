#include "compiler/driver/tune.h"

#include "compiler/driver/lone_process.h"
#include "compiler/driver/modules.h"
#include "compiler/ir/analysis/size_bounds.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/schedule/tuning.h"
#include "format/cooperative_matrices.h"
#include "runtime/api/session.h"

#include <llvm/Support/FormatVariadic.h>

#include <chrono>

using namespace mlir;

namespace tegula {
namespace {

using Clock = std::chrono::steady_clock;
/// For each key.
using Ratios = std::map<std::string, double>;

/// A winner takes at most this share of the time. Less of a gain is noise.
constexpr double kWinningRatio = 0.98;
constexpr size_t kFewestTurns = 7;
constexpr size_t kMostTurns = 200;
constexpr std::chrono::milliseconds kTrialTime{500};

/// The arguments of one function. They are ones, which serve as indices, masks and numbers alike.
struct Call {
  std::vector<SmallVector<int64_t>> shapes;
  std::vector<AsmResourceBlob> contents;
};

FailureOr<Call> makeCall(func::FuncOp function, size_t argumentCount) {
  Call call;
  for (unsigned number : llvm::seq<unsigned>(argumentCount)) {
    RankedTensorType type = largestTypeOf(function, number);
    std::optional<int64_t> bytes = staticSizeBytes(type);
    if (!bytes)
      return badInput(function.getLoc())
             << "--tune: argument " << number << " of " << function.getName()
             << " has a dynamic size; give the sizes to time with --max-input-shape";
    call.shapes.emplace_back(type.getShape());
    call.contents.push_back(allocateBlob(*bytes));
    if (type.getElementType().isIntOrFloat() && *bytes > 0)
      ConstantBytes(cast<ElementsAttr>(Builder(function).getOneAttr(type)))
          .copyTo(call.contents.back().getMutableData());
  }
  return call;
}

/// A loaded module that adds up the time of its kernels by their keys.
class Contestant final : public runtime::LaunchObserver {
public:
  Contestant(std::string bytes, std::map<std::string, Tuning::Offer> offers)
      : bytes_(std::move(bytes)), offers_(std::move(offers)) {}

  runtime::Status load(std::span<const std::string> parameterFiles) {
    TEGULA_ASSIGN(auto module, runtime::Module::fromMemory(runtime::bytesOf(bytes_)));
    runtime::DeviceOptions device;
    if (module.processCount() > 1)
      device.communicator = makeLoneProcess(module.processCount());
    TEGULA_ASSIGN(auto executable, runtime::Executable::load(std::move(module), parameterFiles, {},
                                                             device, runtime::idleHostFunctions()));
    TEGULA_ASSIGN(session_, runtime::Session::create(executable));
    session_->setObserver(this);
    return {};
  }

  std::span<const runtime::Signature> signatures() const { return session_->module().signatures(); }
  const std::map<std::string, Tuning::Offer> &offers() const { return offers_; }

  /// Calls each function once.
  runtime::Status takeTurn(ArrayRef<Call> calls) {
    seconds.clear();
    for (auto [function, call] : llvm::enumerate(calls)) {
      std::vector<runtime::TensorView> arguments;
      for (auto [parameter, shape, content] :
           llvm::zip_equal(signatures()[function].arguments, call.shapes, call.contents))
        arguments.push_back({parameter.type.element, shape,
                             reinterpret_cast<const std::byte *>(content.getData().data())});
      TEGULA_TRY(session_->call(function, arguments).status());
    }
    return {};
  }

  void beforeLaunch(const runtime::Launch &) override { start_ = Clock::now(); }
  void afterLaunch(const runtime::Launch &launch) override {
    std::chrono::duration<double> elapsed = Clock::now() - start_;
    if (auto offer = offers_.find(session_->variant().kernels[launch.kernel]->name);
        offer != offers_.end())
      seconds[offer->second.key] += elapsed.count();
  }

  /// Of the last turn.
  std::map<std::string, double> seconds;

private:
  std::string bytes_;
  std::map<std::string, Tuning::Offer> offers_;
  std::optional<runtime::Session> session_;
  Clock::time_point start_;
};

class Tuner {
public:
  Tuner(ModuleOp planned, const Compilation &compilation, std::span<const std::string> files,
        bool mayLackMatrices)
      : planned_(planned), compilation_(compilation), parameterFiles_(files),
        mayLackMatrices_(mayLackMatrices) {}

  LogicalResult run() {
    rules_ = build({});
    if (!rules_)
      return failure();
    if (rules_->offers().empty())
      return success();
    for (const runtime::Signature &signature : rules_->signatures()) {
      FailureOr<Call> call =
          makeCall(planned_.lookupSymbol<func::FuncOp>(signature.name), signature.arguments.size());
      if (failed(call))
        return failure();
      calls_.push_back(std::move(*call));
    }

    std::map<std::string, std::string> winners;
    Ratios best;
    for (size_t number = 1; !candidates(number).empty(); ++number) {
      std::map<std::string, std::string> tried = candidates(number);
      FailureOr<Ratios> ratios = compete(tried);
      if (failed(ratios))
        return failure();
      for (const auto &[key, ratio] : *ratios)
        if (tried.contains(key) && ratio < best.try_emplace(key, kWinningRatio).first->second)
          std::tie(best[key], winners[key]) = std::pair(ratio, tried[key]);
    }
    return confirm(winners);
  }

private:
  std::map<std::string, std::string> candidates(size_t number) const {
    std::map<std::string, std::string> schedules;
    for (const Tuning::Offer &offer : llvm::make_second_range(rules_->offers()))
      if (number < offer.candidates.size())
        schedules[offer.key] = offer.candidates[number];
    return schedules;
  }

  LogicalResult confirm(std::map<std::string, std::string> winners) {
    FailureOr<Ratios> ratios = winners.empty() ? Ratios() : compete(winners);
    if (failed(ratios))
      return failure();
    std::erase_if(winners,
                  [&](const auto &winner) { return (*ratios)[winner.first] >= kWinningRatio; });

    double before = 0;
    double after = 0;
    for (const auto &[key, seconds] : rules_->seconds) {
      before += seconds;
      after += winners.contains(key) ? seconds * (*ratios)[key] : seconds;
    }
    emitRemark(UnknownLoc::get(planned_.getContext()))
        << "--tune: " << winners.size() << " of " << candidates(0).size()
        << " products have a faster schedule, which saves "
        << llvm::formatv("{0:P1}", before > 0 ? 1 - after / before : 0).str() << " of their time";
    for (const auto &[key, schedule] : candidates(0))
      compilation_.target.tuning->chosen[key] = winners.contains(key) ? winners[key] : schedule;
    return success();
  }

  LogicalResult check(const runtime::Status &status) {
    return reportStatus(status.at("--tune cannot run the module"), planned_.getContext());
  }

  /// Null after an error.
  std::unique_ptr<Contestant> build(std::map<std::string, std::string> schedules) {
    Tuning tuning{std::move(schedules), {}};
    Compilation trial = compilation_;
    trial.target.tuning = &tuning;
    TargetedProgram program{planned_.clone(), trial.target};
    std::string bytes;
    llvm::raw_string_ostream out(bytes);
    if (failed(runStages(*program.module, Form::Planned, Form::Kernel, trial)) ||
        failed(emitModule(program, trial.monitor, {}, out)))
      return nullptr;
    auto contestant = std::make_unique<Contestant>(std::move(bytes), std::move(tuning.offers));
    runtime::Status loaded = contestant->load(parameterFiles_);
    if (mayLackMatrices_ &&
        StringRef(loaded.message()).contains(runtime::concat("needs ", format::kVulkanMatrices)))
      return std::make_unique<Contestant>("", std::map<std::string, Tuning::Offer>());
    return succeeded(check(loaded)) ? std::move(contestant) : nullptr;
  }

  /// The median, over the turns, of the time with `schedules` as a share of that with the rules.
  FailureOr<Ratios> compete(const std::map<std::string, std::string> &schedules) {
    std::unique_ptr<Contestant> challenger = build(schedules);
    if (!challenger || failed(check(challenger->takeTurn(calls_))))
      return failure();

    std::map<std::string, std::vector<double>> samples;
    Clock::time_point end = Clock::now() + kTrialTime;
    for (size_t turn = 0; turn < kMostTurns && (turn < kFewestTurns || Clock::now() < end);
         ++turn) {
      if (failed(check(rules_->takeTurn(calls_))) || failed(check(challenger->takeTurn(calls_))))
        return failure();
      for (const auto &[key, seconds] : rules_->seconds)
        samples[key].push_back(seconds > 0 ? challenger->seconds[key] / seconds : 1);
    }

    Ratios ratios;
    for (auto &[key, each] : samples) {
      llvm::sort(each);
      ratios[key] = each[each.size() / 2];
    }
    return ratios;
  }

  ModuleOp planned_;
  const Compilation &compilation_;
  std::span<const std::string> parameterFiles_;
  bool mayLackMatrices_;
  std::unique_ptr<Contestant> rules_;
  std::vector<Call> calls_;
};

} // namespace

LogicalResult tune(ModuleOp planned, const Compilation &compilation,
                   std::span<const std::string> parameterFiles, bool mayLackMatrices) {
  return compilation.monitor.run(
      {"tune"}, [&] { return Tuner(planned, compilation, parameterFiles, mayLackMatrices).run(); });
}

} // namespace tegula
