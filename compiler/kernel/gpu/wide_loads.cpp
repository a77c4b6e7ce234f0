#include "compiler/kernel/gpu/wide_loads.h"

#include "compiler/ir/dialect/formula.h"
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/shapes.h"

#include <llvm/ADT/MapVector.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kWordBytes = 4;
constexpr int64_t kWordBits = 32;

bool fillsItsBytes(Type element) {
  return element.isIntOrFloat() &&
         llvm::is_contained({8U, 16U, 32U, 64U}, element.getIntOrFloatBitWidth());
}

int64_t constantPartOf(Index index) {
  for (const Term &term : index.terms())
    if (term.atoms.empty())
      return term.coefficient;
  return 0;
}

/// An `AccessFinder` has those for the loops of a reduction that it passes.
bool hasPlaceholders(Index index) {
  return llvm::any_of(index.terms(), [](const Term &term) {
    return llvm::any_of(term.atoms, [](const Atom *atom) {
      return atom->left ? hasPlaceholders(atom->left) || hasPlaceholders(atom->right)
                        : !atom->value;
    });
  });
}

/// Offsets in one buffer that differ by constants.
struct Neighbours {
  Access base;
  std::set<int64_t> distances;

  /// How many, from the one at `distance` on, make the widest load.
  int64_t widestFrom(int64_t distance) const {
    int64_t elementBytes = elementSizeBytes(base.buffer.element);
    for (int64_t bytes = kWidestLoadBytes; bytes >= kWordBytes && bytes > elementBytes;
         bytes /= 2) {
      int64_t count = bytes / elementBytes;
      if (mod(base.offset + distance, count).is(0) &&
          llvm::all_of(llvm::seq(count),
                       [&](int64_t next) { return distances.contains(distance + next); }))
        return count;
    }
    return 1;
  }
};

Values elementsOf(VectorBuilder &builder, const Stretch &stretch) {
  auto [buffer, offset] = stretch.first;
  int64_t bits = buffer.element.getIntOrFloatBitWidth();
  SmallVector<Type> types(stretch.count * bits / kWordBits, builder.getI32Type());
  ValueRange words =
      tg::LoadWordsOp::create(builder, types, buffer.memref, builder.valueOf(offset)).getWords();

  formula::Builder formulas(builder.getLoc(), builder);
  Type exact = builder.getIntegerType(bits);
  Values elements;
  for (int64_t firstBit = 0; firstBit < stretch.count * bits; firstBit += bits) {
    formula::Term element(formulas, words[firstBit / kWordBits]);
    if (bits > kWordBits) {
      formula::Term low = element.with(arith::ExtUIOp::create(formulas, exact, element.value()));
      element = low | (convert(element.with(words[firstBit / kWordBits + 1]), exact) << kWordBits);
    } else if (bits < kWordBits) {
      element = convert(shiftRightUnsigned(element, firstBit % kWordBits), exact);
    }
    elements.push_back(builder.createOrFold<arith::BitcastOp>(buffer.element, element.value()));
  }
  return elements;
}

/// The word that has `element` from `firstBit` on, if it was taken from one. Null otherwise.
Value wordOf(Value element, int64_t firstBit) {
  auto narrowing = element.getDefiningOp<arith::TruncIOp>();
  auto shift = narrowing ? narrowing.getIn().getDefiningOp<arith::ShRUIOp>() : nullptr;
  if (!shift || !shift.getType().isInteger(kWordBits))
    return nullptr;
  auto place = shift.getRhs().getDefiningOp<arith::IndexCastOp>();
  return getConstantIntValue(place ? place.getIn() : shift.getRhs()) == firstBit ? shift.getLhs()
                                                                                 : nullptr;
}

} // namespace

SmallVector<Stretch> findStretches(ArrayRef<Access> accesses) {
  llvm::MapVector<std::pair<Value, int64_t>, Neighbours> groups;
  for (const Access &access : accesses) {
    if (!access.buffer.memref || !fillsItsBytes(access.buffer.element))
      continue;
    int64_t distance = constantPartOf(access.offset);
    Access base{access.buffer, access.offset - distance};
    Neighbours &group = groups[{base.buffer.memref, base.offset.id()}];
    group.base = base;
    group.distances.insert(distance);
  }

  SmallVector<Stretch> stretches;
  for (const Neighbours &group : llvm::make_second_range(groups)) {
    for (auto next = group.distances.begin(); next != group.distances.end();) {
      int64_t count = group.widestFrom(*next);
      if (count > 1)
        stretches.push_back({{group.base.buffer, group.base.offset + *next}, count});
      std::advance(next, count);
    }
  }
  return stretches;
}

void loadAhead(ElementGenerator &generator, const AccessFinder &finder) {
  VectorBuilder &builder = generator.builder();
  auto accesses = llvm::filter_to_vector(finder.accesses(), [](const Access &access) {
    return access.buffer.memref && !hasPlaceholders(access.offset);
  });

  std::set<std::pair<const void *, Index>> loaded;
  for (const Stretch &stretch : findStretches(accesses)) {
    auto [buffer, offset] = stretch.first;
    for (Value element : elementsOf(builder, stretch)) {
      generator.preload(buffer, offset, element);
      loaded.emplace(buffer.memref.getAsOpaquePointer(), offset);
      offset = offset + 1;
    }
  }
  for (auto [buffer, offset] : accesses)
    if (loaded.emplace(buffer.memref.getAsOpaquePointer(), offset).second)
      generator.preload(buffer, offset, builder.load(buffer, offset));
}

Value joinIntoWord(VectorBuilder &builder, ValueRange elements) {
  int64_t count = std::ssize(elements);
  Value word = wordOf(elements.front(), 0);
  auto isInPlace = [&](int64_t place) {
    return wordOf(elements[place], place * kWordBits / count) == word;
  };
  if (word && llvm::all_of(llvm::seq(count), isInPlace))
    return word;

  formula::Builder formulas(builder.getLoc(), builder);
  formula::Term joined(formulas, builder.zero(builder.getI32Type()));
  for (int64_t place = 0; place < count; ++place) {
    Value wide = arith::ExtUIOp::create(formulas, joined.type(), elements[place]);
    joined = joined | (joined.with(wide) << place * kWordBits / count);
  }
  return joined.value();
}

} // namespace tegula::gpu
