#include "compiler/weights/dequantization.h"

#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/TypeUtilities.h>

#include <map>
#include <numeric>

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

/// `index` with a dimension for each of `counters`. Null if an affine map cannot say it.
AffineExpr asAffine(Index index, ArrayRef<Index> counters, MLIRContext *context) {
  auto convert = [&](const Atom &atom) -> AffineExpr {
    if (atom.kind == Atom::Kind::Variable) {
      const auto *found = llvm::find_if(counters, [&](Index counter) {
        return !counter.constant() && counter.terms().front().atoms.front() == &atom;
      });
      return found == counters.end() ? nullptr
                                     : getAffineDimExpr(found - counters.begin(), context);
    }
    AffineExpr left = atom.left ? asAffine(atom.left, counters, context) : nullptr;
    if (!left || atom.kind == Atom::Kind::Bounded)
      return left;
    if (atom.kind == Atom::Kind::Minimum || !atom.right.constant())
      return nullptr;
    return atom.kind == Atom::Kind::Quotient ? left.floorDiv(*atom.right.constant())
                                             : left % *atom.right.constant();
  };

  AffineExpr sum = getAffineConstantExpr(0, context);
  for (const Term &term : index.terms()) {
    AffineExpr factor =
        term.atoms.empty() ? getAffineConstantExpr(1, context) : convert(*term.atoms.front());
    if (!factor || term.atoms.size() > 1)
      return nullptr;
    sum = sum + factor * term.coefficient;
  }
  return sum;
}

/// The largest first.
SmallVector<int64_t> divisorsOf(int64_t number) {
  SmallVector<int64_t> divisors;
  for (int64_t factor = 1; factor <= number / factor; ++factor)
    if (number % factor == 0)
      divisors.append({factor, number / factor});
  llvm::sort(divisors, std::greater());
  divisors.erase(llvm::unique(divisors), divisors.end());
  return divisors;
}

class Tracer {
public:
  Tracer(Value weights, unsigned depth, int64_t stepsAtOnce)
      : weights_(weights), depth_(depth), stepsAtOnce_(stepsAtOnce),
        size_(tensorType(weights).getDimSize(depth)),
        position_(space_.counters(tensorSizes(space_, weights))) {}

  std::optional<Dequantization> run() {
    if (storedBits_.of(weights_) >= bitsOf(weights_) &&
        encodingOfCodes(getElementTypeOrSelf(weights_), size_, stepsAtOnce_).codesInBundle == 1)
      return std::nullopt;
    trace(weights_, position_, 0);
    if (nodes_.size() > kMostNodes)
      return std::nullopt;

    SmallVector<int64_t> divisors = divisorsOf(size_);
    for (auto [node, offset] : llvm::zip_equal(nodes_, offsets_))
      for (int64_t period : divisors)
        if (describe(node, offset, period))
          break;

    Dequantization found{std::move(nodes_), depth_, size_, stepsAtOnce_};
    if (!isWorthStoring(found))
      return std::nullopt;
    chooseGroup(found);
    return found;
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

  /// Says how `node` moves, if it stays where it is for `period` steps at a time.
  bool describe(Dequantization::Node &node, Index offset, int64_t period) {
    Position counters = position_;
    counters[depth_] = space_.counter(space_.constant(size_ / period));
    Index step = space_.counter(space_.constant(period));
    Position position = counters;
    position[depth_] = counters[depth_] * period + step;
    offset = substitute(offset, position_, position).front();
    if (!step.constant() && offset.dependsOn(step))
      return false;

    node.period = period;
    node.offset = asAffine(offset, counters, weights_.getContext());
    node.shape.assign(tensorType(weights_).getShape());
    node.shape[depth_] /= period;
    for (auto [size, counter] : llvm::zip_equal(node.shape, counters)) {
      if (counter.constant() || !offset.dependsOn(counter))
        size = 1;
      Index stride = size == 1 ? space_.constant(0) : offset.strideAlong(counter);
      if (stride && stride.constant())
        node.strides.push_back(*stride.constant());
    }
    if (node.strides.size() != counters.size() || !offset.isPolynomial())
      node.strides.clear();
    return true;
  }

  /// A leaf that does not move evenly may be stored many times over, as a scale is whose groups lie
  /// along the outputs.
  bool isWorthStoring(const Dequantization &found) const {
    double bits = 0;
    bool areEven = true;
    for (const Dequantization::Node &node : found.nodes) {
      if (!node.isLeaf())
        continue;
      if (!node.offset)
        return false;
      bits += bitsOf(node.tensor) * static_cast<double>(llvm::product_of(node.shape));
      areEven &= !node.strides.empty();
    }
    return areEven ||
           bits <= bitsOf(weights_) * static_cast<double>(tensorType(weights_).getNumElements());
  }

  static void chooseGroup(Dequantization &found) {
    int64_t bundle = 1;
    for (const Dequantization::Node &node : found.nodes) {
      if (node.isLeaf() && node.period > 1)
        found.groupSteps = std::gcd(found.groupSteps, node.period);
      else if (node.isLeaf() && found.encodingOf(node).codeBits < 8)
        bundle = std::max(bundle, found.encodingOf(node).codesInBundle);
    }
    if (found.groupSteps == 1)
      found.groupSteps = found.shape()[found.depth];
    for (int64_t steps : divisorsOf(found.groupSteps))
      if (bundle > 1 && steps % bundle == 0 && found.groupSteps > kLongestGroupOfBundles)
        found.groupSteps = steps;
  }

  Value weights_;
  unsigned depth_;
  int64_t stepsAtOnce_;
  int64_t size_;
  IndexSpace space_;
  /// Any position in the weights.
  Position position_;
  SmallVector<Dequantization::Node> nodes_;
  Position offsets_;
  std::map<std::pair<void *, Position>, size_t> numbers_;
  StoredBits storedBits_;
};

} // namespace

ArrayRef<int64_t> Dequantization::shape() const {
  return tensorType(nodes.back().tensor).getShape();
}

Encoding Dequantization::encodingOf(const Node &leaf) const {
  Type code = getElementTypeOrSelf(leaf.tensor);
  if (leaf.period == 1) {
    Encoding encoding =
        encodingOfCodes(code, leaf.shape[depth], slots > 1 ? kBundleBits / 8 : stepsAtOnce);
    encoding.slots = encoding.bundleBits() == kBundleBits ? slots : 1;
    return encoding;
  }

  // What groups share is little, so its bundles may be short.
  Encoding encoding = encodingOfCodes(code, kBundleBits);
  encoding.codesInBundle = std::gcd(encoding.codesInBundle, leaf.shape[depth]);
  return encoding.bundleBits() < 8 ? encodingOfCodes(code, 1) : encoding;
}

SmallVector<size_t> Dequantization::nodesBehind(size_t wanted) const {
  llvm::SetVector<size_t> found;
  found.insert(wanted);
  for (size_t next = 0; next < found.size(); ++next)
    found.insert_range(nodes[found[next]].inputs);
  return llvm::to_vector(found);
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
