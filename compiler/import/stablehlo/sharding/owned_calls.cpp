#include "compiler/import/stablehlo/sharding/owned_calls.h"

#include "compiler/import/stablehlo/reader/attribute_table.h"
#include "compiler/import/stablehlo/sharding/resharding.h"

#include <mlir/IR/Diagnostics.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// A sharding with an owner has no dimensions, so it is read as a scalar's. Any other may fail to.
std::optional<int64_t> ownerOf(Operation *call, const ShardyParser &shardy, int64_t processCount) {
  ScopedDiagnosticHandler silence(call->getContext(), [](Diagnostic &) {});
  Type scalar = RankedTensorType::get({}, IntegerType::get(call->getContext(), 32));
  if (Attribute text = call->getAttr(kShardyShardingAttr)) {
    for (unsigned count : {1U, call->getNumResults()}) {
      SmallVector<Type> types(count, scalar);
      auto shardings = shardy.parseShardings(text, types, processCount, call->getLoc());
      if (succeeded(shardings) && !shardings->empty())
        return shardings->front().owner;
    }
  } else if (Attribute xlaText = call->getAttr(kXlaShardingAttr)) {
    SmallVector<Attribute> leaves = leavesOfSharding(xlaText);
    auto sharding = parseXlaSharding(leaves.empty() ? xlaText : leaves.front(), scalar,
                                     processCount, call->getLoc());
    return succeeded(sharding) ? sharding->owner : std::nullopt;
  }
  return std::nullopt;
}

} // namespace

void leaveToOwner(Operation *call, const ShardyParser &shardy, ProcessGrid grid) {
  auto isStatic = [](Type type) {
    return isa<RankedTensorType>(type) && cast<RankedTensorType>(type).hasStaticShape();
  };
  std::optional<int64_t> owner = ownerOf(call, shardy, grid.partitions);
  if (!owner || !llvm::all_of(call->getResultTypes(), isStatic))
    return;

  OpWriter writer(call);
  SmallVector<int64_t> isOwner(grid.partitions);
  isOwner[*owner] = 1;
  OperationState state(call->getLoc(), "stablehlo.if",
                       writer.convert(writer.ownEntry(isOwner), writer.getI1Type()),
                       call->getResultTypes());
  Block &owning = state.addRegion()->emplaceBlock();
  Block &waiting = state.addRegion()->emplaceBlock();
  Operation *choice = writer.create(state);
  for (auto [old, chosen] : llvm::zip(call->getResults(), choice->getResults()))
    old.replaceAllUsesWith(chosen.getType() == tokenType(call->getContext())
                               ? Value(chosen)
                               : broadcastFrom(writer, grid, chosen, *owner));

  StringAttr terminator = writer.getStringAttr("stablehlo.return");
  call->moveBefore(&owning, owning.end());
  writer.setInsertionPointToEnd(&owning);
  writer.create(call->getLoc(), terminator, call->getResults());

  writer.setInsertionPointToEnd(&waiting);
  SmallVector<Value> zeros = llvm::map_to_vector(call->getResultTypes(), [&](Type type) {
    return writer.write(
        "broadcast_in_dim", type, writer.scalar(0, getElementTypeOrSelf(type)),
        writer.getNamedAttr("broadcast_dimensions", writer.getDenseI64ArrayAttr({})));
  });
  writer.create(call->getLoc(), terminator, zeros);
}

} // namespace tegula::stablehlo
