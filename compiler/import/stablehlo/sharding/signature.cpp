#include "compiler/import/stablehlo/sharding/signature.h"

#include "compiler/import/stablehlo/reader/attribute_table.h"
#include "compiler/ir/dialect/sharding.h"

using namespace mlir;

namespace tegula::stablehlo {

std::vector<Port> Port::allOf(func::FuncOp function) {
  std::vector<Port> ports;
  for (unsigned number : llvm::seq(function.getNumArguments()))
    ports.push_back({function, number, false});
  for (unsigned number : llvm::seq(function.getNumResults()))
    ports.push_back({function, number, true});
  return ports;
}

Type Port::type() const {
  return isResult ? function.getResultTypes()[number] : function.getArgumentTypes()[number];
}

Attribute Port::attribute(StringRef name) const {
  return isResult ? function.getResultAttr(number, name) : function.getArgAttr(number, name);
}

void Port::setAttribute(StringRef name, Attribute value) const {
  if (isResult)
    function.setResultAttr(number, name, value);
  else
    function.setArgAttr(number, name, value);
}

FailureOr<StatedSharding> shardingOf(const Port &port, const ShardyParser &shardy,
                                     int64_t processCount) {
  Location location = port.function.getLoc();
  if (Attribute text = port.attribute(kShardyShardingAttr)) {
    auto shardings = shardy.parseShardings(text, port.type(), processCount, location);
    if (failed(shardings))
      return failure();
    return shardings->front();
  }
  if (Attribute text = port.attribute(kXlaShardingAttr))
    return parseXlaSharding(text, port.type(), processCount, location);

  StatedSharding open = StatedSharding::of(port.type());
  llvm::fill(open.isOpen, true);
  return open;
}

void describeShards(const Port &port, const Distribution &distribution, const Cut &manual,
                    ProcessGrid grid) {
  MLIRContext *context = port.function.getContext();
  bool isShared =
      port.attribute("mhlo.is_same_data_across_replicas") == BoolAttr::get(context, true) ||
      isa_and_present<UnitAttr>(port.attribute("mhlo.is_same_data_across_replicas"));
  Cut replica(isShared ? 1 : grid.replicas, grid.size(),
              [&](int64_t rank) { return rank / grid.partitions; });
  auto inEachReplica = [&](const Cut &cut) {
    return Cut(cut.parts(), grid.size(),
               [&](int64_t rank) { return cut.placeOf(rank % grid.partitions); });
  };

  runtime::Sharding sharding;
  Cut shard = replica.then(inEachReplica(manual));
  sharding.isStacked = !shard.isWhole();
  if (sharding.isStacked)
    sharding.parts.push_back(shard.parts());
  for (const Cut &cut : distribution.dimensions) {
    sharding.parts.push_back(cut.parts());
    shard = shard.then(inEachReplica(cut));
  }
  for (int64_t rank : llvm::seq(grid.size()))
    sharding.held.push_back(shard.placeOf(rank));

  if (!shard.isWhole() && port.type() != tokenType(context))
    port.setAttribute(kShardingAttr, shardingAttribute(context, sharding));
}

} // namespace tegula::stablehlo
