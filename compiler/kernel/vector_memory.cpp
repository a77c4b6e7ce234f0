// How elements lie in registers and in memory, and the loads and stores of a VectorBuilder.
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/vector_builder.h"
#include "format/gpu_abi.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Arith/Utils/Utils.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

Value fromMemory(VectorBuilder &builder, Value bits, Type element) {
  Type wanted = registerType(element);
  if (wanted == memoryType(element))
    return bits;
  if (wanted.isInteger(1))
    return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, bits,
                                 builder.zero(bits.getType()));

  Type exact = shapedLike(bits, builder.getIntegerType(wanted.getIntOrFloatBitWidth()));
  if (exact != bits.getType())
    bits = arith::TruncIOp::create(builder, exact, bits);
  return builder.createOrFold<arith::BitcastOp>(shapedLike(bits, wanted), bits);
}

Value toMemory(VectorBuilder &builder, Value value, Type element) {
  Type stored = shapedLike(value, memoryType(element));
  if (stored == value.getType())
    return value;

  Type exact = shapedLike(value, builder.getIntegerType(element.getIntOrFloatBitWidth()));
  Value bits = builder.createOrFold<arith::BitcastOp>(exact, value);
  return exact == stored ? bits : arith::ExtUIOp::create(builder, stored, bits);
}

/// The shift from one part of `packed` to the other.
Value halfWidthOf(ImplicitLocOpBuilder &builder, Value packed) {
  int64_t bits = getElementTypeOrSelf(packed).getIntOrFloatBitWidth();
  return createScalarOrSplatConstant(builder, builder.getLoc(), packed.getType(), bits / 2);
}

/// Whether whole vectors and a shuffle for each are faster than a load for each lane. Few machines
/// can load lanes of under 32 bits under a mask.
bool isShortStride(VectorBuilder &builder, VectorType type, int64_t stride) {
  constexpr int64_t kLongestStride = 4;
  Type element = type.getElementType();
  bool isNarrow = !element.isIndex() && element.getIntOrFloatBitWidth() < 32;
  return stride >= -kLongestStride && stride <= kLongestStride &&
         std::abs(stride) < builder.width() && !(builder.mask() && isNarrow);
}

/// Loads all from the first lane's element to the last one's, and picks the lanes out of that.
Value loadAndShuffle(VectorBuilder &builder, VectorType type, Value memref, Index base,
                     int64_t stride) {
  int64_t width = builder.width();
  int64_t lowest = std::min<int64_t>(0, stride * (width - 1));
  int64_t highest = std::max<int64_t>(0, stride * (width - 1));
  Value picked;
  for (int64_t next = lowest; next <= highest; next += width) {
    int64_t first = std::min(next, highest + 1 - width);
    auto sources = llvm::to_vector(llvm::seq(width));
    SmallVector<int64_t> owners(width, width);
    for (int64_t lane = 0; lane < width; ++lane) {
      if (int64_t place = lane * stride - first; place >= 0 && place < width) {
        sources[lane] = width + place;
        owners[place] = lane;
      }
    }

    Value start = builder.valueOf(base + first);
    Value loaded;
    if (Value mask = builder.mask()) {
      mask = vector::ShuffleOp::create(builder, mask, builder.zero(mask.getType()), owners);
      loaded = vector::MaskedLoadOp::create(builder, type, memref, start, mask, builder.zero(type));
    } else {
      loaded = vector::LoadOp::create(builder, type, memref, start);
    }
    picked = vector::ShuffleOp::create(builder, picked ? picked : loaded, loaded, sources);
  }
  return picked;
}

/// A GPU's buffers are aligned (gpu_abi.h), so an offset shows how well its element is. That lets a
/// back end merge the access with those of its neighbours. Zero if nothing more is known.
uint64_t knownAlignment(VectorBuilder &builder, Value memref, Index offset) {
  auto kernel = memref.getParentRegion()->getParentOfType<func::FuncOp>();
  if (builder.width() > 1 || !kernel || !workgroupSize(kernel))
    return 0;
  int64_t elementBytes = elementSizeBytes(getElementTypeOrSelf(memref));
  for (int64_t bytes = format::kGpuBufferAlignment; bytes > elementBytes; bytes /= 2)
    if (mod(offset, bytes / elementBytes).is(0))
      return bytes;
  return 0;
}

} // namespace

Type registerType(Type element) {
  if (isa<ComplexType>(element))
    return IntegerType::get(element.getContext(), 8 * elementSizeBytes(element));
  return element;
}

Type memoryType(Type element) {
  if (element.isF32() || element.isF64() || element.isIndex())
    return element;
  return IntegerType::get(element.getContext(), 8 * elementSizeBytes(element));
}

Value realPart(ImplicitLocOpBuilder &builder, Value packed, Type part) {
  Type half = shapedLike(packed, builder.getIntegerType(part.getIntOrFloatBitWidth()));
  Value bits = arith::TruncIOp::create(builder, half, packed);
  return arith::BitcastOp::create(builder, shapedLike(packed, part), bits);
}

Value imaginaryPart(ImplicitLocOpBuilder &builder, Value packed, Type part) {
  Value lowered = arith::ShRUIOp::create(builder, packed, halfWidthOf(builder, packed));
  return realPart(builder, lowered, part);
}

Value packComplex(ImplicitLocOpBuilder &builder, Value real, Value imaginary) {
  unsigned bits = getElementTypeOrSelf(real).getIntOrFloatBitWidth();
  auto extend = [&](Value part) -> Value {
    part = arith::BitcastOp::create(builder, shapedLike(part, builder.getIntegerType(bits)), part);
    return arith::ExtUIOp::create(builder, shapedLike(part, builder.getIntegerType(2 * bits)),
                                  part);
  };
  Value lower = extend(real);
  Value upper = extend(imaginary);
  upper = arith::ShLIOp::create(builder, upper, halfWidthOf(builder, upper));
  return arith::OrIOp::create(builder, lower, upper);
}

VectorBuilder::LaneSplit VectorBuilder::splitLanes(Index offset) {
  offset = exposeLanes(offset);
  Index stride = offset.strideAlong(lane());
  if (!stride || stride.isVarying())
    return {};
  Index base = offset - stride * lane();
  return base.isVarying() ? LaneSplit{} : LaneSplit{base, stride};
}

Value VectorBuilder::activeLanes() {
  if (mask_)
    return mask_;
  return arith::ConstantOp::create(*this, DenseElementsAttr::get(vectorOf(getI1Type()), true));
}

Value VectorBuilder::load(Buffer buffer, Index offset) {
  return fromMemory(*this, loadBits(buffer.memref, offset), buffer.element);
}

void VectorBuilder::store(Buffer buffer, Index offset, Value value) {
  storeBits(buffer.memref, offset, toMemory(*this, value, buffer.element));
}

Value VectorBuilder::loadBits(Value memref, Index offset) {
  auto [base, stride] = splitLanes(offset);
  if (stride && stride.is(0))
    return memref::LoadOp::create(*this, memref, valueOf(base), /*nontemporal=*/false,
                                  llvm::MaybeAlign(knownAlignment(*this, memref, base)));

  VectorType type = vectorOf(getElementTypeOrSelf(memref));
  if (stride && stride.is(1)) {
    Value first = valueOf(base);
    if (mask_)
      return vector::MaskedLoadOp::create(*this, type, memref, first, mask_, zero(type));
    return vector::LoadOp::create(*this, type, memref, first);
  }

  if (std::optional<int64_t> step = stride ? stride.constant() : std::nullopt;
      step && unrollsLanes_ && isShortStride(*this, type, *step))
    return loadAndShuffle(*this, type, memref, base, *step);

  // Scalar loads share their address arithmetic, which a gather would redo in every lane.
  if (stride && !mask_ && unrollsLanes_) {
    Values lanes;
    for (int64_t number = 0; number < width_; ++number)
      lanes.push_back(memref::LoadOp::create(*this, memref, valueOf(base + stride * number)));
    return vector::FromElementsOp::create(*this, type, lanes);
  }

  Value origin = zero(getIndexType());
  Value offsets = valueOf(offset);
  Value active = activeLanes();
  return vector::GatherOp::create(*this, type, memref, origin, offsets, active, zero(type));
}

void VectorBuilder::storeBits(Value memref, Index offset, Value bits) {
  auto [base, stride] = splitLanes(offset);
  if (stride && stride.is(0) && !isVarying(bits)) {
    memref::StoreOp::create(*this, bits, memref, valueOf(base), /*nontemporal=*/false,
                            llvm::MaybeAlign(knownAlignment(*this, memref, base)));
    return;
  }

  bits = spread(bits);
  if (stride && stride.is(1)) {
    if (mask_)
      vector::MaskedStoreOp::create(*this, memref, valueOf(base), mask_, bits);
    else
      vector::StoreOp::create(*this, bits, memref, valueOf(base));
    return;
  }

  if (stride && !mask_ && unrollsLanes_) {
    for (int64_t number = 0; number < width_; ++number) {
      Value element = vector::ExtractOp::create(*this, bits, number);
      memref::StoreOp::create(*this, element, memref, valueOf(base + stride * number));
    }
    return;
  }

  Value origin = zero(getIndexType());
  Value offsets = spread(valueOf(offset));
  vector::ScatterOp::create(*this, Type(), memref, origin, offsets, activeLanes(), bits);
}

void VectorBuilder::prefetch(Buffer buffer, Index offset) {
  constexpr uint32_t kKeepInLevel2 = 2;
  memref::PrefetchOp::create(*this, buffer.memref, valueOf(offset), /*isWrite=*/false,
                             kKeepInLevel2, /*isDataCache=*/true);
}

} // namespace tegula
