#include "compiler/backend/cuda/instruction_builder.h"

using namespace mlir;

namespace tegula {

Value InstructionBuilder::int32(int64_t number) {
  return LLVM::ConstantOp::create(*this, getI32Type(), number);
}

Value InstructionBuilder::address(Value buffer, Type element, Value offset, unsigned space) {
  Value start = MemRefDescriptor(buffer).alignedPtr(*this, getLoc());
  Value generic = LLVM::GEPOp::create(*this, start.getType(), element, start, offset);
  return LLVM::AddrSpaceCastOp::create(*this, LLVM::LLVMPointerType::get(getContext(), space),
                                       generic);
}

/// Several results come as a structure.
Type InstructionBuilder::packedType(TypeRange results) {
  if (results.size() <= 1)
    return results.empty() ? Type() : results.front();
  return LLVM::LLVMStructType::getLiteral(getContext(), llvm::to_vector(results));
}

InstructionBuilder::Values InstructionBuilder::unpack(Operation *op, size_t count) {
  if (count <= 1)
    return op->getResults();
  return llvm::map_to_vector(llvm::seq(static_cast<int64_t>(count)), [&](int64_t number) -> Value {
    return LLVM::ExtractValueOp::create(*this, op->getResult(0), number);
  });
}

InstructionBuilder::Values InstructionBuilder::call(StringRef intrinsic, ValueRange arguments,
                                                    TypeRange results) {
  StringAttr name = getStringAttr(intrinsic);
  return unpack(results.empty()
                    ? LLVM::CallIntrinsicOp::create(*this, name, arguments)
                    : LLVM::CallIntrinsicOp::create(*this, packedType(results), name, arguments),
                results.size());
}

InstructionBuilder::Values InstructionBuilder::assemble(const Twine &text, const Twine &constraints,
                                                        ValueRange arguments, TypeRange results) {
  std::string all = constraints.str();
  all += all.empty() ? "~{memory}" : ",~{memory}";
  auto op = LLVM::InlineAsmOp::create(
      *this, packedType(results), arguments, text.str(), all, /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::tailcallkind::TailCallKind::None, nullptr, nullptr);
  return unpack(op, results.size());
}

} // namespace tegula
