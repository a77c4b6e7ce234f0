// Switches that change a compile, to find where a wrong result comes from. docs/debugging.md says
// how to use them.
#pragma once

#include <optional>
#include <string>

namespace tegula {

struct DebugSwitches {
  /// Each op that computes gets a kernel of its own.
  bool noFusion = false;
  /// Tensors keep the layouts that the model gave them.
  bool noDataTiling = false;
  /// Work on constants is done in each call.
  bool noConstantEvaluation = false;

  /// As FUNCTION:NUMBER, or a number alone.
  std::optional<std::string> breakDispatch = std::nullopt;
  bool traceDispatches = false;
};

} // namespace tegula
