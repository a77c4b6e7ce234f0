#include "compiler/kernel/gpu/words.h"

#include "compiler/kernel/gpu/product_reader.h"
#include "compiler/kernel/gpu/wide_loads.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

/// The byte that `factor` is an extension of, or null.
Value byteOf(Value factor) {
  Operation *op = factor.getDefiningOp();
  return isa_and_present<arith::ExtSIOp, arith::ExtUIOp>(op) &&
                 op->getOperand(0).getType().isInteger(8)
             ? op->getOperand(0)
             : nullptr;
}

/// The run of that number along a line. Steps past `depth` are zeros.
Values runOf(Workgroup &workgroup, const Matrix &matrix, Index depth, Index line, Index run,
             int64_t length) {
  VectorBuilder &builder = workgroup.builder();
  bool isEven = mod(depth, length).is(0);
  Index first = (isEven ? counterBelow(builder, run, floorDiv(depth, length)) : run) * length;
  Values elements;
  for (int64_t next = 0; next < length; ++next) {
    Value element = matrix.element(line, isEven ? first + next : clampBelow(first + next, depth));
    Value isInside = isEven ? workgroup.isBelow(run, floorDiv(depth, length))
                            : workgroup.isBelow(first + next, depth);
    elements.push_back(
        builder.createOrFold<arith::SelectOp>(isInside, element, builder.zero(element.getType())));
  }
  return elements;
}

/// Where the four bytes from `step` on are, if they are an aligned word of one buffer.
Access wordAt(VectorBuilder &builder, const Matrix &bytes, Index line, Index step) {
  bool isBundled = bytes.bundle != nullptr;
  auto addressAt = [&](int64_t next) {
    Access access = (isBundled ? bytes.bundle : bytes.address)(line, step + next);
    return Access{access.buffer, access.offset ? exposeLanes(access.offset) : Index()};
  };
  auto [buffer, offset] = addressAt(0);
  if (!buffer.memref || !buffer.element.isInteger(isBundled ? 32 : 8) ||
      (!isBundled && !mod(offset, kBytesInWord).is(0)))
    return {};
  for (int64_t next = 1; next < kBytesInWord; ++next)
    if (addressAt(next).offset != offset + (isBundled ? 0 : next))
      return {};
  if (isBundled)
    return {buffer, offset};

  // Nothing checks the size of a view.
  Value zero = builder.zero(builder.getIndexType());
  Value words =
      memref::ViewOp::create(builder, flatMemref(builder.getI32Type()), buffer.memref, zero, zero);
  return {{words, builder.getI32Type()}, floorDiv(offset, kBytesInWord)};
}

Matrix inWords(Workgroup &workgroup, const Matrix &bytes, Index depth) {
  Matrix words;
  words.lines = bytes.lines;
  words.isAlongDepth = bytes.isAlongDepth;
  words.element = [=, &workgroup](Index line, Index word) {
    return joinBytes(workgroup.builder(), runOf(workgroup, bytes, depth, line, word, kBytesInWord));
  };
  words.address = [=, &workgroup](Index line, Index word) {
    if (!mod(depth, kBytesInWord).is(0))
      return Access();
    Index step = bounded(word, floorDiv(depth, kBytesInWord)) * kBytesInWord;
    return wordAt(workgroup.builder(), bytes, line, step);
  };
  return words;
}

} // namespace

std::optional<ByteFactors> byteFactorsOf(const Product &product) {
  auto isStoredByte = [](Value factor) {
    return factor.getType().isInteger(32) && isa_and_present<BlockArgument>(byteOf(factor));
  };
  if (!isStoredByte(product.left.factor) || !isStoredByte(product.right.factor))
    return std::nullopt;
  return ByteFactors{isa<arith::ExtUIOp>(product.left.factor.getDefiningOp()),
                     isa<arith::ExtUIOp>(product.right.factor.getDefiningOp())};
}

Value joinBytes(VectorBuilder &builder, ValueRange factors) {
  Values bytes;
  for (Value factor : factors) {
    Value byte = byteOf(factor);
    bytes.push_back(byte ? byte : arith::TruncIOp::create(builder, builder.getI8Type(), factor));
  }
  return joinIntoWord(builder, bytes);
}

Factors inWords(Workgroup &workgroup, const Factors &bytes) {
  return {inWords(workgroup, bytes.left, bytes.depth), inWords(workgroup, bytes.right, bytes.depth),
          ceilDiv(bytes.depth, kBytesInWord)};
}

void forEachDecodedRun(Workgroup &workgroup, const Matrix &matrix, Index depth, DecodedSlice slice,
                       function_ref<void(Index, Index, ValueRange)> visit) {
  Index count = depth.space().constant(slice.lines * slice.steps / slice.length);
  SmallVector<std::pair<Index, Values>> runs;
  for (int64_t first = 0; first < *count.constant(); first += workgroup.threads()) {
    Index number = clampBelow(workgroup.thread() + first, count);
    Index line = clampBelow(slice.firstLine + mod(number, slice.lines), matrix.lines);
    Index run = floorDiv(slice.firstStep, slice.length) + floorDiv(number, slice.lines);
    runs.emplace_back(workgroup.thread() + first,
                      runOf(workgroup, matrix, depth, line, run, slice.length));
  }
  for (const auto &run : runs)
    workgroup.ifBelow(run.first, count, [&](Index number) {
      visit(mod(number, slice.lines), floorDiv(number, slice.lines) * slice.length, run.second);
    });
}

} // namespace tegula::gpu
