#include "compiler/import/stablehlo/sharding/dimension_rules.h"

#include "compiler/import/stablehlo/lowering/quantization.h"
#include "compiler/import/stablehlo/lowering/rules.h"
#include "compiler/import/stablehlo/sharding/op_writer.h"

#include <llvm/Support/CheckedArithmetic.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

using Numbers = SmallVector<int64_t>;

/// An op and the link that is being made for it. An attribute that is not what it should be makes
/// the link invalid, and the lowering reports it.
struct Subject {
  ArrayRef<int64_t> shape(size_t member) const {
    return cast<RankedTensorType>(link.members[member].value.getType()).getShape();
  }
  int64_t rank(size_t member) const { return std::ssize(shape(member)); }
  size_t result(size_t number = 0) const { return op->getNumOperands() + number; }

  /// The numbers of an attribute, or of a field of a structure. None if it is absent.
  Numbers list(StringRef name);
  /// `count` of them. If absent, each is `fallback`.
  Numbers list(StringRef name, int64_t count, int64_t fallback);
  int64_t number(StringRef name, int64_t fallback = 0) { return list(name, 1, fallback).front(); }

  Operation *op;
  Link link;
};

Numbers Subject::list(StringRef name) {
  Attribute value = op->getAttr(name);
  for (StringRef structure :
       {"dimension_numbers", "dot_dimension_numbers", "scatter_dimension_numbers"})
    if (auto fields = op->getAttrOfType<DictionaryAttr>(structure); fields && !value)
      value = fields.get(name);

  if (auto array = dyn_cast_if_present<DenseI64ArrayAttr>(value))
    return Numbers(array.asArrayRef());
  if (auto integer = dyn_cast_if_present<IntegerAttr>(value))
    return {integer.getValue().trySExtValue().value_or(INT64_MIN)};
  if (auto dense = dyn_cast_if_present<DenseIntElementsAttr>(value);
      dense && dense.size() <= 2 * rank(0))
    return llvm::map_to_vector(dense, [](const APInt &x) { return x.trySExtValue().value_or(-1); });
  link.isValid &= !value;
  return {};
}

Numbers Subject::list(StringRef name, int64_t count, int64_t fallback) {
  Numbers numbers = list(name);
  link.isValid &= numbers.empty() || std::ssize(numbers) == count;
  numbers.resize(count, fallback);
  return numbers;
}

Numbers dimensionsBut(int64_t rank, ArrayRef<int64_t> some, ArrayRef<int64_t> more = {}) {
  return llvm::filter_to_vector(llvm::seq(rank), [&](int64_t dimension) {
    return !llvm::is_contained(some, dimension) && !llvm::is_contained(more, dimension);
  });
}

bool isSameStatic(ArrayRef<int64_t> left, int64_t first, ArrayRef<int64_t> right, int64_t second) {
  return first >= 0 && first < std::ssize(left) && second >= 0 && second < std::ssize(right) &&
         ShapedType::isStatic(left[first]) && left[first] == right[second];
}

/// A bitcast to another width adds or drops a dimension, and stays whole.
void linkElementwise(Subject &subject) {
  if (subject.op->getName().stripDialect() != "bitcast_convert" ||
      subject.rank(0) == subject.rank(1))
    subject.link.tieAlike();
}

/// For an op that leaves a dimension alone wherever its first two tensors have one size.
void linkPart(Subject &subject) {
  size_t part =
      subject.op->getName().stripDialect() == "dynamic_update_slice" ? 1 : subject.result();
  Numbers limits = subject.list("limit_indices");
  Numbers sizes = subject.list("slice_sizes");
  subject.link.tieAlike([&](int64_t at) {
    return isSameStatic(subject.shape(0), at, subject.shape(part), at) &&
           (limits.empty() || isSameStatic(subject.shape(0), at, limits, at)) &&
           (sizes.empty() || isSameStatic(subject.shape(0), at, sizes, at));
  });
}

void linkPad(Subject &subject) {
  auto amounts = [&](StringRef name) {
    return subject.list(name, subject.rank(subject.result()), 0);
  };
  Numbers low = amounts("edge_padding_low");
  Numbers high = amounts("edge_padding_high");
  Numbers interior = amounts("interior_padding");
  subject.link.tieAlike([&](int64_t at) {
    return at < std::ssize(low) && low[at] == 0 && high[at] == 0 && interior[at] == 0;
  });
}

/// For an op that works along its `dimension`, its `dimensions` or, with neither, the last one.
void linkAcross(Subject &subject) {
  int64_t rank = subject.rank(0);
  Numbers along = subject.op->hasAttr("dimensions") ? subject.list("dimensions")
                                                    : subject.list("dimension", 1, -1);
  subject.link.tieAlike([&](int64_t at) {
    return !llvm::is_contained(along, at) && !llvm::is_contained(along, at - rank);
  });
}

/// For an op on the last dimensions: those of a transform, or the two of a matrix.
void linkBatch(Subject &subject) {
  int64_t inner = subject.op->hasAttr("fft_length") ? std::ssize(subject.list("fft_length")) : 2;
  subject.link.tieAlike([&](int64_t at) { return at < subject.rank(0) - inner; });
}

void linkWindows(Subject &subject) {
  int64_t rank = subject.rank(0);
  Numbers padding = subject.list("padding", 2 * rank, 0);
  Numbers plain = dimensionsBut(rank, {});
  for (StringRef name : {"window_dimensions", "window_strides", "base_dilations"}) {
    Numbers sizes = subject.list(name, rank, 1);
    llvm::erase_if(plain, [&](int64_t at) {
      return sizes[at] != 1 || padding[2 * at] != 0 || padding[(2 * at) + 1] != 0;
    });
  }
  subject.link.tieAlike([&](int64_t at) { return llvm::is_contained(plain, at); });
}

void linkTranspose(Subject &subject) {
  for (auto [to, from] : llvm::enumerate(subject.list("permutation")))
    subject.link.tie({{0, from}, {subject.result(), static_cast<int64_t>(to)}});
}

void linkBroadcast(Subject &subject) {
  Numbers targets = subject.list("broadcast_dimensions", subject.rank(0), -1);
  Numbers expanding = subject.list("known_expanding_dimensions");
  for (int64_t to : llvm::seq(subject.rank(subject.result()))) {
    int64_t from = llvm::find(targets, to) - targets.begin();
    if (from == subject.rank(0) || subject.shape(0)[from] == 1 ||
        llvm::is_contained(expanding, from))
      subject.link.tie({{subject.result(), to}});
    else
      subject.link.tie({{0, from}, {subject.result(), to}});
  }
}

void linkIota(Subject &subject) {
  for (int64_t at : dimensionsBut(subject.rank(subject.result()), subject.number("iota_dimension")))
    subject.link.tie({{subject.result(), at}});
}

/// Whether both lists of sizes are static and have as many elements.
bool haveSameCount(ArrayRef<int64_t> left, ArrayRef<int64_t> right) {
  auto countOf = [](ArrayRef<int64_t> sizes) {
    std::optional<int64_t> count = 1;
    for (int64_t size : sizes)
      count = count && size > 0 ? llvm::checkedMul(*count, size) : std::nullopt;
    return count;
  };
  return countOf(left) && countOf(left) == countOf(right);
}

/// Two dimensions that start at one place among the elements are cut alike, where both can be.
void linkReshape(Subject &subject) {
  ArrayRef<int64_t> before = subject.shape(0);
  ArrayRef<int64_t> after = subject.shape(subject.result());
  if (subject.rank(0) > kHighestRank || std::ssize(after) > kHighestRank)
    return;
  for (int64_t from : llvm::seq(std::ssize(before))) {
    for (int64_t to : llvm::seq(std::ssize(after))) {
      bool startsAlike = haveSameCount(before.take_front(from), after.take_front(to));
      bool areTied =
          ShapedType::isDynamic(before[from]) && ShapedType::isDynamic(after[to])
              ? startsAlike && haveSameCount(before.drop_front(from + 1), after.drop_front(to + 1))
              : before[from] > 1 && after[to] > 1 &&
                    (startsAlike || haveSameCount(before.drop_front(from), after.drop_front(to)));
      if (areTied)
        subject.link.tie({{0, from}, {subject.result(), to}});
    }
  }
}

/// It takes any shard: see `adaptSizes`.
void linkSize(Subject &subject) {
  for (int64_t at : llvm::seq(subject.rank(0)))
    subject.link.tie({{0, at}});
}

bool isAllZeros(Value value) {
  while (value.getDefiningOp() && value.getDefiningOp()->getNumOperands() > 0 &&
         value.getDefiningOp()->getName().stripDialect().ends_with("broadcast_in_dim"))
    value = value.getDefiningOp()->getOperand(0);
  DenseElementsAttr splat = splatIn(value);
  return splat && (isa<FloatType>(splat.getElementType())
                       ? splat.getSplatValue<APFloat>().isZero()
                       : llvm::all_of(splat.getRawData(), [](char byte) { return byte == 0; }));
}

/// The op that a reduction or a scatter applies, if each process may begin with `start`. Else
/// empty.
StringRef combinerOf(Operation *op, Value start) {
  Block &body = op->getRegion(0).front();
  Operation &step = body.front();
  if (op->getNumResults() != 1 || body.getOperations().size() != 2 || body.getNumArguments() != 2 ||
      step.getNumOperands() != 2 ||
      !std::ranges::is_permutation(llvm::to_vector(step.getOperands()),
                                   SmallVector<Value>(body.getArguments())) ||
      !llvm::equal(step.getResults(), body.back().getOperands()))
    return "";

  StringRef name = step.getName().getStringRef();
  if (llvm::is_contained<StringRef>(
          {"stablehlo.maximum", "stablehlo.minimum", "stablehlo.and", "stablehlo.or"}, name))
    return name;
  return name == kSum && isAllZeros(start) ? name : "";
}

void linkReduction(Subject &subject) {
  size_t count = subject.op->getNumResults();
  Numbers reduced = subject.list("dimensions");
  if (subject.op->getNumOperands() != 2 * count)
    return;
  for (auto [to, from] : llvm::enumerate(dimensionsBut(subject.rank(0), reduced))) {
    SmallVector<Link::Dimension> dimensions;
    for (size_t number : llvm::seq(count))
      dimensions.append({{number, from}, {subject.result(number), static_cast<int64_t>(to)}});
    subject.link.tie(dimensions);
  }

  subject.link.combiner = combinerOf(subject.op, subject.op->getOperand(count));
  for (int64_t from : subject.link.combiner.empty() ? Numbers() : reduced)
    subject.link.tie({{0, from}}, /*isReduced=*/true);
}

void linkProduct(Subject &subject) {
  Numbers batch[] = {subject.list("lhs_batching_dimensions"),
                     subject.list("rhs_batching_dimensions")};
  Numbers depth[] = {subject.list("lhs_contracting_dimensions"),
                     subject.list("rhs_contracting_dimensions")};
  if (subject.op->getName().stripDialect() == "dot") {
    depth[0] = {subject.rank(0) - 1};
    depth[1] = {0};
  }
  if (subject.op->getNumOperands() != 2 || subject.op->hasAttr("sparsity_config"))
    return;

  int64_t to = 0;
  for (auto [left, right] : llvm::zip(batch[0], batch[1]))
    subject.link.tie({{0, left}, {1, right}, {2, to++}});
  for (size_t side : {0, 1})
    for (int64_t from : dimensionsBut(subject.rank(side), batch[side], depth[side]))
      subject.link.tie({{side, from}, {2, to++}});
  for (auto [left, right] : llvm::zip(depth[0], depth[1]))
    subject.link.tie({{0, left}, {1, right}}, /*isReduced=*/true);
}

void linkConvolution(Subject &subject) {
  auto at = [&](size_t member, StringRef name) {
    return Link::Dimension{member, subject.number(name)};
  };
  bool groupsBatch = subject.number("batch_group_count") != 1;
  bool groupsFeatures = subject.number("feature_group_count") != 1;
  if (!groupsBatch)
    subject.link.tie({at(0, "input_batch_dimension"), at(2, "output_batch_dimension")});
  if (!groupsBatch && !groupsFeatures)
    subject.link.tie({at(1, "kernel_output_feature_dimension"), at(2, "output_feature_dimension")});
  if (!groupsFeatures)
    subject.link.tie({at(0, "input_feature_dimension"), at(1, "kernel_input_feature_dimension")},
                     /*isReduced=*/true);
}

/// A gather reads slices from a table, and a scatter writes them there.
struct Indexing {
  SmallVector<size_t> tables;
  size_t indices;
  size_t slices;
  Numbers windowDimensions, collapsed, tableBatch, indexBatch, indexed;
  bool isReading;
};

/// Whether a gather may read the rows of its own shard, and leave the others' as zeros.
bool mayGatherAddends(const Subject &subject) {
  Type element = getElementTypeOrSelf(subject.op->getResult(0));
  // Some narrower floats lack a zero, or its sign. The largest indices would wrap in an i64.
  return (!isa<FloatType>(element) || element.getIntOrFloatBitWidth() >= 16) &&
         !getElementTypeOrSelf(subject.op->getOperand(1)).isUnsignedInteger(64);
}

void linkIndexing(Subject &subject, const Indexing &indexing) {
  auto tieWithTables = [&](SmallVector<Link::Dimension> dimensions, int64_t inTable) {
    for (size_t table : indexing.tables)
      dimensions.push_back({table, inTable});
    subject.link.tie(dimensions);
  };

  // Of the table and the slices, the one that is smaller is exchanged.
  bool isTableLarger = likelyCountOf(subject.link.members[0].value) >
                       likelyCountOf(subject.link.members[indexing.slices].value);
  if (!indexing.isReading)
    subject.link.combiner = isTableLarger ? "" : combinerOf(subject.op, subject.op->getOperand(0));

  Numbers ofIndices =
      dimensionsBut(subject.rank(indexing.indices), subject.number("index_vector_dim"));
  Numbers ofSlices = dimensionsBut(subject.rank(indexing.slices), indexing.windowDimensions);
  for (auto [inIndices, inSlices] : llvm::zip(ofIndices, ofSlices)) {
    SmallVector<Link::Dimension> pair = {{indexing.indices, inIndices},
                                         {indexing.slices, inSlices}};
    size_t batch = llvm::find(indexing.indexBatch, inIndices) - indexing.indexBatch.begin();
    if (batch < indexing.indexBatch.size() && batch < indexing.tableBatch.size())
      tieWithTables(pair, indexing.tableBatch[batch]);
    else if (indexing.isReading || !subject.link.combiner.empty())
      subject.link.tie(pair, /*isReduced=*/!indexing.isReading);
  }

  // See indexed_shards.h.
  for (int64_t inTable : lookupOf(subject.op) ? indexing.indexed : Numbers()) {
    if (!llvm::is_contained(indexing.collapsed, inTable) || subject.shape(0)[inTable] <= 0)
      continue;
    if (!indexing.isReading)
      tieWithTables({}, inTable);
    else if (isTableLarger && mayGatherAddends(subject))
      subject.link.tie({{0, inTable}}, /*isReduced=*/true);
  }

  Numbers ofTable = dimensionsBut(subject.rank(0), indexing.collapsed, indexing.tableBatch);
  for (auto [inTable, inSlices] : llvm::zip(ofTable, indexing.windowDimensions))
    if (isSameStatic(subject.shape(0), inTable, subject.shape(indexing.slices), inSlices) &&
        !llvm::is_contained(indexing.indexed, inTable))
      tieWithTables({{indexing.slices, inSlices}}, inTable);
}

void linkGather(Subject &subject) {
  linkIndexing(subject, {{0},
                         1,
                         2,
                         subject.list("offset_dims"),
                         subject.list("collapsed_slice_dims"),
                         subject.list("operand_batching_dims"),
                         subject.list("start_indices_batching_dims"),
                         subject.list("start_index_map"),
                         true});
}

void linkScatter(Subject &subject) {
  if (subject.op->getNumOperands() == 3)
    linkIndexing(subject, {{0, 3},
                           1,
                           2,
                           subject.list("update_window_dims"),
                           subject.list("inserted_window_dims"),
                           subject.list("input_batching_dims"),
                           subject.list("scatter_indices_batching_dims"),
                           subject.list("scatter_dims_to_operand_dims"),
                           false});
}

struct Row {
  StringRef names;
  void (*link)(Subject &);
};

/// Beside these, each op that the lowering can apply to scalars is elementwise.
constexpr Row kRows[] = {
    {"map constant_like", linkElementwise},
    {"slice dynamic_slice dynamic_update_slice", linkPart},
    {"pad", linkPad},
    {"concatenate reverse sort top_k", linkAcross},
    {"fft cholesky triangular_solve", linkBatch},
    {"reduce_window select_and_scatter", linkWindows},
    {"transpose", linkTranspose},
    {"broadcast_in_dim dynamic_broadcast_in_dim", linkBroadcast},
    {"iota dynamic_iota", linkIota},
    {"reshape dynamic_reshape", linkReshape},
    {"get_dimension_size", linkSize},
    {"reduce", linkReduction},
    {"dot dot_general", linkProduct},
    {"convolution", linkConvolution},
    {"gather", linkGather},
    {"scatter", linkScatter},
};

bool isElementwise(Operation *op) {
  const Rule *rule = RuleTable::get().find(op);
  return rule && rule->lowerScalar && !op->getName().stripDialect().starts_with("broadcast");
}

} // namespace

Link linkOf(Operation *op) {
  // The scales of a quantized type may be for the whole of a dimension.
  auto isPlain = [](Type type) { return !isQuantized(getElementTypeOrSelf(type)); };
  StringRef dialect = op->getName().getDialectNamespace();
  if (!op->isRegistered() || (dialect != "stablehlo" && dialect != "chlo") ||
      op->getNumResults() == 0 || !llvm::all_of(op->getOperandTypes(), isPlain) ||
      !llvm::all_of(op->getResultTypes(), isPlain))
    return {};

  Subject subject{op, Link::of(op)};
  const Row *row = llvm::find_if(kRows, [&](const Row &each) {
    return llvm::is_contained(llvm::split(each.names, ' '), op->getName().stripDialect());
  });
  if (subject.link.isValid && row != std::end(kRows))
    row->link(subject);
  else if (subject.link.isValid && isElementwise(op))
    linkElementwise(subject);
  return subject.link;
}

std::optional<Lookup> lookupOf(Operation *op) {
  bool isGather = op->getName().getStringRef() == "stablehlo.gather";
  if ((!isGather && op->getName().getStringRef() != "stablehlo.scatter") ||
      op->getNumOperands() != (isGather ? 2 : 3) || op->getNumResults() != 1)
    return std::nullopt;
  Subject subject{op, Link::of(op)};
  if (!subject.link.isValid)
    return std::nullopt;

  Lookup lookup = {subject.list(isGather ? "start_index_map" : "scatter_dims_to_operand_dims"),
                   subject.number("index_vector_dim"),
                   dimensionsBut(subject.rank(2),
                                 subject.list(isGather ? "offset_dims" : "update_window_dims"))};
  auto isInTable = [&](int64_t dimension) { return dimension >= 0 && dimension < subject.rank(0); };
  if (!subject.link.isValid || !llvm::all_of(lookup.indexed, isInTable) ||
      !isa<IntegerType>(getElementTypeOrSelf(op->getOperand(1))) || lookup.vectorDimension < 0 ||
      lookup.vectorDimension > subject.rank(1))
    return std::nullopt;
  bool hasVectors = lookup.vectorDimension < subject.rank(1);
  int64_t length = hasVectors ? subject.shape(1)[lookup.vectorDimension] : 1;
  return length == std::ssize(lookup.indexed) ? std::optional(lookup) : std::nullopt;
}

bool carriesValues(Operation *op) {
  return llvm::is_contained<StringRef>(
      {"stablehlo.while", "stablehlo.case", "stablehlo.if", "stablehlo.optimization_barrier"},
      op->getName().getStringRef());
}

void adaptSizes(Operation *op, const Distribution &operand, const Distribution &result) {
  StringRef name = op->getName().stripDialect();
  OpWriter writer(op);
  for (StringRef attribute : {"limit_indices", "slice_sizes"}) {
    auto sizes = op->getAttrOfType<DenseI64ArrayAttr>(attribute);
    if (!sizes || operand.isWhole())
      continue;
    Numbers own(sizes.asArrayRef());
    for (auto [size, cut] : llvm::zip(own, operand.dimensions))
      size = size == 1 ? 1 : size / cut.parts();
    op->setAttr(attribute, writer.getDenseI64ArrayAttr(own));
  }

  if (!result.isWhole() &&
      llvm::is_contained<StringRef>({"dynamic_broadcast_in_dim", "dynamic_iota", "dynamic_reshape"},
                                    name)) {
    OpOperand &shape = op->getOpOperands().back();
    Value parts = writer.constant(llvm::map_to_vector(result.dimensions, std::mem_fn(&Cut::parts)));
    shape.set(writer.binary("divide", writer.convert(shape.get(), writer.getI64Type()), parts));
  }

  if (name == "get_dimension_size") {
    uint64_t dimension = op->getAttrOfType<IntegerAttr>("dimension").getValue().getLimitedValue();
    if (dimension >= operand.dimensions.size() || operand.dimensions[dimension].isWhole())
      return;
    Value own = op->getResult(0);
    writer.setInsertionPointAfter(op);
    Value parts = writer.scalar(operand.dimensions[dimension].parts(), getElementTypeOrSelf(own));
    Value size = writer.binary("multiply", own, parts);
    own.replaceAllUsesExcept(size, size.getDefiningOp());
  }
}

} // namespace tegula::stablehlo
