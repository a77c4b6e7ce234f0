#include "compiler/verify/joined_run.h"

#include "compiler/driver/pipeline.h"

using tegula::runtime::concat;
using tegula::runtime::Result;
using tegula::runtime::Status;

namespace tegula::verify {
namespace {

template <typename Value>
Status receive(ChildProcess &module, std::span<Value> values) {
  return module.receive(std::as_writable_bytes(values));
}

/// Takes the first of `steps`.
Status compareExchange(ChildProcess &module, const Event &event,
                       llvm::ArrayRef<History::Step> &steps) {
  bool isStart = event.kind == Event::Kind::Starting;
  if (steps.empty() || isStart == steps.front().received.has_value())
    return runtime::internalError("makes other exchanges");
  const auto &[sent, received] = steps.consume_front();

  std::array<uint64_t, 2> addresses{};
  Tensor got(sent.element(), sent.shape());
  TEGULA_TRY(receive(module, std::span(addresses).first(isStart ? 2 : 0)));
  TEGULA_TRY(receive(module, std::span(got.bytes().data(), got.bytes().size())));
  Coverage ignored;
  if (std::optional<std::string> difference = findDifference(got, sent, ignored))
    return runtime::internalError("sends something else: ", *difference);
  if (isStart)
    return {};
  if (event.amount >= 0)
    return runtime::internalError("writes to a buffer while it is being received");
  return module.send(std::as_bytes(std::span(received->bytes().data(), received->bytes().size())));
}

/// Fails with what became of the module, or with how its results differ.
Status compareCall(ChildProcess &module, llvm::ArrayRef<Tensor> expected,
                   llvm::ArrayRef<History::Step> &steps) {
  Event event;
  TEGULA_TRY(receive(module, std::span(&event, 1)));
  while (event.kind == Event::Kind::Starting || event.kind == Event::Kind::Finishing) {
    TEGULA_TRY(compareExchange(module, event, steps));
    TEGULA_TRY(receive(module, std::span(&event, 1)));
  }
  if (event.kind != Event::Kind::Returned) {
    std::string message(event.amount, ' ');
    TEGULA_TRY(receive(module, std::span(message)));
    return {static_cast<runtime::StatusCode>(event.subject), "failed: " + message};
  }

  for (auto [number, wanted] : llvm::enumerate(expected)) {
    std::array<uint64_t, 2> addressAndRank{};
    TEGULA_TRY(receive(module, std::span<uint64_t>(addressAndRank)));
    reference::Shape shape(addressAndRank[1]);
    TEGULA_TRY(receive(module, std::span(shape.data(), shape.size())));
    if (shape != wanted.shape())
      return runtime::internalError("gives result ", number, " another shape");

    Tensor got(wanted.element(), shape);
    TEGULA_TRY(receive(module, std::span(got.bytes().data(), got.bytes().size())));
    Coverage ignored;
    if (std::optional<std::string> difference = findDifference(got, wanted, ignored))
      return runtime::internalError("gives a wrong result ", number, ": ", *difference);
  }
  return {};
}

} // namespace

Result<std::optional<Finding>> checkJoined(const Build &build, const Call &call, uint32_t rank,
                                           const History &expected, size_t threadCount) {
  const auto &joined = build.processes[rank].joined;
  if (!joined)
    return std::optional<Finding>();

  TEGULA_ASSIGN(auto module,
                startCalls({.executable = joined, .threadCount = threadCount, .isWatched = false},
                           call, rank));
  llvm::ArrayRef<History::Step> steps = expected.steps;
  size_t resultCount = expected.results.size() / call.count;
  for (int number = 0; number < call.count; ++number) {
    Status status = compareCall(
        *module, llvm::ArrayRef(expected.results).slice(number * resultCount, resultCount), steps);
    if (status.code() == runtime::StatusCode::ResourceFailed)
      return status;
    if (!status.ok())
      return std::optional(
          Finding{kJoiningStep.str(),
                  {build.lowered.function(call.function).getLoc(),
                   concat(nameOfRank(build, rank), "with its loops joined, the module ",
                          status.message())}});
  }
  return std::optional<Finding>();
}

} // namespace tegula::verify
