// The ops on cooperative matrices (SPV_KHR_cooperative_matrix).
//
// An op speaks of a workgroup's whole block, since the shape of one instruction is known only when
// a module is loaded (format/cooperative_matrices.h). Here it becomes loops over arrays of
// *fragments*, whose lengths are specialization constants. A driver unrolls those into registers.
#pragma once

#include "compiler/backend/spirv/memory.h"
#include "compiler/ir/dialect/kernel_ops.h"
#include "format/cooperative_matrices.h"

namespace tegula::spirv {

/// It is newer than Debian 12's headers.
constexpr auto kMatrixCapability = static_cast<spv::Capability>(format::kMatrixCapability);

class Matrices {
public:
  /// Make it at the start of the kernel, before any access.
  explicit Matrices(Writer &writer);

  /// Each is false if the op breaks a rule of its description.
  bool encode(tg::MatrixSumsOp op);
  bool encode(tg::MultiplyMatricesOp op, const Buffer &slices);
  bool encode(tg::StoreMatricesOp op, const Buffer &band);

private:
  /// An array of `down` by `across` matrices.
  struct Fragments {
    Id variable;
    Id type;
    Id down;
    Id across;
  };

  /// A matrix in shared memory, in chunks. A *run* is a row or a column whose elements touch.
  struct Stored {
    const Buffer &buffer;
    uint32_t first;
    uint32_t runStride;
    uint32_t elementsInChunk;
    bool isRowMajor;
  };

  /// As SPIR-V numbers them.
  enum class Use : uint8_t { Left, Right, Sums };

  Id number(uint32_t value) { return writer_.integer(32, value); }
  Id quotient(uint32_t dividend, Words divisors);
  Id add(Id left, Id right);
  Id multiply(Id left, Id right);
  Id firstRowOf(Id fragment);
  Id firstColumnOf(Id fragment);

  Id matrixType(Use use);
  Id zeros();
  Fragments declare(Use use, Id down, Id across);
  Id pointerTo(const Fragments &fragments, Id down, Id across);
  Id get(const Fragments &fragments, Id down, Id across);
  void set(const Fragments &fragments, Id down, Id across, Id matrix);

  Ids placeIn(const Stored &stored, Id row, Id column);
  Id load(Use use, const Stored &stored, Id row, Id column);

  Writer &writer_;
  /// The ids of the constants.
  format::MatrixLayout layout_;
  Id subgroupRow_;
  Id subgroupColumn_;
  llvm::DenseMap<mlir::Value, Fragments> sums_;
};

} // namespace tegula::spirv
