// The instructions of grouped products (weights/grouped.h), and what such a product's schedule
// does differently.
#pragma once

#include "compiler/schedule/machine.h"
#include "compiler/schedule/register_tile.h"
#include "compiler/schedule/sizes.h"

#include <optional>

namespace tegula::cpu {

/// It multiplies weights that are not negative with signed activations, in each lane of 32 bits.
struct GroupDotInstruction {
  enum class Form : uint8_t {
    Accumulates,       ///< It adds the products to the lane of its first operand.
    AccumulatesSigned, ///< The same, but the weights are signed too.
    SumsLane,          ///< It gives their sum.
    SumsPairs,         ///< It gives two sums of 16 bits, which must not saturate.
  };

  std::string_view name;
  std::string_view feature;
  int64_t vectorBytes;
  int64_t factorBits;
  Form form;
  std::string_view intrinsic;
};

/// The best first.
std::span<const GroupDotInstruction> groupDotInstructions();

/// The number of the best one for activations of so many `bits`, and weights up to `largest`.
std::optional<size_t> chooseGroupDot(const Machine &machine, int64_t bits, int64_t largest);

/// Of register tiles. Each sum takes two registers: for a group's integers, and for the floats.
struct GroupHeights {
  int64_t usual;
  /// A tile this low is as fast as memory.
  int64_t forFewRows;
  /// With no more rows, each tile decodes the weights for itself, while memory is being read.
  int64_t mostRowsInPlace;
};

GroupHeights groupHeightsOf(const Machine &machine);
RegisterTile chooseGroupTile(const Machine &machine, StaticSize rows, StaticSize columns);

} // namespace tegula::cpu
