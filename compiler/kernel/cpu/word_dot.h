// Sums of products of small integers and of 16-bit floats.
//
// Multiplying 32-bit lanes wastes most of their bits on factors that came from bytes. Most CPUs can
// instead multiply the two or four parts of each lane and add up the products, so such a matmul
// takes several steps of depth at once. A *word* of neighbours along the depth travels as one
// integer, and is packed and broadcast like any other element.
#pragma once

#include "compiler/ir/analysis/reductions.h"
#include "compiler/kernel/element_generator.h"
#include "compiler/schedule/machine.h"

#include <optional>

namespace tegula::cpu {

/// What the parts of a word are.
enum class Part : uint8_t { Signed8, Unsigned8, Signed16, BFloat16, Float16 };

struct DotInstruction {
  enum class Form : uint8_t {
    /// Each lane of the sums takes the products of that lane's two words.
    Lanes,
    /// The same, in generic ops from which LLVM makes pmaddwd or vpdpwssd.
    Generic,
    /// Two instructions, one for each part. The right vector has all first parts, then all second.
    Halves,
    /// Words of 64 bits. Two rows times two columns give all four lanes of the sums.
    Matrix,
  };

  llvm::StringLiteral feature;
  int64_t vectorBytes;
  /// In the order of the instruction's operands.
  Part first;
  Part second;
  Form form;
  llvm::StringLiteral intrinsic;
};

/// An instruction, as one contraction uses it.
struct WordDot {
  DotInstruction instruction;
  /// Whether the right matrix is the instruction's first operand.
  bool swapsSides = false;
  /// The contraction's loop whose steps are put together.
  unsigned loop = 0;

  bool is(DotInstruction::Form form) const { return instruction.form == form; }
  int64_t partBits() const;
  int64_t wordBits() const { return is(DotInstruction::Form::Matrix) ? 64 : 32; }
  int64_t steps() const { return wordBits() / partBits(); }
  /// Whether the instruction takes denormals as zeros, as all do for bf16.
  bool flushes() const { return instruction.first == Part::BFloat16; }
};

/// The left factor of a row: one lane of a vector, or with no lane, what all of its lanes hold.
struct LeftFactor {
  mlir::Value vector;
  std::optional<int64_t> lane = std::nullopt;

  mlir::Value spread(VectorBuilder &builder) const;
};

/// The best instruction of `machine` for these factors, if there is one whose steps divide `depth`.
std::optional<WordDot> chooseWordDot(const Machine &machine, mlir::Value left, mlir::Value right,
                                     std::optional<int64_t> rows, Index depth);

/// The word that starts with the element of `side` at `loops`.
mlir::Value readWord(ElementGenerator &generator, const WordDot &dot,
                     mlir::linalg::GenericOp generic, const Contraction::Side &side,
                     Position loops);

/// A vector of the right matrix's words, as the instruction takes it.
mlir::Value arrangeRightWords(VectorBuilder &builder, const WordDot &dot, mlir::Value words);

/// Adds the products of a word and a vector of words to `sums`. For a matrix instruction the lanes
/// of `left` are four rows, and the sums are the square that `regroupSums` leaves in that row's
/// place.
mlir::Value multiplyWords(VectorBuilder &builder, const WordDot &dot, LeftFactor left,
                          mlir::Value right, mlir::Value sums);

/// Turns the sums of two rows into those of two squares of two rows and two columns, or back.
void regroupSums(VectorBuilder &builder, const WordDot &dot, mlir::Value &upper, mlir::Value &lower,
                 bool makesSquares);

/// As `multiplyWords` for bf16, one part at a time, with a word in each lane of both vectors.
mlir::Value multiplyKeepingDenormals(VectorBuilder &builder, const WordDot &dot, mlir::Value left,
                                     mlir::Value right, mlir::Value sums);

} // namespace tegula::cpu
