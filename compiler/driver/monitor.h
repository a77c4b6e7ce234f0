// Watches over the steps of a compile.
//
// Whatever is the same for every step is here, so that no step deals with it: showing progress,
// timing, dumping the program, printing diagnostics, and deciding whose fault a failure is. For a
// failure that is ours it writes a reproducer: the program as the stage received it, under a
// comment with the command that runs that stage's steps.
#pragma once

#include "compiler/driver/commands.h"
#include "compiler/driver/progress.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "runtime/base/status.h"

#include <mlir/IR/BuiltinOps.h>

#include <optional>
#include <string>
#include <vector>

namespace tegula {

/// Prints a failure as a diagnostic, with the same exit code.
mlir::LogicalResult reportStatus(const runtime::Status &status, mlir::MLIRContext *context);

struct Activity {
  llvm::StringRef name;
  /// Whose fault a crash or an unmarked error is.
  Fault blame = Fault::Bug;
  /// For a reproducer: the program as the activity received it, which must stay as it is.
  mlir::ModuleOp input = nullptr;
  /// The arguments of `tegula` that repeat it on a file, which is "%s" among them.
  std::string command = {};
};

/// Sees the program after every step.
class StepObserver {
public:
  virtual ~StepObserver() = default;

  virtual void afterStep(llvm::StringRef step, mlir::ModuleOp program) = 0;

  /// The copies that it has made, whose constants must stay.
  virtual std::vector<mlir::Operation *> keptPrograms() const = 0;
};

/// A process has one, since it handles the process's crashes.
class Monitor {
public:
  Monitor(mlir::MLIRContext &context, const CommonOptions &options);

  /// Activities may be nested.
  mlir::LogicalResult run(const Activity &activity, llvm::function_ref<mlir::LogicalResult()> work);

  /// Null for none.
  void setObserver(StepObserver *observer) { observer_ = observer; }
  StepObserver *observer() const { return observer_; }

  /// Shows the program to the observer, and prints it if that was asked for.
  void dumpAfter(llvm::StringRef step, mlir::ModuleOp module);

  void stopProgress() { progress_.stop(); }

  /// Standard error, with no progress shown on it.
  llvm::raw_ostream &log();

  /// Prints the times, if they were asked for, and ends the process. Nothing is torn down: that
  /// takes time, and a reader that refused a damaged file may have damaged the heap first.
  [[noreturn]] void finish(mlir::LogicalResult result, int exitCodeOfSuccess = 0);

private:
  struct Timing {
    std::string label;
    double seconds = 0;
  };

  Fault blame() const;
  void report(mlir::Diagnostic &diagnostic);
  int reportCrash(const char *cause);
  void writeReproducer();

  const CommonOptions &options_;
  mlir::ScopedDiagnosticHandler handler_;
  Progress progress_;
  StepObserver *observer_ = nullptr;
  std::vector<const Activity *> running_;
  std::vector<Timing> timings_;
  std::optional<Fault> fault_;
  bool hasReproducer_ = false;
};

} // namespace tegula
