// Runs a scalar body on sample values, while compiling.
//
// Integers are exact. Floats of every type are doubles, and so stand for real numbers: a law may
// hold only up to rounding. The samples are few, so that ties are common, and among them are the
// body's own constants, where it may change its ways. They are the same in every compile.
#pragma once

#include <llvm/ADT/APInt.h>
#include <mlir/IR/Block.h>

#include <complex>
#include <random>

namespace tegula::parallel {

struct Sample {
  mlir::Type type;
  /// Only one of these is used: for an integer, or for a float or a complex number.
  llvm::APInt bits;
  std::complex<double> number;
};

using Samples = llvm::SmallVector<Sample>;

/// A complex constant is an array of its two parts.
Sample sampleOf(mlir::Attribute constant, mlir::Type type);

/// Whether they are equal, but for rounding. Two NaNs are.
bool areAlike(const Sample &one, const Sample &other);

class Sampler {
public:
  explicit Sampler(mlir::Block &body);

  size_t drawBelow(size_t limit) { return random_() % limit; }
  Sample draw(mlir::Type type, bool mayBeNan);

  /// Gives what the body yields.
  Samples run(llvm::ArrayRef<Sample> arguments);
  /// Whether it has met something that it cannot compute. What it gave then means nothing.
  bool hasFailed() const { return hasFailed_; }

private:
  Samples runBlock(mlir::Block &block);
  Samples lookUp(mlir::ValueRange values);

  mlir::Block &body_;
  std::mt19937 random_; // NOLINT(bugprone-random-generator-seed): compiles must repeat.
  llvm::SmallVector<double> floats_;
  llvm::SmallVector<int64_t> integers_;
  llvm::DenseMap<mlir::Value, Sample> values_;
  bool hasFailed_ = false;
};

} // namespace tegula::parallel
