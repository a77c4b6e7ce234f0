// Random numbers for ops that are given no key.
//
// The generator is Philox, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
// Each block of bits is a keyed hash of a counter, so every element is computed alone. The counter
// has the element's number, and how often the op has run (ir/dialect/random_state.h).
#pragma once

#include "compiler/import/builder/tensor.h"

#include <mlir/IR/SymbolTable.h>

#include <array>
#include <optional>

namespace tegula::building {

/// The 32-bit halves of a 64-bit word, or the words of a block. The low one comes first.
using Halves = std::array<Scalar, 2>;

Scalar toUnsigned(Scalar integer, unsigned width);
Halves splitWord(Scalar word);
Scalar joinHalves(const Halves &halves);

/// Philox-4x32, with 10 rounds, on words.
Halves philox(Scalar keyWord, Scalar counterLow, Scalar counterHigh);

/// A tensor of which `draw` makes each element from a block of bits, new each time that the program
/// comes here. With a `seed` every session draws the same series, and without one the session's own
/// seed decides. The state becomes a global among `symbols`.
Tensor drawTensor(GraphBuilder &builder, mlir::SymbolTable &symbols, llvm::ArrayRef<Size> shape,
                  std::optional<uint64_t> seed, llvm::function_ref<Scalar(const Halves &)> draw);

/// An f64 in [0, 1).
Scalar drawFraction(const Halves &block);
/// In [from, to), for integers too.
Scalar drawUniform(const Halves &block, Scalar from, Scalar to);
Scalar drawNormal(const Halves &block, Scalar mean, Scalar deviation);

} // namespace tegula::building
