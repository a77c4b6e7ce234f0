#include "compiler/verify/lockstep.h"

#include "compiler/ir/analysis/timeline.h"
#include "compiler/verify/oddities.h"
#include "compiler/verify/reference/team.h"
#include "runtime/module/exchanges.h"

#include <chrono>
#include <map>

using namespace mlir;
using tegula::runtime::concat;
using tegula::runtime::Result;
using tegula::runtime::Status;

namespace tegula::verify {
namespace {

using reference::ErrorModel;
using reference::Scope;

/// A kernel is taken to hang after this long, and this many times as long as its reference took.
constexpr double kPatienceSeconds = 60;
constexpr double kPatienceFactor = 100;

/// A part of the module's memory, and the launch or the exchange that wrote it.
struct Write {
  uint64_t address;
  uint64_t sizeBytes;
  int64_t number;
  Operation *writer;
};

std::string nameOfLaunch(int64_t number, tg::LaunchOp launch) {
  return concat("launch ", number, " (kernel ", launch.getKernel().str(), ")");
}

const char *describe(Event::Kind kind) {
  if (kind == Event::Kind::Launching)
    return "makes another launch";
  if (kind == Event::Kind::Returned)
    return "returns instead";
  return kind == Event::Kind::Starting ? "starts an exchange instead"
                                       : "finishes an exchange instead";
}

/// For one process.
class Lockstep {
public:
  Lockstep(const Build &build, reference::Member &member, ChildProcess &module, Report &report,
           History &history)
      : build_(build), rank_(member.rank()), process_(build.processes[rank_]), module_(module),
        report_(report), history_(history), kernels_(*build.snapshots.back().program),
        hostReference_(*build.lowered.program, process_.weights, ErrorModel::Worst),
        kernelReference_(*build.snapshots.back().program, process_.weights, ErrorModel::Worst),
        oddities_(kernelReference_, report.oddities),
        place_{UnknownLoc::get(build.lowered.program.get().getContext()), ""} {
    hostReference_.setLauncher(
        [this](tg::LaunchOp op, const Scope &scope) { return launch(op, scope); });
    hostReference_.setMember(member, [this](Operation *op, const Scope &scope) {
      auto start = dyn_cast<tg::StartExchangeOp>(op);
      return start ? startExchange(start, scope)
                   : finishExchange(cast<tg::FinishExchangeOp>(op), scope);
    });
  }

  Result<Tensors> call(const Call &call) {
    func::FuncOp function = build_.lowered.function(call.function);
    oddities_.inspectArguments(function, call.arguments[rank_]);
    TEGULA_ASSIGN(Tensors results, hostReference_.call(function, call.arguments[rank_]));

    moveTo(function, "the end of the call");
    TEGULA_TRY(await(Event::Kind::Returned).status());
    for (auto [number, result] : llvm::enumerate(results))
      TEGULA_TRY(checkResult(number, result));
    return results;
  }

private:
  /// An exchange that is under way.
  struct Started {
    int64_t number;
    Tensor sent;
    /// Of what is sent, and of what is received.
    std::array<uint64_t, 2> addresses = {};
  };

  void moveTo(Operation *op, const std::string &text) {
    place_ = {op->getLoc(), nameOfRank(build_, rank_) + text};
  }

  /// Records a finding about the current place. The failure that it gives stops the reference.
  Status blame(const char *culprit, const std::string &text) {
    report_.finding = {culprit, {place_.location, concat(place_.text, ": ", text)}, kernelCall_};
    if (report_.finding->culprit != kKernelCulprit)
      report_.finding->call = std::nullopt;
    return runtime::internalError(text);
  }

  Status blameUnlessOk(const char *culprit, const Status &status) {
    bool isOurs = !status.ok() && status.code() != runtime::StatusCode::ResourceFailed;
    return isOurs ? blame(culprit, "the module " + status.message()) : status;
  }

  template <typename Value>
  Status receive(std::span<Value> values, const char *culprit = kHostCulprit) {
    return blameUnlessOk(culprit, module_.receive(std::as_writable_bytes(values)));
  }

  Result<Event> await(Event::Kind kind) {
    Event event;
    const char *culprit = kind == Event::Kind::Finished ? kKernelCulprit : kHostCulprit;
    TEGULA_TRY(receive(std::span(&event, 1), culprit));
    if (event.kind == kind)
      return event;
    if (event.kind == Event::Kind::Strayed)
      return blame(culprit, describeStray(event.subject, event.amount));
    if (event.kind != Event::Kind::Failed)
      return blame(culprit, concat("the module ", describe(event.kind)));

    std::string message(event.amount, ' ');
    TEGULA_TRY(receive(std::span(message)));
    auto code = static_cast<runtime::StatusCode>(event.subject);
    return blameUnlessOk(
        culprit,
        Status(code, code == runtime::StatusCode::ResourceFailed ? message : "failed: " + message));
  }

  std::string describeStray(int64_t operand, int64_t offset) const {
    if (operand == Event::kScratch)
      return concat("it goes out of bounds, to byte ", offset, " of its scratch");
    int64_t sizeBytes = operands_[operand].sizeBytes;
    if (offset >= 0 && offset < sizeBytes)
      return concat("it stores to operand ", operand, ", which it should only read, at byte ",
                    offset);
    return concat("it goes out of bounds, to byte ", offset, " of operand ", operand,
                  ", which has ", sizeBytes);
  }

  Status launch(tg::LaunchOp launch, const Scope &scope) {
    auto kernel = kernels_.lookup<func::FuncOp>(launch.getKernel());
    moveTo(launch, nameOfLaunch(launchCount_, launch));
    TEGULA_ASSIGN(Tensors expected, computeExpected(kernel, launch, scope));

    // The runtime skips a launch of no tiles, which leaves its results as they were.
    SmallVector<unsigned> written = reference::writtenOperandsOf(kernel);
    Tensors results;
    for (auto [operand, result] : llvm::zip_equal(written, expected)) {
      bool isUpdate = operand < kernel.getNumArguments();
      results.push_back(isUpdate
                            ? argument(operand).viewAs(result.element(), result.shape()).clone()
                            : Tensor(result.element(), result.shape()));
    }
    bool isSkipped = scope.number(launch.getTiles()).integer == 0;
    if (!isSkipped)
      TEGULA_TRY(runKernel(launch, written, results));

    if (std::optional<std::string> difference =
            findDifference(results, expected, report_.launchCoverage))
      return blame(kKernelCulprit, "wrong " + *difference);
    oddities_.inspectLaunch(place_, *kernelCall_, results);
    for (auto [operand, result] : llvm::zip_equal(written, results))
      if (!isSkipped || operands_[operand].start != Operand::Start::Zeros) // Still undefined.
        scope.buffer(launch.getArguments()[operand]).content = result;
    return {};
  }

  /// Also works out what each operand is to the kernel.
  Result<Tensors> computeExpected(func::FuncOp kernel, tg::LaunchOp launch, const Scope &scope) {
    kernelCall_ = {kernel, reference::Interpreter::kernelArguments(kernel, launch, scope), {}};
    operands_.assign(launch.getArguments().size(), {Operand::Start::Poison});
    for (auto [operand, datum] : llvm::zip(operands_, kernelCall_->arguments)) {
      auto *tensor = std::get_if<Tensor>(&datum);
      operand =
          tensor ? Operand{Operand::Start::Copied, 0, std::ssize(tensor->bytes())} : Operand{};
      if (tensor && tensor->isUndefined()) {
        operand.start = Operand::Start::Zeros;
        *tensor = Tensor(tensor->element(), tensor->shape());
      }
    }

    auto start = std::chrono::steady_clock::now();
    TEGULA_ASSIGN(Tensors expected, kernelReference_.callKernel(kernel, kernelCall_->arguments));
    std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    module_.setPatience(kPatienceSeconds + kPatienceFactor * seconds.count());

    for (auto [operand, result] : llvm::zip_equal(reference::writtenOperandsOf(kernel), expected)) {
      operands_[operand].isWritten = 1;
      operands_[operand].sizeBytes = std::ssize(result.bytes());
      kernelCall_->resultShapes.push_back(result.shape());
    }
    return expected;
  }

  const Tensor &argument(size_t operand) const {
    return std::get<Tensor>(kernelCall_->arguments[operand]);
  }

  Status runKernel(tg::LaunchOp launch, ArrayRef<unsigned> written, const Tensors &results) {
    TEGULA_ASSIGN(Event event, await(Event::Kind::Launching));
    const std::string &name = process_.executable->variant->kernels[event.subject]->name;
    if (name != launch.getKernel() || event.amount != std::ssize(operands_))
      return blame(kHostCulprit,
                   concat("the module launches ", name, " with ", event.amount, " operands"));

    std::vector<uint64_t> arguments(operands_.size());
    TEGULA_TRY(receive(std::span(arguments)));
    TEGULA_TRY(checkScalars(arguments));
    TEGULA_TRY(checkDisjoint(arguments));
    TEGULA_TRY(blameUnlessOk(kHostCulprit, module_.send(std::as_bytes(std::span(operands_)))));
    for (auto [number, operand] : llvm::enumerate(operands_))
      if (operand.start == Operand::Start::Copied)
        TEGULA_TRY(checkContent(concat("operand ", number), arguments[number], argument(number),
                                operand.sizeBytes));

    TEGULA_TRY(await(Event::Kind::Finished).status());
    for (auto [number, operand] : llvm::enumerate(operands_)) {
      if (!operand.isWritten)
        continue;
      MutableArrayRef<char> bytes = results[llvm::find(written, number) - written.begin()].bytes();
      TEGULA_TRY(receive(std::span(bytes.data(), bytes.size())));
      writes_.push_back(
          {arguments[number], static_cast<uint64_t>(operand.sizeBytes), launchCount_, launch});
    }
    ++launchCount_;
    ++report_.launchCount;
    return {};
  }

  Status startExchange(tg::StartExchangeOp start, const Scope &scope) {
    moveTo(start, "the start of a " + start.getKind().str());
    TEGULA_ASSIGN(Event event, await(Event::Kind::Starting));
    const format::ExchangeT &described = *process_.executable->variant->exchanges[event.subject];
    format::ExchangeKind kind = exchangeKindNamed(start.getKind());
    if (described.kind != static_cast<uint8_t>(kind) ||
        described.group_size != start.getGroupSize() ||
        described.groups !=
            std::vector<uint32_t>(start.getGroups().begin(), start.getGroups().end()) ||
        event.amount != scope.number(start.getPieceBytes()).integer)
      return blame(kHostCulprit, "the module's has another kind, other groups or another size");

    Started started{event.subject, reference::rowSentBy(start, scope)};
    TEGULA_TRY(receive(std::span<uint64_t>(started.addresses)));
    writes_.push_back(
        {started.addresses[1],
         static_cast<uint64_t>(event.amount) * format::piecesReceived(kind, described.group_size),
         event.subject, start});
    TEGULA_TRY(checkSent(started));
    if (process_.joined)
      history_.steps.push_back({started.sent});
    started_.insert_or_assign(start, std::move(started));
    return {};
  }

  Status finishExchange(tg::FinishExchangeOp finish, const Scope &scope) {
    moveTo(finish.getStart(), "the finish of a " + finish.getStart().getKind().str());
    Started started = std::move(started_.extract(finish.getStart()).mapped());
    TEGULA_ASSIGN(Event event, await(Event::Kind::Finishing));
    if (event.subject != started.number)
      return blame(kHostCulprit, "the module finishes another exchange");
    TEGULA_TRY(checkSent(started));
    if (event.amount >= 0)
      return blame(
          kPlanCulprit,
          concat("its buffer was written while it was being received, at byte ", event.amount));

    const Tensor &received = *scope.buffer(finish.getReceived()).content;
    if (process_.joined)
      history_.steps.push_back({started.sent, received});
    return blameUnlessOk(
        kHostCulprit,
        module_.send(std::as_bytes(std::span(received.bytes().data(), received.bytes().size()))));
  }

  Status checkSent(const Started &started) {
    return checkContent("what it sends", started.addresses[0], started.sent,
                        started.sent.bytes().size());
  }

  Status checkScalars(ArrayRef<uint64_t> arguments) {
    for (auto [number, datum] : llvm::enumerate(kernelCall_->arguments)) {
      const auto *expected = std::get_if<reference::Number>(&datum);
      if (!expected || expected->error != 0)
        continue;
      reference::Element type(kernelCall_->kernel.getArgumentTypes()[number]);
      reference::Number got = type.load(reinterpret_cast<const char *>(&arguments[number]));
      if (type.distance(got, *expected) != 0)
        return blame(kHostCulprit, concat("operand ", number, " should be ", expected->integer,
                                          ", and is ", got.integer));
    }
    return {};
  }

  /// The kernel gets copies of its buffers, so it would not come to harm by this itself.
  Status checkDisjoint(ArrayRef<uint64_t> arguments) {
    auto bytesOf = [&](size_t number) {
      return runtime::Bytes(reinterpret_cast<const std::byte *>(arguments[number]),
                            operands_[number].sizeBytes);
    };
    for (auto [number, operand] : llvm::enumerate(operands_))
      for (size_t other = 0; other < operands_.size() && operand.isWritten; ++other)
        if (other != number && runtime::overlap(bytesOf(number), bytesOf(other)))
          return blame(kPlanCulprit,
                       concat("it writes operand ", number, ", which overlaps operand ", other));
    return {};
  }

  /// Receives what the module has at `address`, in pieces, since it may be a model's largest
  /// weight.
  Status checkContent(const std::string &name, uint64_t address, const Tensor &expected,
                      size_t sizeBytes) {
    constexpr size_t kPieceBytes = size_t{256} << 10;
    std::vector<char> piece;
    for (size_t start = 0; start < sizeBytes; start += kPieceBytes) {
      piece.resize(std::min(kPieceBytes, sizeBytes - start));
      TEGULA_TRY(receive(std::span(piece)));
      ArrayRef<char> wanted = expected.bytes().drop_front(start).take_front(piece.size());
      if (!expected.isUndefined() && wanted != ArrayRef(piece)) {
        size_t offset = start + (std::ranges::mismatch(wanted, piece).in1 - wanted.begin());
        return blameChange(concat(name, " (", describeType(expected), ")"), address, offset);
      }
    }
    return {};
  }

  Status blameChange(const std::string &name, uint64_t address, size_t offset) {
    auto last = std::find_if(writes_.rbegin(), writes_.rend(), [&](const Write &write) {
      return address + offset - write.address < write.sizeBytes;
    });
    if (last == writes_.rend())
      return blame(kHostCulprit, concat(name, " differs from the program's at byte ", offset));

    auto launch = dyn_cast<tg::LaunchOp>(last->writer);
    std::string writer = launch
                             ? nameOfLaunch(last->number, launch)
                             : runtime::nameOfExchange(*process_.executable->variant, last->number);
    if (std::string place = userNameAt(last->writer->getLoc()); !place.empty())
      writer += ", for " + place;
    return blame(kPlanCulprit, concat(name, " has changed since it was written; the last ",
                                      launch ? "kernel" : "exchange", " to write its byte ", offset,
                                      " was ", writer));
  }

  Status checkResult(size_t number, Tensor &result) {
    std::array<uint64_t, 2> addressAndRank{};
    TEGULA_TRY(receive(std::span<uint64_t>(addressAndRank)));
    reference::Shape shape(addressAndRank[1]);
    TEGULA_TRY(receive(std::span(shape.data(), shape.size())));
    if (shape != result.shape())
      return blame(kHostCulprit, concat("result ", number, " is no ", describeType(result)));
    return checkContent(concat("result ", number), addressAndRank[0], result,
                        result.bytes().size());
  }

  const Build &build_;
  uint32_t rank_;
  const Loaded &process_;
  ChildProcess &module_;
  Report &report_;
  History &history_;
  SymbolTable kernels_;
  reference::Interpreter hostReference_;
  reference::Interpreter kernelReference_;
  OddityTracker oddities_;
  std::vector<Write> writes_;
  int64_t launchCount_ = 0;
  std::map<Operation *, Started> started_;

  // Of the current launch.
  Remark place_;
  std::optional<KernelCall> kernelCall_;
  std::vector<Operand> operands_;
};

} // namespace

Result<std::unique_ptr<ChildProcess>> startCalls(ModuleCalls calls, const Call &call,
                                                 uint32_t rank) {
  TEGULA_ASSIGN(calls.function, calls.executable->module.findFunction(call.function));
  calls.count = call.count;
  for (const Tensor &argument : call.arguments[rank])
    calls.arguments.push_back(viewOf(argument));
  TEGULA_ASSIGN(auto module, ChildProcess::start([&](const runtime::Descriptor &socket) {
                  serveCalls(calls, socket);
                }));
  module->setPatience(kPatienceSeconds);
  return module;
}

Result<std::vector<History>> runInLockstep(const Build &build, const Call &call, size_t threadCount,
                                           Report &report) {
  // All are forked before the references have threads.
  std::vector<std::unique_ptr<ChildProcess>> modules;
  for (auto [rank, process] : llvm::enumerate(build.processes)) {
    TEGULA_ASSIGN(modules.emplace_back(),
                  startCalls({process.executable, threadCount}, call, rank));
  }

  std::vector<History> histories(modules.size());
  report.results.resize(modules.size());
  auto makeCalls = [&](reference::Member &member) -> Status {
    History &history = histories[member.rank()];
    Lockstep lockstep(build, member, *modules[member.rank()], report, history);
    for (int number = 0; number < call.count; ++number) {
      TEGULA_ASSIGN(Tensors results, lockstep.call(call));
      if (number == 0)
        report.results[member.rank()] = results;
      llvm::append_range(history.results, results);
    }
    return {};
  };
  TEGULA_TRY(reference::runTogether(modules.size(), makeCalls));
  return histories;
}

std::string nameOfRank(const Build &build, uint32_t rank) {
  return build.processes.size() > 1 ? concat("rank ", rank, ", ") : "";
}

} // namespace tegula::verify
