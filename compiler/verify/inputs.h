// The arguments that a function is verified with, and the results that the user expects of it.
#pragma once

#include "compiler/verify/comparison.h"
#include "compiler/verify/verify.h"
#include "runtime/io/tensor.h"
#include "runtime/module/module.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::verify {

/// Each process has its own shards of them.
struct Inputs {
  ByRank arguments;
  /// For each process: none, or one for each result.
  std::vector<std::vector<runtime::Tensor>> expectedResults;
};

/// If the options have no inputs, the arguments are random, and the same every time.
runtime::Result<Inputs> makeInputs(mlir::func::FuncOp function, const runtime::Signature &signature,
                                   uint32_t processCount, const VerifyOptions &options);

/// A line for each result that is not as expected.
std::vector<std::string> compareWithExpected(const ByRank &results, const Inputs &inputs,
                                             const runtime::Signature &signature,
                                             const VerifyOptions &options);

} // namespace tegula::verify
