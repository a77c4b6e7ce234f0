#include "compiler/driver/monitor.h"

#include "compiler/driver/crashes.h"
#include "compiler/import/reader/weights.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FormatVariadic.h>

#include <chrono>
#include <cstdlib>

using namespace mlir;

namespace tegula {
namespace {

/// A reproducer must be quick to write from a process that has crashed, and small enough to send.
constexpr size_t kMostWeightBytesInReproducer = size_t{32} << 20;

/// In characters of hex. The largest constants are left out until the rest are within the limit.
int64_t longestResourceInReproducer(ModuleOp module) {
  std::vector<size_t> sizes;
  module.walk([&](Operation *op) {
    for (NamedAttribute attribute : op->getAttrDictionary())
      if (auto resource = dyn_cast<DenseResourceElementsAttr>(attribute.getValue()))
        sizes.push_back(resource.getData().size());
  });
  llvm::sort(sizes);

  size_t totalBytes = 0;
  for (size_t sizeBytes : sizes)
    if ((totalBytes += sizeBytes) > kMostWeightBytesInReproducer)
      return static_cast<int64_t>(2 * sizeBytes);
  return std::numeric_limits<int64_t>::max();
}

void printWithoutWeights(ModuleOp module, int64_t longestResource, raw_ostream &out) {
  module.print(out, OpPrintingFlags().elideLargeResourceString(longestResource));
  out << '\n';
}

/// Upstream's messages may quote a constant or a token of any length.
constexpr size_t kLongestLine = 600;

StringRef severityName(DiagnosticSeverity severity) {
  if (severity == DiagnosticSeverity::Error)
    return "error";
  return severity == DiagnosticSeverity::Warning ? "warning" : "note";
}

void printPlace(Location location, raw_ostream &out) {
  auto place = location->findInstanceOf<FileLineColRange>();
  if (!place) {
    out << "tegula";
    return;
  }
  out << place.getFilename().getValue();
  if (place.getStartLine() != 0)
    out << ':' << place.getStartLine() << ':' << place.getStartColumn();
}

void printShortened(StringRef text, raw_ostream &out) {
  auto printLine = [&](StringRef line) {
    out << line.take_front(kLongestLine) << (line.size() > kLongestLine ? "..." : "");
  };
  llvm::interleave(llvm::split(text.rtrim('\n'), '\n'), out, printLine, "\n");
}

void printMessage(Diagnostic &diagnostic, raw_ostream &out) {
  printPlace(diagnostic.getLocation(), out);
  out << ": " << severityName(diagnostic.getSeverity()) << ": ";
  printShortened(diagnostic.str(), out);
  if (auto named = diagnostic.getLocation()->findInstanceOf<NameLoc>())
    out << " (in " << named.getName().getValue() << ')';
  out << '\n';
}

/// One line for the diagnostic and one for each note, as "file:line:column: error: text (in name)".
/// A text is cut short if it is too long to be meant for reading.
std::string formatDiagnostic(Diagnostic &diagnostic) {
  std::string text;
  llvm::raw_string_ostream out(text);
  printMessage(diagnostic, out);
  for (Diagnostic &note : diagnostic.getNotes())
    printMessage(note, out);
  return text;
}

} // namespace

LogicalResult reportStatus(const runtime::Status &status, MLIRContext *context) {
  Location nowhere = UnknownLoc::get(context);
  switch (status.code()) {
  case runtime::StatusCode::Ok:
    return success();
  case runtime::StatusCode::BadInput:
    return badInput(nowhere) << status.message();
  case runtime::StatusCode::ResourceFailed:
    return resourceFailure(nowhere) << status.message();
  default:
    return emitError(nowhere) << status.message();
  }
}

Monitor::Monitor(MLIRContext &context, const CommonOptions &options)
    : options_(options),
      handler_(&context, [this](Diagnostic &diagnostic) { report(diagnostic); }) {
  context.printOpOnDiagnostic(false);
  handleCrashes([this](const char *cause) { return reportCrash(cause); });
}

LogicalResult Monitor::run(const Activity &activity, function_ref<LogicalResult()> work) {
  size_t row = timings_.size();
  timings_.push_back({std::string(2 * running_.size(), ' ') + activity.name.str()});
  auto start = std::chrono::steady_clock::now();
  progress_.show(activity.name);
  running_.push_back(&activity);

  LogicalResult result = work();
  if (failed(result) && !fault_)
    fault_ = activity.blame;
  if (failed(result) && fault_ == Fault::Bug)
    writeReproducer();

  running_.pop_back();
  if (!running_.empty())
    progress_.show(running_.back()->name);
  timings_[row].seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

void Monitor::dumpAfter(StringRef step, ModuleOp module) {
  if (observer_)
    observer_->afterStep(step, module);
  if (options_.printAfterAll)
    printWithoutWeights(module, 0, log() << "// After " << step << ":\n");
}

raw_ostream &Monitor::log() {
  progress_.stop();
  return llvm::errs();
}

void Monitor::finish(LogicalResult result, int exitCodeOfSuccess) {
  progress_.stop();
  if (options_.printTimes)
    for (const Timing &timing : timings_)
      log() << llvm::formatv("{0,9:F3} s  {1}\n", timing.seconds, timing.label);
  std::_Exit(succeeded(result) ? exitCodeOfSuccess : static_cast<int>(fault_.value_or(Fault::Bug)));
}

Fault Monitor::blame() const {
  return running_.empty() ? Fault::Bug : running_.back()->blame;
}

void Monitor::report(Diagnostic &diagnostic) {
  log() << formatDiagnostic(diagnostic);
  if (diagnostic.getSeverity() == DiagnosticSeverity::Error && !fault_)
    fault_ = markedFault(diagnostic).value_or(blame());
}

int Monitor::reportCrash(const char *cause) {
  Fault fault = fault_ == Fault::BadInput ? Fault::BadInput : blame();
  llvm::errs() << (llvm::errs().is_displayed() ? "\n" : "") << "tegula: error: ";
  if (fault == Fault::BadInput) {
    llvm::errs() << "the model is damaged or invalid: reading it stopped with \"" << cause
                 << "\"\n";
  } else {
    llvm::errs() << "the compiler stopped with \"" << cause << "\"\n";
    writeReproducer();
  }
  return static_cast<int>(fault);
}

void Monitor::writeReproducer() {
  if (std::exchange(hasReproducer_, true))
    return;
  llvm::errs() << "tegula: this is a bug in Tegula";
  if (!running_.empty())
    llvm::errs() << " (" << running_.back()->name << ")";

  auto innermost = std::find_if(running_.rbegin(), running_.rend(),
                                [](const Activity *activity) { return activity->input; });
  if (innermost == running_.rend()) {
    llvm::errs() << ". Please report it with the model and the command.\n";
    return;
  }

  const Activity &activity = **innermost;
  int descriptor = -1;
  SmallString<128> path;
  if (std::error_code error =
          llvm::sys::fs::createTemporaryFile("tegula-reproducer", "mlir", descriptor, path)) {
    llvm::errs() << ". No reproducer could be written: " << error.message() << '\n';
    return;
  }

  llvm::errs() << ". Please report it with the reproducer " << path << '\n';
  llvm::raw_fd_ostream out(descriptor, /*shouldClose=*/true);
  out << "// RUN: tegula " << activity.command << '\n';
  activity.input->setAttr(kReproducerAttr, UnitAttr::get(activity.input->getContext()));
  printWithoutWeights(activity.input, longestResourceInReproducer(activity.input), out);
  out.close();
  out.clear_error();
}

} // namespace tegula
