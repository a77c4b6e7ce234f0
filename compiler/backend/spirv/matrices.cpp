#include "compiler/backend/spirv/matrices.h"

#include "compiler/backend/spirv/control_flow.h"

#include <array>

namespace tegula::spirv {
namespace {

using spv::Op;

constexpr auto kTypeMatrix = static_cast<Op>(4456);
constexpr auto kLoadMatrix = static_cast<Op>(4457);
constexpr auto kStoreMatrix = static_cast<Op>(4458);
constexpr auto kMultiplyAddMatrices = static_cast<Op>(4459);
constexpr uint32_t kRowMajor = 0;
constexpr uint32_t kColumnMajor = 1;

constexpr uint32_t kHalvesInChunk = 2 * kChunkWords;

bool isMultiple(uint64_t number, uint32_t unit) {
  return number > 0 && number <= UINT16_MAX && number % unit == 0;
}

} // namespace

Matrices::Matrices(Writer &writer) : writer_(writer) {
  writer.extend("SPV_KHR_cooperative_matrix");
  for (spv::Capability capability :
       {kMatrixCapability, spv::Capability::VulkanMemoryModel, spv::Capability::GroupNonUniform})
    writer.require(capability);

  auto constants = std::bit_cast<std::array<uint32_t, sizeof(layout_) / sizeof(Id)>>(layout_);
  for (auto [constantNumber, constant] : llvm::enumerate(constants))
    constant = writer.specializable(constantNumber, constant);
  layout_ = std::bit_cast<format::MatrixLayout>(constants);

  Id word = writer.integerType(32);
  Id subgroup = writer.readBuiltIn(spv::BuiltIn::SubgroupId, word);
  subgroupRow_ = writer.compute(Op::OpUDiv, word, {subgroup, layout_.subgroupsAcross});
  subgroupColumn_ = writer.compute(Op::OpUMod, word, {subgroup, layout_.subgroupsAcross});
}

bool Matrices::encode(tg::MatrixSumsOp op) {
  if (!isMultiple(op.getRows(), format::kMatrixBandRows) ||
      !isMultiple(op.getColumns(), format::kMatrixBlockColumns))
    return false;

  Fragments sums = declare(Use::Sums, quotient(op.getRows(), {layout_.rows, layout_.subgroupsDown}),
                           quotient(op.getColumns(), {layout_.columns, layout_.subgroupsAcross}));
  unrolled(writer_, sums.down, [&](Id down) {
    unrolled(writer_, sums.across, [&](Id across) { set(sums, down, across, zeros()); });
  });
  sums_[op] = sums;
  return true;
}

bool Matrices::encode(tg::MultiplyMatricesOp op, const Buffer &slices) {
  if (!sums_.contains(op.getSums()) || !slices.isInChunks ||
      !isMultiple(op.getDepth(), format::kLongestMatrixSide) ||
      !isMultiple(op.getLeftStride(), kChunkWords) ||
      !isMultiple(op.getRightStride(), kChunkWords) ||
      !isMultiple(op.getRightOffset(), kChunkWords))
    return false;

  Stored left{slices, 0, op.getLeftStride() / kChunkWords, kHalvesInChunk, !op.getLeftTransposed()};
  Stored right{slices, op.getRightOffset() / kChunkWords, op.getRightStride() / kChunkWords,
               kHalvesInChunk, !op.getRightTransposed()};
  Fragments sums = sums_.at(op.getSums());
  Id steps = quotient(op.getDepth(), layout_.depth);
  auto depthOf = [&](Id step) { return multiply(step, layout_.depth); };

  Fragments rights = declare(Use::Right, steps, sums.across);
  unrolled(writer_, sums.across, [&](Id across) {
    unrolled(writer_, steps, [&](Id step) {
      set(rights, step, across, load(Use::Right, right, depthOf(step), firstColumnOf(across)));
    });
  });

  Fragments lefts = declare(Use::Left, number(1), steps);
  Variables product(writer_, sums.type);
  unrolled(writer_, sums.down, [&](Id down) {
    unrolled(writer_, steps, [&](Id step) {
      set(lefts, number(0), step, load(Use::Left, left, firstRowOf(down), depthOf(step)));
    });
    unrolled(writer_, sums.across, [&](Id across) {
      product.set(zeros());
      unrolled(writer_, steps, [&](Id step) {
        product.set(writer_.compute(
            kMultiplyAddMatrices, sums.type,
            {get(lefts, number(0), step), get(rights, step, across), product.get().front()}));
      });
      Id sum =
          writer_.compute(Op::OpFAdd, sums.type, {get(sums, down, across), product.get().front()});
      writer_.decorate(sum, spv::Decoration::NoContraction);
      set(sums, down, across, sum);
    });
  });
  return true;
}

bool Matrices::encode(tg::StoreMatricesOp op, const Buffer &band) {
  auto block = op.getSums().getDefiningOp<tg::MatrixSumsOp>();
  if (!sums_.contains(op.getSums()) || !band.isInChunks ||
      op.getBand() >= block.getRows() / format::kMatrixBandRows ||
      !isMultiple(op.getStride(), kChunkWords))
    return false;

  Stored stored{band, 0, op.getStride() / kChunkWords, kChunkWords, /*isRowMajor=*/true};
  Fragments sums = sums_.at(op.getSums());
  Id inBand = quotient(format::kMatrixBandRows, {layout_.rows, layout_.subgroupsDown});
  unrolled(writer_, inBand, [&](Id down) {
    unrolled(writer_, sums.across, [&](Id across) {
      Ids operands = placeIn(stored, firstRowOf(down), firstColumnOf(across));
      operands.insert(operands.begin() + 1,
                      get(sums, add(multiply(inBand, number(op.getBand())), down), across));
      writer_.emit(kStoreMatrix, operands);
    });
  });
  return true;
}

/// A constant, once the divisors are specialized.
Id Matrices::quotient(uint32_t dividend, Words divisors) {
  Id result = number(dividend);
  for (Id divisor : divisors)
    result = writer_.constant(Op::OpSpecConstantOp, writer_.integerType(32),
                              {wordOf(Op::OpUDiv), result, divisor});
  return result;
}

Id Matrices::add(Id left, Id right) {
  return writer_.compute(Op::OpIAdd, writer_.integerType(32), {left, right});
}

Id Matrices::multiply(Id left, Id right) {
  return writer_.compute(Op::OpIMul, writer_.integerType(32), {left, right});
}

Id Matrices::firstRowOf(Id fragment) {
  return multiply(add(multiply(fragment, layout_.subgroupsDown), subgroupRow_), layout_.rows);
}

Id Matrices::firstColumnOf(Id fragment) {
  return multiply(add(multiply(fragment, layout_.subgroupsAcross), subgroupColumn_),
                  layout_.columns);
}

Id Matrices::matrixType(Use use) {
  return writer_.type(kTypeMatrix,
                      {writer_.floatType(use == Use::Sums ? 32 : 16),
                       number(wordOf(spv::Scope::Subgroup)),
                       use == Use::Right ? layout_.depth : layout_.rows,
                       use == Use::Left ? layout_.depth : layout_.columns, number(wordOf(use))});
}

Id Matrices::zeros() {
  return writer_.constant(Op::OpConstantComposite, matrixType(Use::Sums),
                          writer_.constantBits(writer_.floatType(32), 32, 0));
}

Matrices::Fragments Matrices::declare(Use use, Id down, Id across) {
  Id type = matrixType(use);
  Id count = writer_.constant(Op::OpSpecConstantOp, writer_.integerType(32),
                              {wordOf(Op::OpIMul), down, across});
  Id array = writer_.type(Op::OpTypeArray, {type, count});
  return {writer_.variable(spv::StorageClass::Function, array), type, down, across};
}

Id Matrices::pointerTo(const Fragments &fragments, Id down, Id across) {
  return writer_.compute(Op::OpAccessChain,
                         writer_.pointerType(spv::StorageClass::Function, fragments.type),
                         {fragments.variable, add(multiply(down, fragments.across), across)});
}

Id Matrices::get(const Fragments &fragments, Id down, Id across) {
  return writer_.compute(Op::OpLoad, fragments.type, pointerTo(fragments, down, across));
}

void Matrices::set(const Fragments &fragments, Id down, Id across, Id matrix) {
  writer_.emit(Op::OpStore, {pointerTo(fragments, down, across), matrix});
}

/// The pointer, the layout, the stride and the memory operands. The stride counts what the pointer
/// points to, so both are aligned to 16 bytes, as Vulkan asks.
Ids Matrices::placeIn(const Stored &stored, Id row, Id column) {
  Id run = stored.isRowMajor ? row : column;
  Id along = writer_.compute(Op::OpUDiv, writer_.integerType(32),
                             {stored.isRowMajor ? column : row, number(stored.elementsInChunk)});
  Id chunk = add(add(multiply(run, number(stored.runStride)), along), number(stored.first));
  Ids operands{pointerToChunk(writer_, stored.buffer, chunk),
               number(stored.isRowMajor ? kRowMajor : kColumnMajor), number(stored.runStride)};
  operands.append(accessOperands(writer_, stored.buffer, kChunkWords * sizeof(uint32_t)));
  return operands;
}

Id Matrices::load(Use use, const Stored &stored, Id row, Id column) {
  return writer_.compute(kLoadMatrix, matrixType(use), placeIn(stored, row, column));
}

} // namespace tegula::spirv
