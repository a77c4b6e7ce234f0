// The file of `--tuning`: a JSON object whose member "schedules" has a text for each key.
#pragma once

#include "compiler/schedule/tuning.h"

#include <mlir/IR/MLIRContext.h>

namespace tegula {

mlir::LogicalResult readTuning(const std::string &path, Tuning &tuning, mlir::MLIRContext &context);
void printTuning(const Tuning &tuning, llvm::raw_ostream &out);

} // namespace tegula
