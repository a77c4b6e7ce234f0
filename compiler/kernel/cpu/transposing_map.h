// The loops of a map kernel that reads some operand across its rows.
#pragma once

#include "compiler/kernel/emitter.h"

#include <optional>

namespace tegula::cpu {

class TransposingMap {
public:
  /// Nothing if no operand would gain.
  static std::optional<TransposingMap> match(Emitter &emitter, const Placement &placement);

  /// Declares the kernel's tiles, and runs `body` for each vector of positions.
  void emit(llvm::function_ref<void(llvm::ArrayRef<Index>)> body);

private:
  using Span = VectorBuilder::Span;

  TransposingMap(Emitter &emitter, const Placement &placement, size_t down, size_t across,
                 llvm::ArrayRef<Access> turned)
      : emitter_(emitter), placement_(placement), down_(down), across_(across), turned_(turned) {}

  Position positionAt(Index down, Index across) const;
  Index offsetAt(const Access &access, Index down, Index across) const;
  void turnBlock(const Access &access, Buffer block, Span rows, Span columns);

  Emitter &emitter_;
  const Placement &placement_;
  /// The dimension along which the turned operands lie, and the result's innermost.
  size_t down_;
  size_t across_;
  /// In terms of the placement's placeholders.
  llvm::SmallVector<Access> turned_;
  Position tile_;
};

} // namespace tegula::cpu
