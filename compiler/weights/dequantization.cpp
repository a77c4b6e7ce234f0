#include "compiler/weights/dequantization.h"

#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/TypeUtilities.h>

#include <map>

using namespace mlir;

namespace tegula {
namespace {

/// A few times what the longest spelling needs. Winograd's transform reads nine such.
constexpr int64_t kLongestPath = 24;
constexpr size_t kMostNodes = 128;
/// A kernel's block of depth never cuts a group of this length, so it knows where each bundle
/// begins.
constexpr int64_t kLongestGroupOfBundles = 128;

double bitsOf(Value tensor) {
  Type element = getElementTypeOrSelf(tensor);
  return static_cast<double>(encodingOfCodes(element, kBundleBits).codeBits);
}

/// Whether `op` makes each element by plain arithmetic on one element of each operand.
bool isTraceable(Operation *op) {
  auto isStatic = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.hasStaticShape() && tensor.getNumElements() > 0;
  };
  if (!hasIndexMaps(op) || isReduction(op) || op->getNumResults() != 1 ||
      !llvm::all_of(op->getOperandTypes(), isStatic) || mappedOperands(op).empty())
    return false;

  auto generic = dyn_cast<linalg::GenericOp>(op);
  return !generic || llvm::all_of(generic.getBody()->without_terminator(), [](Operation &scalarOp) {
    return isa_and_present<arith::ArithDialect>(scalarOp.getDialect());
  });
}

/// The fewest bits that the module must hold for each element of a tensor.
class StoredBits {
public:
  double of(Value tensor, int64_t distance = 0) {
    if (auto known = known_.find(tensor); known != known_.end())
      return known->second;
    Operation *op = tensor.getDefiningOp();
    if (distance >= kLongestPath || !isTraceable(op))
      return bitsOf(tensor);

    // An input may be read several times, each at other elements.
    llvm::SmallMapVector<Value, double, 4> reads;
    for (OpOperand *input : mappedOperands(op))
      ++reads[input->get()];
    double bits = 0;
    for (auto [input, count] : reads) {
      double share = static_cast<double>(tensorType(input).getNumElements()) /
                     static_cast<double>(tensorType(tensor).getNumElements());
      bits += of(input, distance + 1) * std::min(share, count);
    }
    return known_[tensor] = std::min(bits, bitsOf(tensor));
  }

private:
  DenseMap<Value, double> known_;
};

class Tracer {
public:
  Tracer(Value weights, unsigned depth, int64_t stepsAtOnce)
      : weights_(weights), depth_(depth), stepsAtOnce_(stepsAtOnce),
        position_(space_.counters(tensorSizes(space_, weights))) {}

  std::optional<Dequantization> run() {
    int64_t size = tensorType(weights_).getDimSize(depth_);
    if (storedBits_.of(weights_) >= bitsOf(weights_) &&
        encodingOfCodes(getElementTypeOrSelf(weights_), size, stepsAtOnce_).codesInBundle == 1)
      return std::nullopt;
    trace(weights_, position_, 0);
    if (nodes_.size() > kMostNodes)
      return std::nullopt;

    std::optional<Dequantization> best;
    auto consider = [&](int64_t group) {
      std::optional<Dequantization> split = splitInto(group);
      if (split && (!best || rank(*split) < rank(*best)))
        best = std::move(split);
    };
    for (int64_t factor = 1; factor <= size / factor; ++factor) {
      if (size % factor != 0)
        continue;
      consider(size / factor);
      if (factor > 1)
        consider(factor);
    }
    return best;
  }

private:
  size_t trace(Value tensor, const Position &position, int64_t distance) {
    std::pair key(tensor.getAsOpaquePointer(), position);
    if (auto known = numbers_.find(key); known != numbers_.end())
      return known->second;

    Dequantization::Node node;
    node.tensor = tensor;
    Operation *op = tensor.getDefiningOp();
    if (distance < kLongestPath && nodes_.size() <= kMostNodes && isTraceable(op) &&
        (viewedOperand(tensor) || storedBits_.of(tensor, distance) < bitsOf(tensor))) {
      Position loops = loopsOfResult(cast<OpResult>(tensor), position);
      llvm::replace(loops, Index(), space_.constant(0));
      for (OpOperand *input : mappedOperands(op))
        node.inputs.push_back(
            trace(input->get(), operandPosition(space_, *input, loops), distance + 1));
    }

    nodes_.push_back(std::move(node));
    offsets_.push_back(linearize(space_, position, tensorSizes(space_, tensor)));
    return numbers_[key] = nodes_.size() - 1;
  }

  /// Nothing if some leaf does not move evenly with groups of this size.
  std::optional<Dequantization> splitInto(int64_t group) {
    Dequantization split{nodes_, llvm::to_vector(tensorType(weights_).getShape()), depth_,
                         stepsAtOnce_};
    Position counters = position_;
    Position position = position_;
    if (group != split.shape[depth_]) {
      split.shape[depth_] /= group;
      split.steps = split.shape.size();
      split.shape.push_back(group);
      counters[depth_] = space_.counter(space_.constant(split.shape[depth_]));
      counters.push_back(space_.counter(space_.constant(group)));
      position[depth_] = counters[depth_] * group + counters.back();
    }

    Position offsets = substitute(offsets_, position_, position);
    for (auto [node, offset] : llvm::zip_equal(split.nodes, offsets))
      if (!findStrides(node, offset, counters) && node.inputs.empty())
        return std::nullopt;
    return split;
  }

  static bool findStrides(Dequantization::Node &node, Index offset, ArrayRef<Index> counters) {
    SmallVector<int64_t> strides;
    for (Index counter : counters) {
      Index stride = counter.constant() ? counter : offset.strideAlong(counter);
      if (!stride || !stride.constant())
        return false;
      strides.push_back(*stride.constant());
      offset = offset - stride * counter;
    }
    if (!offset.constant())
      return false;
    node.base = *offset.constant();
    node.strides = std::move(strides);
    return true;
  }

  /// Lower is better. Few bits read in each step count most, and long groups least.
  static std::tuple<int64_t, bool, int64_t> rank(const Dequantization &split) {
    int64_t group = split.shape[split.steps];
    int64_t bits = 0;
    bool isTooLong = false;
    for (const Dequantization::Node &node : split.nodes) {
      if (!node.inputs.empty() || node.strides[split.steps] == 0)
        continue;
      Encoding encoding = split.encodingOf(node);
      bits += encoding.codeBits;
      isTooLong |= encoding.codeBits < 8 && group > kLongestGroupOfBundles;
    }
    return {bits, isTooLong, -group};
  }

  Value weights_;
  unsigned depth_;
  int64_t stepsAtOnce_;
  IndexSpace space_;
  /// Any position in the weights.
  Position position_;
  SmallVector<Dequantization::Node> nodes_;
  Position offsets_;
  std::map<std::pair<void *, Position>, size_t> numbers_;
  StoredBits storedBits_;
};

} // namespace

Encoding Dequantization::encodingOf(const Node &leaf) const {
  return encodingOfCodes(getElementTypeOrSelf(leaf.tensor),
                         leaf.strides[steps] == 0 ? 1 : shape[steps], stepsAtOnce);
}

std::optional<Dequantization> findDequantization(Value weights, unsigned depth,
                                                 int64_t stepsAtOnce) {
  return Tracer(weights, depth, stepsAtOnce).run();
}

double storedBitsOf(Value tensor) {
  return StoredBits().of(tensor);
}

bool isMadeOfLess(Value tensor) {
  return storedBitsOf(tensor) < bitsOf(tensor);
}

} // namespace tegula
