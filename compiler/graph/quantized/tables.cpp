// A byte that is computed from one other byte and nothing else has 256 possible values. Between two
// quantized layers that is often so: dequantize, apply an activation function, quantize. Such a
// chain becomes a table, which is computed with the constants, by the chain's own ops.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/quantized/shared.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/IRMapping.h>

using namespace mlir;

namespace tegula {
namespace {

using namespace quantized;

constexpr int64_t kEntries = 256;
/// Bounds the recursion, and the kernel that computes a table.
constexpr int64_t kLongestChain = 64;

/// What a tensor's elements are a function of.
struct Source {
  Value bytes;
  int64_t length = 0;
  /// Whether the function takes more than a look-up does.
  bool isCostly = false;
};

/// Whether `generic` does only arithmetic, on the elements at its own position.
bool isPointwise(linalg::GenericOp generic) {
  auto isArithmetic = [&](Operation &op) {
    return isa_and_present<arith::ArithDialect, math::MathDialect>(op.getDialect()) &&
           llvm::all_of(op.getOperands(),
                        [&](Value operand) { return operand.getParentBlock() == op.getBlock(); });
  };
  return !isReduction(generic) && generic.getNumResults() == 1 && generic.getNumDpsInputs() > 0 &&
         std::ssize(mappedOperands(generic)) == generic.getNumDpsInputs() &&
         generic.getRegionOutputArgs().front().use_empty() &&
         llvm::all_of(generic.getIndexingMapsArray(), std::mem_fn(&AffineMap::isIdentity)) &&
         llvm::all_of(generic.getBody()->without_terminator(), isArithmetic) &&
         yieldedFor(generic.getResult(0)).getParentBlock() == generic.getBody();
}

/// `elements` has that of the source, and gets those on the way.
Value elementOf(Builder &builder, Value tensor, IRMapping &elements) {
  if (!elements.contains(tensor)) {
    auto generic = tensor.getDefiningOp<linalg::GenericOp>();
    SmallVector<Value> arguments;
    for (Value input : generic.getInputs())
      arguments.push_back(elementOf(builder, input, elements));
    elements.map(tensor, copyBody(builder, generic, arguments));
  }
  return elements.lookup(tensor);
}

Value lookUp(linalg::GenericOp last, Value bytes) {
  Builder builder(last.getLoc(), OpBuilder(last));
  Type byte = builder.getI8Type();
  auto everyByte = llvm::map_to_vector(llvm::seq(kEntries),
                                       [](int64_t number) { return static_cast<int8_t>(number); });
  Value keys = arith::ConstantOp::create(
      builder, DenseIntElementsAttr::get(RankedTensorType::get({kEntries}, byte), everyByte));
  Value table = combine(builder, keys, byte, [&](Terms x) {
    IRMapping elements;
    elements.map(bytes, x[0].value());
    return x[0].with(elementOf(builder, last.getResult(0), elements));
  });
  return combine(builder, bytes, byte, [&](Terms x) {
    Value key = arith::IndexCastUIOp::create(builder, builder.getIndexType(), x[0].value());
    return x[0].with(tensor::ExtractOp::create(builder, table, key));
  });
}

} // namespace

LogicalResult useTables(ModuleOp module, const Machine &machine) {
  if (!machine.permutesBytes())
    return success();
  llvm::DenseSet<Value> constants = findConstantTensors(module);
  DenseMap<Value, Source> sources;
  auto sourceOf = [&](Value tensor) {
    bool isByte = tensorType(tensor).getElementType().isInteger(8);
    return sources.lookup_or(tensor, isByte ? Source{tensor} : Source());
  };

  SmallVector<linalg::GenericOp> ends;
  module.walk([&](linalg::GenericOp generic) {
    if (!isPointwise(generic) || constants.contains(generic.getResult(0)))
      return;
    Source source = sourceOf(generic.getInputs().front());
    for (Value input : generic.getInputs()) {
      Source other = sourceOf(input);
      if (!other.bytes || other.bytes != source.bytes || other.length >= kLongestChain ||
          other.bytes.getType() !=
              tensorType(generic.getResult(0)).clone(tensorType(other.bytes).getElementType()))
        return;
      source.length = std::max(source.length, other.length + 1);
      source.isCostly |= other.isCostly || costOf(generic) == Cost::Costly;
    }
    sources[generic.getResult(0)] = source;
    if (source.isCostly && tensorType(generic.getResult(0)).getElementType().isInteger(8))
      ends.push_back(generic);
  });

  // The later tables are computed through the earlier ends, so those go last.
  for (linalg::GenericOp end : llvm::reverse(ends))
    end.getResult(0).replaceAllUsesWith(lookUp(end, sources[end.getResult(0)].bytes));
  return success();
}

} // namespace tegula
