#include "compiler/import/stablehlo/sharding/indexed_shards.h"

#include "compiler/import/stablehlo/sharding/dimension_rules.h"
#include "compiler/import/stablehlo/sharding/op_writer.h"

#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

class OwnRows {
public:
  OwnRows(Operation *op, const Lookup &lookup, const Distribution &table)
      : writer_(op), op_(op), lookup_(lookup), table_(table),
        indices_(writer_.convert(op->getOperand(1), writer_.getI64Type())) {}

  void scatter(int64_t processCount) {
    op_->setOperand(1, writer_.binary("subtract", indices_, firstRows(processCount)));
  }

  /// An index beyond the whole table reads its nearest row.
  void gather(int64_t processCount) {
    Value own = writer_.binary("subtract", clamp(indices_, true), firstRows(processCount));
    op_->setOperand(1, own);
    Value isOwn = allEntries(writer_.equal(clamp(own, false), own));

    Value read = op_->getResult(0);
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(read.getUses()));
    writer_.setInsertionPointAfter(op_);
    // Adding -0.0 changes no number, not even -0.0.
    Type element = getElementTypeOrSelf(read);
    Value zero = writer_.scalar(0, element);
    if (!isa<IntegerType>(element))
      zero = writer_.write("negate", zero.getType(), zero);
    Value addend = writer_.write(
        "select", read.getType(),
        {writer_.broadcast(isOwn, read, lookup_.numbering), read, writer_.broadcast(zero, read)});
    for (OpOperand *use : uses)
      use->set(addend);
  }

private:
  bool hasVectors() const { return lookup_.vectorDimension < rankOf(indices_.getType()); }

  int64_t ownSize(int64_t dimension) const {
    return cast<RankedTensorType>(op_->getOperand(0).getType()).getDimSize(dimension);
  }

  /// Like the indices, with a scalar for each dimension that they index.
  Value forEachEntry(function_ref<Value(int64_t dimension, const Cut &)> scalarOf) {
    SmallVector<Value> scalars = llvm::map_to_vector(lookup_.indexed, [&](int64_t dimension) {
      return scalarOf(dimension, table_.dimensions[dimension]);
    });
    return hasVectors()
               ? writer_.broadcast(writer_.vectorOf(scalars), indices_, lookup_.vectorDimension)
               : writer_.broadcast(scalars.front(), indices_);
  }

  Value firstRows(int64_t processCount) {
    return forEachEntry([&](int64_t dimension, const Cut &cut) {
      return writer_.ownEntry(llvm::map_to_vector(llvm::seq(processCount), [&](int64_t process) {
        return cut.placeOf(process) * ownSize(dimension);
      }));
    });
  }

  /// To the rows of the whole table or of the shard. The gather itself clamps what is not cut.
  Value clamp(Value indices, bool toWhole) {
    Type integer = writer_.getI64Type();
    Value last = forEachEntry([&](int64_t dimension, const Cut &cut) {
      return writer_.scalar(cut.isWhole() ? INT64_MAX
                                          : (ownSize(dimension) * (toWhole ? cut.parts() : 1)) - 1,
                            integer);
    });
    return writer_.write("clamp", indices.getType(), {writer_.scalar(0, integer), indices, last});
  }

  Value allEntries(Value flags) {
    if (!hasVectors())
      return flags;
    auto type = cast<RankedTensorType>(flags.getType());
    return writer_.write(
        "reduce", RankedTensorType::Builder(type).dropDim(lookup_.vectorDimension),
        {flags, writer_.scalar(1, writer_.getI1Type())},
        writer_.getNamedAttr("dimensions", writer_.getDenseI64ArrayAttr(lookup_.vectorDimension)),
        "stablehlo.and");
  }

  OpWriter writer_;
  Operation *op_;
  const Lookup &lookup_;
  const Distribution &table_;
  Value indices_;
};

} // namespace

void indexOwnShard(Operation *op, const Distribution &table, int64_t processCount) {
  std::optional<Lookup> lookup = lookupOf(op);
  if (!lookup || llvm::all_of(lookup->indexed, [&](int64_t dimension) {
        return table.dimensions[dimension].isWhole();
      }))
    return;

  OwnRows rows(op, *lookup, table);
  if (op->getName().stripDialect() == "gather")
    rows.gather(processCount);
  else
    rows.scatter(processCount);
}

} // namespace tegula::stablehlo
