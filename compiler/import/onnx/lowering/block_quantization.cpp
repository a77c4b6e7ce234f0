// ONNX Runtime's weights of 8 bits and fewer, with a scale for each block: in products and tables.
#include "compiler/import/onnx/lowering/operations.h"
#include "compiler/import/onnx/lowering/quantized_arithmetic.h"

#include <array>

using namespace mlir;

namespace tegula::onnx {
namespace {

Type codeType(GraphBuilder &builder, int64_t bits) {
  return builder.getIntegerType(bits, /*isSigned=*/false);
}

enum class BitOrder : uint8_t { LowestFirst, HighestFirst };

/// The bytes along the last axis to `length` unsigned integers of `bits` bits.
Tensor unpack(GraphBuilder &builder, const Tensor &bytes, Size length, int64_t bits,
              BitOrder order = BitOrder::LowestFirst) {
  int64_t perByte = 8 / bits;
  if (builder.hasFailed() || perByte == 1)
    return bytes;

  int64_t last = bytes.rank() - 1;
  Shape shape = bytes.shape;
  shape.push_back(perByte);
  Tensor codes = map(builder, shape, readInOrder(bytes), [&](Elements x) {
    Size place = loopIndex(builder, last + 1);
    place = order == BitOrder::LowestFirst ? place : perByte - 1 - place;
    return convert(x[0] >> numberOf(builder, place * bits, x[0].type), codeType(builder, bits));
  });
  codes = reshape(builder, codes, withSize(bytes.shape, last, bytes.shape[last] * perByte));
  return truncate(builder, codes, last, length);
}

/// The weights are (columns, blocks, bytes of a block), with a scale and a zero point for each
/// block.
Tensors lowerMatMulNBits(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t depth = node.positive("K");
  int64_t columns = node.positive("N");
  int64_t bits = node.positive("bits", 4);
  int64_t block = node.positive("block_size");
  node.get("accuracy_level");
  node.require(!node.flag("weight_prepacked"), "weights packed for one device are not supported");
  node.require(!node.has(4), "reordered groups (g_idx) are not supported");
  node.require(node[1].element == byteType(builder), "expected uint8 weights");
  if (!node.require(bits == 2 || bits == 4 || bits == 8, "expected 2, 4 or 8 bits"))
    return {};

  Size blocks = divideRoundingUp(depth, block);
  Tensor zeros = node[3];
  if (zeros.element == byteType(builder))
    zeros = unpackRows(builder, zeros, columns, blocks, bits);
  Tensor weights =
      dequantizeBlocks(builder, node[1], node[2], zeros, {columns, blocks, block}, bits);
  if (node.hasFailed())
    return {};

  weights = truncate(builder, reshape(builder, weights, {columns, blocks * block}), 1, depth);
  Tensor sums = matmul(builder, widened(builder, node[0]), transpose(builder, weights, {1, 0}));
  return {convert(builder, plus(builder, sums, node[5]), node[0].element)};
}

/// What the 16 codes of bitsandbytes stand for: its 4-bit floats, and its quantiles of a normal
/// distribution.
using Codebook = std::array<double, 16>;
constexpr Codebook kFloatCodebook = {0,        1.0 / 192, 2.0 / 3,  1,          1.0 / 3,  0.5,
                                     1.0 / 6,  0.25,      -0.0,     -1.0 / 192, -2.0 / 3, -1,
                                     -1.0 / 3, -0.5,      -1.0 / 6, -0.25};
constexpr Codebook kNormalCodebook = {
    -1,        -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
    0.0795803, 0.1609302,  0.2461123,   0.33791524, 0.44070983,  0.562617,    0.72295684,   1};

/// Chooses by one bit after another. Unlike a read from a table that is plain arithmetic, so the
/// codes stay narrow in the module.
Scalar entryOf(GraphBuilder &builder, ArrayRef<double> entries, Scalar code) {
  if (entries.size() == 1)
    return builder.constant(builder.getF32Type(), entries[0]);
  size_t half = entries.size() / 2;
  Scalar low = entryOf(builder, entries.take_front(half), code);
  Scalar high = entryOf(builder, entries.drop_front(half), code);
  return select(equal(code & code.bits(half), 0), low, high);
}

/// The weights are (N, K) as one vector, whose blocks may run from one row into the next.
Tensors lowerMatMulBnb4(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t depth = node.positive("K");
  int64_t columns = node.positive("N");
  int64_t block = node.positive("block_size");
  int64_t format = node.integer("quant_type");
  node.get("training_mode");
  node.require(format == 0 || format == 1, "expected 0 (FP4) or 1 (NF4) as 'quant_type'");
  node.require(node[1].element == byteType(builder), "expected uint8 weights");

  Size count = depth * columns;
  Tensor bytes = reshapeChecked(builder, node[1], divideRoundingUp(count, 2));
  Tensor scales = repeatBlocks(builder, flatten(builder, node[2]), 0, block, count);
  if (node.hasFailed())
    return {};

  Tensor codes = unpack(builder, bytes, count, 4, BitOrder::HighestFirst);
  Tensor entries = map(builder, codes, [&](Scalar code) {
    return entryOf(builder, format == 0 ? kFloatCodebook : kNormalCodebook,
                   convert(code, builder.getI32Type()));
  });
  Tensor weights = reshape(builder, times(builder, entries, scales), {columns, depth});
  if (node.flag("transB", true))
    weights = transpose(builder, weights, {1, 0});
  return {convert(builder, matmul(builder, widened(builder, node[0]), weights), node[0].element)};
}

/// A module gives each element of a constant a byte at least. So 4-bit codes are first paired along
/// the last axis, which is done when compiling, and those bytes are gathered.
Tensor gatherCodes(GraphBuilder &builder, const Tensor &table, const Tensor &indices,
                   int64_t axis) {
  int64_t last = table.rank() - 1;
  Size length = table.shape[last];
  if (bitWidth(table.element) != 4 || axis == last || !(length % 2).is(0))
    return gather(builder, table, indices, axis);

  auto inPairs = [&](int64_t place) {
    Read read = readInOrder(table);
    read.position[last] = read.position[last] * 2 + place;
    return read;
  };
  Tensor bytes = map(builder, withSize(table.shape, last, length / 2), {inPairs(0), inPairs(1)},
                     [&](Elements x) {
                       auto bitsOf = [&](Scalar code) {
                         return convert(bitcast(code, codeType(builder, 4)), byteType(builder));
                       };
                       return bitsOf(x[0]) | (bitsOf(x[1]) << 4);
                     });
  Tensor codes = unpack(builder, gather(builder, bytes, indices, axis), length, 4);
  if (builder.hasFailed())
    return table;
  return map(builder, codes, [&](Scalar code) { return bitcast(code, table.element); });
}

/// A table, the shapes of whose parts have been checked.
struct BlockedTable {
  /// That of the numbers that it stands for.
  Shape shape;
  int64_t blockedAxis = 0;
  int64_t block = 1;
  /// Of a code, where the codes and zero points are packed into bytes along the last axis. Else 8.
  int64_t bits = 8;
  Tensor codes = {};
  Tensor scales = {};
  /// May be absent.
  Tensor zeros = {};
};

BlockedTable readTable(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &codes = node[0];
  int64_t last = codes.rank() - 1;
  int64_t bits = node.positive("bits", 4);
  BlockedTable table{.shape = codes.shape,
                     .blockedAxis = node.axis("quantize_axis", codes.rank(), 1),
                     .codes = codes,
                     .zeros = node[3]};
  if (codes.element == byteType(builder) &&
      node.require(bits == 2 || bits == 4 || bits == 8, "expected 2, 4 or 8 bits"))
    table.bits = bits;
  table.shape[last] = codes.shape[last] * (8 / table.bits);

  // A block size of 0 is the whole axis.
  Size length = table.shape[table.blockedAxis];
  if (node.integer("block_size", 128) != 0)
    table.block = node.positive("block_size", 128);
  else if (node.require(length.isConstant(), "expected a table of a static size"))
    table.block = std::max<int64_t>(length.constant(), 1);

  Shape blocks = withSize(table.shape, table.blockedAxis, divideRoundingUp(length, table.block));
  if (!node.require(node[2].rank() == codes.rank(), "the table and its scales must have one rank"))
    return table;
  builder.unify(node[2].shape[table.blockedAxis], blocks[table.blockedAxis],
                "the scales and the blocks");
  table.scales = broadcastTo(builder, node[2], blocks);
  if (node.has(3))
    builder.unify(node[3].shape,
                  withSize(blocks, last, divideRoundingUp(blocks[last], 8 / table.bits)),
                  "the zero points and the blocks");
  return table;
}

/// Only what is gathered is dequantized. The positions are in range.
Tensor gatherReals(GraphBuilder &builder, const BlockedTable &table, const Tensor &positions,
                   int64_t axis) {
  bool picksBlocks = axis == table.blockedAxis;
  Tensor places = positions;
  if (picksBlocks)
    places = map(builder, positions, [&](Scalar x) { return x / x.bits(table.block); });
  Tensor codes = unpack(builder, gatherCodes(builder, table.codes, positions, axis),
                        table.shape.back(), table.bits);
  Tensor scales = gather(builder, table.scales, places, axis);
  Tensor zeros;
  if (table.zeros.value)
    zeros = unpack(builder, gatherCodes(builder, table.zeros, places, axis),
                   table.scales.shape.back(), table.bits);
  if (builder.hasFailed())
    return scales;

  if (!picksBlocks) {
    int64_t blocked = table.blockedAxis + (table.blockedAxis > axis ? positions.rank() - 1 : 0);
    scales = repeatBlocks(builder, scales, blocked, table.block, codes.shape[blocked]);
    if (zeros.value)
      zeros = repeatBlocks(builder, zeros, blocked, table.block, codes.shape[blocked]);
  }
  if (!zeros.value && table.codes.element == byteType(builder))
    zeros = filled(builder, {}, codes.element, 1 << (table.bits - 1));
  return dequantize(builder, codes, scales, zeros);
}

/// By its definition, an index that is out of range gives zeros.
Tensors lowerGatherBlockQuantized(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t rank = node[0].rank();
  int64_t axis = node.axis("gather_axis", rank, 0);
  BlockedTable table = readTable(node);
  Size size = table.shape[axis];
  builder.checkAtLeast(size, 1, "the size of the table");
  node.require(table.bits == 8 || axis != rank - 1,
               "cannot gather along the axis whose codes are packed into bytes");
  if (node.hasFailed())
    return {};

  Tensor positions = map(builder, node[1], [&](Scalar index) {
    return numberOf(builder, clampInto(fromEnd(builder, toIndex(index), size), size),
                    builder.getI64Type());
  });
  Tensor reals = gatherReals(builder, table, positions, axis);
  if (node.hasFailed())
    return {};

  Read indices = readAlong(node[1], dimensionsBelow(axis + node[1].rank(), dimensionsBelow(axis)));
  return {map(builder, reals.shape, {readInOrder(reals), indices}, [&](Elements x) {
    Scalar exists = builder.isWithin(fromEnd(builder, toIndex(x[1]), size), size);
    return convert(select(exists, x[0], x[0].constant(0)), node[2].element);
  })};
}

} // namespace

Tensor unpackRows(GraphBuilder &builder, const Tensor &bytes, Size rows, Size length,
                  int64_t bits) {
  Tensor matrix = reshapeChecked(builder, bytes, {rows, divideRoundingUp(length, 8 / bits)});
  return unpack(builder, matrix, length, bits);
}

Tensor dequantizeBlocks(GraphBuilder &builder, const Tensor &bytes, const Tensor &scales,
                        const Tensor &zeros, const Shape &shape, int64_t bits) {
  Shape perBlock = withSize(shape, 2, 1);
  Tensor codes = unpackRows(builder, bytes, shape[0], shape[1] * shape[2], bits);
  Tensor zero = zeros.value ? reshapeChecked(builder, zeros, perBlock)
                            : filled(builder, {}, builder.getF32Type(), 1 << (bits - 1));
  Tensor scale = reshapeChecked(builder, scales, perBlock);
  if (builder.hasFailed())
    return scales;
  return dequantize(builder, reshape(builder, codes, shape), scale, zero);
}

constexpr Rules kBlockQuantizationRules = {
    {"com.microsoft.GatherBlockQuantized", "N1+ i f N?", lowerGatherBlockQuantized},
    {"com.microsoft.MatMulBnb4", "F1+ i F", lowerMatMulBnb4},
    {"com.microsoft.MatMulNBits", "F1+ i F n? i? F1?", lowerMatMulNBits},
};

} // namespace tegula::onnx
