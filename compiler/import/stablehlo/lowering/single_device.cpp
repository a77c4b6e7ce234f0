// The ops that coordinate devices or order effects, which leave little to do on one device.
#include "compiler/import/stablehlo/lowering/rules.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

Tensors lowerIdentity(const SourceOp &op) {
  return op.operands;
}

Tensors lowerZeros(const SourceOp &op) {
  return {filled(op.builder, op.declaredShape(), op.resultElements[0], 0)};
}

/// Whether the op lists device 0. Listing any other is an error.
bool listsThisDevice(const SourceOp &op, StringRef name) {
  Dimensions devices = op.attributes.integers(name);
  op.require(llvm::all_of(devices, [](int64_t device) { return device <= 0; }),
             "this is a collective over several devices, and only one is supported");
  return llvm::is_contained(devices, 0);
}

/// Gathering, reducing or exchanging among one device gives back the operands.
Tensors lowerCollective(const SourceOp &op) {
  listsThisDevice(op, "replica_groups");
  Tensors results = op.operands;
  for (auto [result, element] : llvm::zip(results, op.resultElements))
    result = convert(op.builder, result, element);
  return results;
}

/// A device that nothing is sent to gets zeros.
Tensors lowerPermute(const SourceOp &op) {
  const Tensor &operand = op.operands[0];
  if (listsThisDevice(op, "source_target_pairs"))
    return {operand};
  return {filled(op.builder, operand.shape, operand.element, 0)};
}

} // namespace

void addSingleDeviceRules(RuleTable &table) {
  for (const char *name : {"stablehlo.replica_id", "stablehlo.partition_id", "@AllocateBuffer"})
    table.add(Rule{name, lowerZeros, 0});

  for (const char *name : {"all_gather", "all_reduce", "all_to_all", "collective_broadcast",
                           "collective_reduce", "reduce_scatter"})
    table.add(Rule{std::string("stablehlo.") + name,
                   lowerCollective,
                   atLeast(1),
                   Computes,
                   atLeast(1),
                   {0, 1}});

  table.add({
      {"stablehlo.collective_permute", lowerPermute, 1},
      {"stablehlo.optimization_barrier", lowerIdentity, atLeast(0), Keeps, atLeast(0)},
  });
}

} // namespace tegula::stablehlo
