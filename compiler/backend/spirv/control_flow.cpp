#include "compiler/backend/spirv/control_flow.h"

#include <llvm/ADT/STLExtras.h>

namespace tegula::spirv {
namespace {

using spv::Op;

void continueAt(Writer &writer, Id label) {
  writer.emit(Op::OpBranch, label);
  writer.emit(Op::OpLabel, label);
}

} // namespace

Variables::Variables(Writer &writer, Words types) : writer_(writer), types_(types) {
  for (Id type : types)
    pointers_.push_back(writer.variable(spv::StorageClass::Function, type));
}

void Variables::set(Words values) const {
  for (auto [pointer, value] : llvm::zip_equal(pointers_, values))
    writer_.emit(Op::OpStore, {pointer, value});
}

Ids Variables::get() const {
  Ids values;
  for (auto [type, pointer] : llvm::zip_equal(types_, pointers_))
    values.push_back(writer_.compute(Op::OpLoad, type, pointer));
  return values;
}

void branch(Writer &writer, Id condition, llvm::function_ref<void()> thenBody,
            llvm::function_ref<void()> elseBody) {
  Id thenLabel = writer.newId();
  Id elseLabel = writer.newId();
  Id end = writer.newId();
  writer.emit(Op::OpSelectionMerge, {end, wordOf(spv::SelectionControlMask::MaskNone)});
  writer.emit(Op::OpBranchConditional, {condition, thenLabel, elseLabel});
  writer.emit(Op::OpLabel, thenLabel);
  thenBody();
  writer.emit(Op::OpBranch, end);
  writer.emit(Op::OpLabel, elseLabel);
  elseBody();
  continueAt(writer, end);
}

void repeat(Writer &writer, llvm::function_ref<Id()> test, llvm::function_ref<void()> body,
            spv::LoopControlMask control) {
  Id header = writer.newId();
  Id next = writer.newId();
  Id end = writer.newId();
  continueAt(writer, header);
  writer.emit(Op::OpLoopMerge, {end, next, wordOf(control)});
  continueAt(writer, writer.newId());

  Id condition = test();
  Id bodyLabel = writer.newId();
  writer.emit(Op::OpBranchConditional, {condition, bodyLabel, end});
  writer.emit(Op::OpLabel, bodyLabel);
  body();
  continueAt(writer, next);
  writer.emit(Op::OpBranch, header);
  writer.emit(Op::OpLabel, end);
}

void unrolled(Writer &writer, Id count, llvm::function_ref<void(Id)> body) {
  Id word = writer.integerType(32);
  Variables counter(writer, word);
  counter.set(writer.integer(32, 0));

  Id current = 0;
  auto test = [&] {
    current = counter.get().front();
    return writer.compute(Op::OpULessThan, writer.boolType(), {current, count});
  };
  auto round = [&] {
    body(current);
    counter.set(writer.compute(Op::OpIAdd, word, {current, writer.integer(32, 1)}));
  };
  repeat(writer, test, round, spv::LoopControlMask::Unroll);
}

} // namespace tegula::spirv
