// The loops and branches of a VectorBuilder.
#include "compiler/kernel/vector_builder.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

#include <array>

using namespace mlir;

namespace tegula {

Values VectorBuilder::loop(Index count, ValueRange initial, LoopBody body) {
  if (count.constant().value_or(1) <= 0)
    return initial;
  if (count.is(1)) {
    Scope scope(*this);
    return body(space_.constant(0), initial);
  }

  Value first = zero(getIndexType());
  Value step = valueOf(space_.constant(1));
  auto buildBody = [&](OpBuilder &, Location, Value counter, ValueRange carried) {
    Scope scope(*this);
    scf::YieldOp::create(*this, body(space_.counter(count, counter), carried));
  };
  return scf::ForOp::create(*this, first, valueOf(count), step, initial, buildBody).getResults();
}

void VectorBuilder::loop(Index count, function_ref<void(Index)> body) {
  loop(count, {}, [&](Index index, ValueRange) {
    body(index);
    return Values();
  });
}

Values VectorBuilder::branch(Value condition, function_ref<Values()> thenBody,
                             function_ref<Values()> elseBody) {
  // The types of the results are only known once both sides are built.
  std::array<Region, 2> regions;
  std::array<Values, 2> yielded;
  {
    InsertionGuard guard(*this);
    for (auto [region, values, body] :
         llvm::zip_equal(regions, yielded, std::array{thenBody, elseBody})) {
      createBlock(&region);
      Scope scope(*this);
      values = body();
    }
    for (size_t side : {0, 1}) {
      setInsertionPointToEnd(&regions[side].front());
      for (auto [value, other] : llvm::zip_equal(yielded[side], yielded[1 - side]))
        if (isVarying(other))
          value = spread(value);
      scf::YieldOp::create(*this, yielded[side]);
    }
  }

  auto choice = scf::IfOp::create(*this, ValueRange(yielded[0]).getTypes(), condition,
                                  /*addThenBlock=*/false, /*addElseBlock=*/false);
  choice.getThenRegion().takeBody(regions[0]);
  choice.getElseRegion().takeBody(regions[1]);
  return choice.getResults();
}

void VectorBuilder::when(Value condition, function_ref<void()> body) {
  auto run = [&] {
    body();
    return Values();
  };
  branch(condition, run, [] { return Values(); });
}

Values VectorBuilder::whenAny(Index count, ValueRange otherwise, function_ref<Values()> body) {
  if (count.is(0))
    return otherwise;
  if (count.constant()) {
    Scope scope(*this);
    return body();
  }
  Value number = valueOf(count);
  Value any = arith::CmpIOp::create(*this, arith::CmpIPredicate::ne, number, zero(getIndexType()));
  return branch(any, body, [&] { return Values(otherwise); });
}

Values VectorBuilder::vectorLoop(Span span, int64_t copies, ValueRange initial, VectorBody body) {
  auto run = [&](Index firstVector, int64_t count, Values carried) {
    for (int64_t copy = 0; copy < count; ++copy) {
      Index index = span.begin + (firstVector + copy) * width_ + lane();
      body(bounded(index, span.size), copy, carried);
    }
    return carried;
  };

  Index vectors = floorDiv(span.count, width_);
  Index groups = floorDiv(vectors, copies);
  Values carried = loop(groups, initial, [&](Index group, ValueRange values) {
    return run(group * copies, copies, values);
  });
  carried = loop(mod(vectors, copies), carried, [&](Index vector, ValueRange values) {
    return run(groups * copies + vector, 1, values);
  });

  // Only the span at the end of the dimension has a tail, so a static size tells its length.
  Index tail = mod(span.size, width_);
  if (tail.is(0))
    return carried;
  return whenAny(mod(span.count, width_), carried, [&] {
    Scope masked(*this, firstLanes(tail));
    return run(vectors, 1, carried);
  });
}

void VectorBuilder::vectorLoop(Span span, function_ref<void(Index)> body) {
  vectorLoop(span, 1, {}, [&](Index index, int64_t, Values &) { body(index); });
}

} // namespace tegula
