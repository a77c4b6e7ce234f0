// Finds where a NaN, and where an infinity, first appears in a call.
//
// Only one that reaches a buffer counts. Programs compute many that a select then drops.
#pragma once

#include "compiler/verify/findings.h"
#include "compiler/verify/reference/interpreter.h"

namespace tegula::verify {

class OddityTracker {
public:
  /// `interpreter` runs the kernels. Both must outlive the tracker.
  OddityTracker(reference::Interpreter &interpreter, std::vector<Remark> &remarks)
      : interpreter_(interpreter), remarks_(remarks) {}

  void inspectArguments(mlir::func::FuncOp function, const Tensors &arguments);

  /// `launch` is the place and the name of the launch that gave `results`.
  void inspectLaunch(const Remark &launch, const KernelCall &call, const Tensors &results);

private:
  struct Oddity {
    const char *name;
    bool (*test)(double);
    /// Masks and the starts of maxima are infinite on purpose, and must not hide a later overflow.
    bool isUsualInConstants;
    bool isFound = false;

    std::optional<int64_t> findIn(const reference::Datum &datum) const;
  };

  mlir::Value traceBack(const Oddity &oddity, const KernelCall &call, unsigned result);

  reference::Interpreter &interpreter_;
  std::vector<Remark> &remarks_;
  std::array<Oddity, 2> oddities_ = {
      {{"a NaN", [](double x) { return std::isnan(x); }, false},
       {"an infinity", [](double x) { return std::isinf(x); }, true}}};
};

} // namespace tegula::verify
