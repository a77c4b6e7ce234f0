// What examining a function can bring to light.
#pragma once

#include "compiler/verify/comparison.h"
#include "compiler/verify/reference/scope.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::verify {

struct Remark {
  /// Of the user's op. It may be unknown.
  mlir::Location location;
  std::string text;
};

/// One call of a kernel of the planned form.
struct KernelCall {
  mlir::func::FuncOp kernel;
  reference::Data arguments;
  std::vector<reference::Shape> resultShapes;
};

/// A fault of the compiler.
struct Finding {
  /// The step that is to blame, or one of the names below.
  std::string culprit;
  Remark remark;
  /// Where a kernel is to blame.
  std::optional<KernelCall> call = std::nullopt;
};

constexpr const char *kKernelCulprit = "the code of a kernel";
constexpr const char *kPlanCulprit = "the memory plan";
constexpr const char *kHostCulprit = "the module's host program or data";

struct Report {
  /// The first. Nothing that follows it was examined.
  std::optional<Finding> finding;
  /// Where a NaN and an infinity first appear.
  std::vector<Remark> oddities;
  /// The module's, from its first call.
  ByRank results;
  /// What narrowing has cost, in lines of text.
  std::string losses;

  int64_t launchCount = 0;
  Coverage launchCoverage;
  Coverage resultCoverage;
};

} // namespace tegula::verify
