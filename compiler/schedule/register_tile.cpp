#include "compiler/schedule/register_tile.h"

#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <array>

namespace tegula {
namespace {

struct TileShape {
  int64_t rows;
  int64_t vectors;
};

// From the widest to the tallest. The last but one is the general shape; the last is for products
// that have only one vector of columns. Heights stay within what the integer registers can address.
constexpr std::array<TileShape, 4> kShapesFor16Registers = {{{1, 8}, {3, 4}, {6, 2}, {10, 1}}};
constexpr std::array<TileShape, 4> kShapesFor32Registers = {{{3, 8}, {6, 4}, {12, 2}, {12, 1}}};
// Where a multiply-add takes a lane, each row keeps a register of its next steps.
constexpr std::array<TileShape, 4> kShapesForLanes = {{{2, 8}, {4, 4}, {8, 2}, {12, 1}}};
// That of the interpreter's own tile, which takes one long vector of columns at a time.
constexpr TileShape kInterpretedShape = {6, 1};

constexpr int64_t kPanelVectors = 2;
/// What a warp reads at once.
constexpr int64_t kGpuPanelColumns = 32;

int64_t lanesFor(const Machine &machine, int64_t sumBytes) {
  return machine.vectorBytes / sumBytes;
}

} // namespace

RegisterTile chooseRegisterTile(const Machine &machine, int64_t sumBytes,
                                std::optional<int64_t> rows, std::optional<int64_t> columns) {
  const auto &shapes = machine.multipliesByLane        ? kShapesForLanes
                       : machine.vectorRegisters >= 32 ? kShapesFor32Registers
                                                       : kShapesFor16Registers;
  int64_t lanes = lanesFor(machine, sumBytes);
  int64_t vectors =
      columns ? std::max<int64_t>(llvm::divideCeilSigned(*columns, lanes), 1) : INT64_MAX;

  TileShape shape = shapes.back();
  if (machine.isInterpreted)
    shape = kInterpretedShape;
  else if (vectors > 1)
    shape = *std::ranges::find_if(shapes, [&](TileShape candidate) {
      return candidate.vectors == kPanelVectors || (rows && *rows <= candidate.rows);
    });

  // Rows are shared out evenly: 8 of them are two tiles of 4, not one of 6 and one of 2.
  if (rows && *rows > 0)
    shape.rows = llvm::divideCeilSigned(*rows, llvm::divideCeilSigned(*rows, shape.rows));
  return {shape.rows, std::min(shape.vectors, vectors), lanes};
}

int64_t panelColumns(const Machine &machine, int64_t sumBytes, int64_t columns) {
  if (machine.isGpu())
    return kGpuPanelColumns;
  int64_t lanes = lanesFor(machine, sumBytes);
  return columns <= lanes || machine.isInterpreted ? lanes : kPanelVectors * lanes;
}

} // namespace tegula
