#include "compiler/kernel/cpu/lookups.h"

#include "compiler/ir/dialect/formula.h"
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/kernel/region_evaluator.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

using formula::Term;

constexpr int32_t kTopShift = 28;
constexpr int64_t kValues = 16;

/// The constant in all lanes of a shift's amount, which emitters leave unfolded.
std::optional<int32_t> amountOf(Value value) {
  if (APInt number; matchPattern(value, m_ConstantInt(&number)))
    return static_cast<int32_t>(number.getSExtValue());

  Operation *op = value.getDefiningOp();
  if (isa_and_present<vector::BroadcastOp, arith::IndexCastOp>(op))
    return amountOf(op->getOperand(0));
  auto difference = dyn_cast_if_present<arith::SubIOp>(op);
  if (!difference || !matchPattern(difference.getLhs(), m_Constant()))
    return std::nullopt;
  std::optional<int32_t> right = amountOf(difference.getRhs());
  if (!right)
    return std::nullopt;
  return static_cast<int32_t>(int64_t{*amountOf(difference.getLhs())} - *right);
}

void lookUpNibbles(arith::SIToFPOp conversion) {
  ImplicitLocOpBuilder builder(conversion.getLoc(), conversion);
  auto floats = VectorType::get(kValues, builder.getF32Type());
  auto bundles = VectorType::get(kValues, builder.getI32Type());
  Operation *down = conversion.getIn().getDefiningOp();
  if (conversion.getType() != floats || conversion.getIn().getType() != bundles ||
      !isa_and_present<arith::ShRSIOp, arith::ShRUIOp>(down) ||
      amountOf(down->getOperand(1)) != kTopShift)
    return;
  auto up = down->getOperand(0).getDefiningOp<arith::ShLIOp>();
  int32_t left = up ? amountOf(up.getRhs()).value_or(-1) : -1;
  if (left < 0 || left > kTopShift)
    return;

  SmallVector<float> values;
  for (int64_t bits = 0; bits < kValues; ++bits)
    values.push_back(
        static_cast<float>(isa<arith::ShRSIOp>(down) ? llvm::SignExtend64<4>(bits) : bits));
  Value table = arith::ConstantOp::create(builder, builder.getF32VectorAttr(values));
  Value shift =
      arith::ConstantOp::create(builder, DenseElementsAttr::get(bundles, kTopShift - left));
  Value index = arith::ShRUIOp::create(builder, up.getLhs(), shift);
  Value found = tg::IntrinsicOp::create(builder, floats, "llvm.x86.avx512.permvar.sf.512",
                                        "avx512f", ValueRange{table, index});
  conversion.replaceAllUsesWith(found);
  conversion.erase();
}

/// Looks up one register of keys in a table of 256 bytes.
class ByteTable {
public:
  ByteTable(formula::Builder &builder, Value table, const Machine &machine)
      : builder_(builder), table_(table), machine_(machine) {}

  int64_t lanesFor(int64_t keys) const {
    if (machine_.has("avx512vbmi"))
      return 64;
    return machine_.has("avx2") && keys > 16 ? 32 : 16;
  }

  Term lookUp(Term keys) {
    if (machine_.multipliesByLane)
      return byQuarters(keys);
    return machine_.has("avx512vbmi") ? byHalves(keys) : bySixteenths(keys);
  }

private:
  Value part(int64_t first, int64_t count) {
    Value start = arith::ConstantIndexOp::create(builder_, first);
    return vector::LoadOp::create(builder_, VectorType::get(count, builder_.getI8Type()), table_,
                                  start);
  }

  Term call(Term keys, StringRef intrinsic, StringRef feature, ValueRange operands) {
    return keys.with(tg::IntrinsicOp::create(builder_, keys.type(), intrinsic, feature, operands));
  }

  Term byHalves(Term keys) {
    auto half = [&](int64_t first) {
      return call(keys, "llvm.x86.avx512.vpermi2var.qi.512", "avx512vbmi",
                  {part(first, 64), keys.value(), part(first + 64, 64)});
    };
    Term lower = half(0);
    return select(keys < 0, half(128), lower);
  }

  /// `tbx` keeps what a lane has if its key is past the part.
  Term byQuarters(Term keys) {
    Term found = constantLike(keys, 0);
    for (int64_t first = 0; first < kByteTableSize; first += 64)
      found = call(keys, "llvm.aarch64.neon.tbx4", "neon",
                   {found.value(), part(first, 16), part(first + 16, 16), part(first + 32, 16),
                    part(first + 48, 16), (keys - static_cast<int8_t>(first)).value()});
    return found;
  }

  /// `pshufb` looks up the low four bits of each key. The high four choose among its results.
  Term bySixteenths(Term keys) {
    int64_t lanes = cast<VectorType>(keys.type()).getNumElements();
    Term low = keys & 15;
    auto repeated = llvm::map_to_vector(llvm::seq(lanes), [](int64_t lane) { return lane % 16; });
    SmallVector<Term> found;
    for (int64_t first = 0; first < kByteTableSize; first += 16) {
      Value entries = part(first, 16);
      entries = vector::ShuffleOp::create(builder_, entries, entries, repeated);
      found.push_back(call(keys,
                           lanes == 16 ? "llvm.x86.ssse3.pshuf.b.128" : "llvm.x86.avx2.pshuf.b",
                           lanes == 16 ? "ssse3" : "avx2", {entries, low.value()}));
    }
    for (size_t half = found.size() / 2; half > 0; half /= 2, keys = keys + keys)
      for (size_t number = 0; number < half; ++number)
        found[number] = select(keys < 0, found[number + half], found[number]);
    return found.front();
  }

  formula::Builder &builder_;
  Value table_;
  const Machine &machine_;
};

void lookUpBytes(vector::GatherOp gather, const Machine &machine) {
  auto cast = gather.getIndices().getDefiningOp<arith::IndexCastUIOp>();
  if (!gather->hasAttr(kByteTableAttr) || !cast || cast.getIn().getType() != gather.getType())
    return;

  formula::Builder builder(gather.getLoc(), OpBuilder(gather));
  ByteTable table(builder, gather.getBase(), machine);
  int64_t count = gather.getType().getNumElements();
  int64_t lanes = table.lanesFor(count);
  Value found;
  for (int64_t first = 0; first < count; first += lanes) {
    auto some = llvm::map_to_vector(llvm::seq(first, first + lanes),
                                    [&](int64_t lane) { return lane < count ? lane : -1; });
    Term keys(builder, vector::ShuffleOp::create(builder, cast.getIn(), cast.getIn(), some));
    Value part = table.lookUp(keys).value();
    found = vector::ShuffleOp::create(builder, found ? found : part, part,
                                      llvm::to_vector(llvm::seq(std::min(first + lanes, count))));
  }
  gather.replaceAllUsesWith(found);
  gather.erase();
}

} // namespace

void lookUpInRegisters(func::FuncOp kernel, const Machine &machine) {
  if (machine.has("avx512f"))
    kernel.walk(lookUpNibbles);
  if (machine.permutesBytes())
    kernel.walk([&](vector::GatherOp gather) { lookUpBytes(gather, machine); });
}

} // namespace tegula::cpu
