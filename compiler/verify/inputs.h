// The arguments that a function is verified with, and the results that the user expects of it.
#pragma once

#include "compiler/verify/comparison.h"
#include "compiler/verify/verify.h"
#include "runtime/io/tensor.h"
#include "runtime/module/module.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::verify {

struct Inputs {
  Tensors arguments;
  /// Empty, or one for each result.
  std::vector<runtime::Tensor> expectedResults;
};

/// If the options have no inputs, the arguments are random, and the same every time.
runtime::Result<Inputs> makeInputs(mlir::func::FuncOp function, const runtime::Signature &signature,
                                   const VerifyOptions &options);

/// A line for each result that is not as expected.
std::vector<std::string> compareWithExpected(const Tensors &results, const Inputs &inputs,
                                             const runtime::Signature &signature,
                                             const VerifyOptions &options);

} // namespace tegula::verify
