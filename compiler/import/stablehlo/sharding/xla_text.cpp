#include "compiler/import/stablehlo/sharding/xla_text.h"

#include "compiler/import/stablehlo/reader/attribute_table.h"
#include "compiler/import/stablehlo/sharding/text_cursor.h"
#include "compiler/ir/dialect/diagnostics.h"

#include <mlir/Dialect/Utils/IndexingUtils.h>
#include <mlir/IR/BuiltinAttributes.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

class Parser {
public:
  Parser(TextCursor &cursor, Type type, int64_t processCount)
      : cursor_(cursor), processCount_(processCount), sharding_(StatedSharding::of(type)) {}

  StatedSharding parse();

private:
  void parseField();
  void parseDevices();
  SmallVector<int64_t> parseTransposedIota();
  bool requireShapeOfAll(ArrayRef<int64_t> shape);
  void placeDevices();

  TextCursor &cursor_;
  int64_t processCount_;
  StatedSharding sharding_;
  SmallVector<int64_t> shape_;
  SmallVector<int64_t> devices_;
  /// What each of the last dimensions of `shape_` stands for.
  SmallVector<StringRef> subgroups_;
};

bool Parser::requireShapeOfAll(ArrayRef<int64_t> shape) {
  uint64_t count = 1;
  for (uint64_t size : shape)
    count = llvm::SaturatingMultiply(count, size);
  return cursor_.require(std::cmp_equal(count, processCount_),
                         "it is for " + Twine(count) + " devices, and the program for " +
                             Twine(processCount_));
}

SmallVector<int64_t> Parser::parseTransposedIota() {
  SmallVector<int64_t> shape = cursor_.numbers();
  SmallVector<int64_t> order = llvm::to_vector(llvm::seq(std::ssize(shape)));
  if (cursor_.take("T"))
    order = cursor_.numbers("(", ")");
  if (!requireShapeOfAll(shape) ||
      !cursor_.require(order.size() == shape.size() && isPermutationVector(order),
                       "T(...) must name each dimension once"))
    return {};

  SmallVector<int64_t> strides = applyPermutation(computeStrides(shape), order);
  SmallVector<int64_t> transposedStrides = computeStrides(applyPermutation(shape, order));
  return llvm::map_to_vector(llvm::seq(processCount_), [&](int64_t position) {
    return linearize(delinearize(position, transposedStrides), strides);
  });
}

void Parser::parseDevices() {
  shape_ = cursor_.numbers();
  devices_.clear();
  if (cursor_.take("<=")) {
    devices_ = parseTransposedIota();
    return;
  }
  do
    devices_.push_back(cursor_.number());
  while (cursor_.take(","));
}

void Parser::parseField() {
  StringRef field = cursor_.name();
  Cut eachAlone(processCount_, processCount_, std::identity());
  if (field == "devices") {
    cursor_.expect("=");
    parseDevices();
  } else if (field == "device") {
    cursor_.expect("=");
    sharding_.owner = cursor_.number();
    cursor_.require(*sharding_.owner < processCount_,
                    "there is no device " + Twine(*sharding_.owner));
  } else if (field == "last_tile_dim_replicate") {
    subgroups_ = {"replicated"};
  } else if (field == "last_tile_dims") {
    cursor_.expect("=");
    cursor_.expect("{");
    cursor_.list("}", [&] { subgroups_.push_back(cursor_.name()); });
  } else if (field == "manual") {
    sharding_.manual = eachAlone;
  } else if (field == "unreduced") {
    sharding_.distribution.addends = eachAlone;
  } else if (field == "unknown") {
    llvm::fill(sharding_.isOpen, true);
  } else if (field == "metadata") {
    cursor_.expect("=");
    cursor_.group();
  } else if (field == "shard_as" || field == "shard_like") {
    cursor_.number();
  } else {
    cursor_.require(field == "replicated" || field == "maximal", "'" + field + "' is unknown");
  }
}

void Parser::placeDevices() {
  Distribution &distribution = sharding_.distribution;
  size_t rank = distribution.dimensions.size();
  if (!requireShapeOfAll(shape_) ||
      !cursor_.require(shape_.size() == rank + subgroups_.size(),
                       "it does not fit a tensor of rank " + Twine(rank)) ||
      !cursor_.require(std::ssize(devices_) == processCount_ && isPermutationVector(devices_),
                       "it must list each of " + Twine(processCount_) + " devices once") ||
      !cursor_.require(distribution.isWhole() && sharding_.manual.isWhole() && !sharding_.owner,
                       "it is of two kinds at once"))
    return;

  SmallVector<int64_t> positions = invertPermutationVector(devices_);
  SmallVector<int64_t> strides = computeStrides(shape_);
  for (size_t dimension : llvm::seq(shape_.size())) {
    Cut cut(shape_[dimension], processCount_, [&](int64_t process) {
      return positions[process] / strides[dimension] % shape_[dimension];
    });
    StringRef kind = dimension < rank ? "" : subgroups_[dimension - rank];
    if (dimension < rank)
      distribution.dimensions[dimension] = cut;
    else if (kind == "manual")
      sharding_.manual = sharding_.manual.then(cut);
    else if (kind == "unreduced")
      distribution.addends = distribution.addends.then(cut);
    else
      cursor_.require(kind == "replicated", "'" + kind + "' is unknown");
  }
}

StatedSharding Parser::parse() {
  cursor_.expect("{");
  cursor_.require(!cursor_.isAt("{"), "it is a tuple that does not fit its value");
  while (cursor_.failure().empty() && !cursor_.take("}"))
    parseField();
  cursor_.expectEnd();
  if (cursor_.failure().empty() && !devices_.empty())
    placeDevices();
  cursor_.require(areIndependent({sharding_.manual, sharding_.distribution.addends}, processCount_),
                  "it is of two kinds at once");
  return sharding_;
}

} // namespace

FailureOr<StatedSharding> parseXlaSharding(Attribute text, Type type, int64_t processCount,
                                           Location location) {
  auto string = dyn_cast<StringAttr>(text);
  if (!string)
    return badInput(location) << "expected " << kXlaShardingAttr << " to be a string";

  if (type == tokenType(type.getContext()))
    return StatedSharding::of(type);

  TextCursor cursor(string.getValue());
  StatedSharding sharding = Parser(cursor, type, processCount).parse();
  if (!cursor.failure().empty())
    return badInput(location) << "cannot use the sharding "
                              << string.getValue().take_front(kShownShardingLength) << ": "
                              << cursor.failure();
  return sharding;
}

SmallVector<Attribute> leavesOfSharding(Attribute text) {
  SmallVector<Attribute> leaves;
  auto string = dyn_cast<StringAttr>(text);
  TextCursor cursor(string ? string.getValue() : "");
  cursor.expect("{");
  cursor.list("}", [&] {
    // XLA numbers every fifth leaf in a comment.
    if (cursor.take("/*index=")) {
      cursor.number();
      cursor.expect("*/");
    }
    leaves.push_back(StringAttr::get(text.getContext(), cursor.group()));
  });
  cursor.expectEnd();
  return cursor.failure().empty() ? leaves : SmallVector<Attribute>{text};
}

SmallVector<Attribute> shardingsOfLeaves(Attribute text, size_t count) {
  SmallVector<Attribute> leaves = leavesOfSharding(text);
  return leaves.size() == count ? leaves : SmallVector<Attribute>(count, text);
}

} // namespace tegula::stablehlo
