// A long associative scan is a scan of each part, a scan of the parts' totals, and elementwise work
// that gives each element the total of the parts before its own. That last fuses into its reader.
//
// The first element of a reversed scan is a reduction. It needs only the totals.
#include "compiler/graph/parallel/laws.h"
#include "compiler/graph/parallel/parallel.h"
#include "compiler/graph/parallel/parts.h"
#include "compiler/ir/dialect/lines.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"

using namespace mlir;

namespace tegula {
namespace parallel {
namespace {

class ScanSplitter {
public:
  ScanSplitter(tg::ScanOp scan, const Machine &machine)
      : writer_(scan), machine_(machine), combiner_(scan.getCombiner().front()),
        dimension_(scan.getDimension()), isReversed_(scan.getReverse()) {}

  Values scan(const Values &inputs, StaticSize kept, bool maySplit = true) {
    Sizes sizes = sizesOf(writer_, inputs.front());
    gpu::LineFacts facts =
        factsOf(sizes, dimension_, gpu::entryBytesOf(machine_, elementTypesOf(inputs)));
    std::optional<int64_t> step = maySplit ? gpu::partOfScan(machine_, facts) : std::nullopt;
    if (!step)
      return scanWhole(inputs, dimension_, kept);

    // What is left of a dynamic length is dynamic too, but far shorter.
    Parts parts(writer_, sizes, dimension_, *step);
    if (isReversed_ && kept == 1)
      return scan(parts.join(scanParts(parts, inputs, kept)), kept, facts.length.has_value());

    Values own = scanParts(parts, inputs, std::nullopt);
    Values carried = scan(totalsOf(parts, own, sizes), std::nullopt, facts.length.has_value());
    sizes[dimension_] = keptOf(writer_, sizes[dimension_], kept);
    return writer_.generate(sizes, [&](const Terms &position) {
      Terms inPart = parts.positionIn(position);
      Values elements = writer_.extract(own, inPart);
      Term part = inPart[dimension_];
      auto carry = [&] {
        Terms before = with(position, dimension_, isReversed_ ? part : part - 1);
        return writer_.call(combiner_, joined(writer_.extract(carried, before), elements));
      };
      return writer_.branch(isReversed_ ? part + 1 < writer_.term(parts.count()) : part > 0, carry,
                            [&] { return elements; });
    });
  }

private:
  /// A reversed scan meets the padding first, and must start anew after it.
  Values scanParts(const Parts &parts, const Values &inputs, StaticSize kept) {
    Values cut = parts.cut(inputs);
    if (isReversed_ && parts.isPadded())
      cut.push_back(parts.padding());
    Values results = scanWhole(cut, dimension_ + 1, kept);
    results.truncate(inputs.size());
    return results;
  }

  /// Those of all parts but the one that is scanned last.
  Values totalsOf(const Parts &parts, const Values &own, const Sizes &sizes) {
    Size count =
        writer_.compute<arith::MaxSIOp>(writer_.compute<arith::SubIOp>(parts.count(), 1), 0);
    return llvm::map_to_vector(own, [&](Value tensor) {
      auto total = [&](Terms position) {
        Term last = isReversed_ ? writer_.number(0) : writer_.term(parts.length()) - 1;
        position[dimension_] = position[dimension_] + (isReversed_ ? 1 : 0);
        position.insert(position.begin() + dimension_ + 1, last);
        return writer_.extract(tensor, position);
      };
      return writer_.generate(with(sizes, dimension_, count), total).front();
    });
  }

  /// An input beyond those of the combiner tells the padding.
  Values scanWhole(const Values &inputs, size_t dimension, StaticSize kept) {
    auto op =
        tg::ScanOp::create(writer_, ValueRange(inputs).getTypes(), inputs, dimension, isReversed_);
    op->setAttr(kAssociativeAttr, writer_.getUnitAttr());
    Types types = elementTypesOf(inputs);
    size_t count = combiner_.getNumArguments() / 2;
    writer_.fill(op.getCombiner(), joined(types, types), [&](ValueRange arguments) {
      Values running = arguments.take_front(count);
      Values next = arguments.slice(types.size(), count);
      Values totals = writer_.call(combiner_, joined(running, next));
      if (count == types.size())
        return totals;
      return joined(writer_.choose(writer_.term(arguments[count]), next, totals), arguments.back());
    });
    return trim(writer_, op, dimension, kept);
  }

  Writer writer_;
  const Machine &machine_;
  Block &combiner_;
  size_t dimension_;
  bool isReversed_;
};

/// In a narrow float, another grouping of the roundings would show.
bool isAssociative(tg::ScanOp scan) {
  Block &combiner = scan.getCombiner().front();
  auto roundsCoarsely = [](Operation &op) {
    return isa<arith::AddFOp, arith::MulFOp>(op) &&
           op.getResult(0).getType().getIntOrFloatBitWidth() < 32;
  };
  return scan->hasAttr(kAssociativeAttr) ||
         (isPlainCombiner(combiner) && llvm::none_of(combiner, roundsCoarsely));
}

} // namespace
} // namespace parallel

LogicalResult splitScans(ModuleOp module, const Machine &machine) {
  using namespace parallel;
  if (!machine.isGpu())
    return success();
  module.walk([&](tg::ScanOp scan) {
    if (!isAssociative(scan) || scan->hasAttr(kTrimmedAttr) ||
        llvm::is_contained(tensorType(scan.getResult(0)).getShape(), 0))
      return;
    StaticSize kept = findKept(scan, scan.getDimension());
    auto results = ScanSplitter(scan, machine).scan(scan.getInputs(), kept);
    for (auto [old, result] : llvm::zip_equal(scan.getResults(), results))
      replaceByKept(old, result, kept);
    scan.erase();
  });
  return success();
}

} // namespace tegula
