// The block of a matrix product that is accumulated in registers.
//
// Each step along the depth loads `vectors` vectors of one matrix and broadcasts `rows` elements of
// the other, then does rows * vectors multiply-adds. The tile must hold enough sums to hide the
// latency of those, and few enough to leave registers for the operands. A product with few rows
// gets a wider tile, which reads several panels of weights at once.
#pragma once

#include "compiler/schedule/machine.h"

#include <cstdint>
#include <optional>

namespace tegula {

struct RegisterTile {
  int64_t rows = 1;
  int64_t vectors = 1;
  int64_t lanes = 1;

  int64_t columns() const { return vectors * lanes; }
  bool operator==(const RegisterTile &) const = default;
};

/// `rows` and `columns` are those of the whole product, or nothing where they are dynamic.
RegisterTile chooseRegisterTile(const Machine &machine, int64_t sumBytes,
                                std::optional<int64_t> rows, std::optional<int64_t> columns);

/// The columns of one panel of packed weights. It does not depend on the number of rows, so that
/// functions for different batch sizes share their weights.
int64_t panelColumns(const Machine &machine, int64_t sumBytes, int64_t columns);

} // namespace tegula
