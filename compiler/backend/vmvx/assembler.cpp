#include "compiler/backend/vmvx/assembler.h"

#include "format/kernel_abi.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <bit>

namespace tegula::vmvx {
namespace {

using format::vmvx::OperandKind;

/// Past this, a splat is made again for each use, so that the frame stays within its limit.
constexpr uint64_t kMostSplatBytes = format::kKernelStackBytes / 4;

template <typename T>
void appendBytes(std::string &bytes, llvm::ArrayRef<T> items) {
  bytes.append(reinterpret_cast<const char *>(items.data()), items.size() * sizeof(T));
}

} // namespace

Register Register::asIntegers() const {
  return as(type == LaneType::F32 ? LaneType::I32 : type == LaneType::F64 ? LaneType::I64 : type);
}

Assembler::Assembler(uint32_t argumentCount) : header_{argumentCount, 0, 0, 0} {
  for (uint32_t place = 0; place < header_.constantsOffsetBytes(); place += sizeof(uint64_t))
    storages_.push_back({sizeof(uint64_t), place});
}

Register Assembler::argument(uint32_t index, LaneType type) const {
  return {index, 0, type, 1};
}

Register Assembler::newRegister(LaneType type, uint32_t lanes) {
  Register result{static_cast<uint32_t>(storages_.size()), 0, type, lanes};
  storages_.push_back({result.sizeBytes()});
  return result;
}

Register Assembler::constant(LaneType type, llvm::ArrayRef<uint64_t> lanes) {
  std::string bytes;
  for (const uint64_t &lane : lanes)
    bytes.append(reinterpret_cast<const char *>(&lane), sizeBytesOf(type));
  bytes.resize(llvm::alignTo(bytes.size(), sizeof(uint64_t)));

  auto [entry, isNew] = constants_.try_emplace(bytes, storages_.size());
  if (isNew) {
    storages_.push_back({static_cast<uint32_t>(bytes.size()),
                         header_.constantsOffsetBytes() + constantBytes_.size()});
    constantBytes_ += bytes;
  }
  return {entry->second, 0, type, static_cast<uint32_t>(lanes.size())};
}

Register Assembler::splat(Register model, uint64_t bits) {
  Register scalar = constant(model.asIntegers().type, bits);
  if (model.lanes == 1)
    return scalar.as(model.type);

  std::tuple key(scalar.number, scalar.type, model.lanes);
  if (auto known = splats_.find(key); known != splats_.end())
    return known->second.as(model.type);

  Register lanes = broadcast(scalar, model.lanes);
  if (splatBytes_ + lanes.sizeBytes() <= kMostSplatBytes) {
    splatBytes_ += lanes.sizeBytes();
    splats_[key] = lanes;
    prologue_.push_back(code_.back());
    code_.pop_back();
  }
  return lanes.as(model.type);
}

void Assembler::emit(Opcode opcode, Register model, llvm::ArrayRef<Register> operands) {
  LaneType type = infoOf(opcode).takes(model.type) ? model.type : model.asIntegers().type;
  code_.push_back({{opcode, type, static_cast<uint16_t>(model.lanes)},
                   llvm::SmallVector<Register, 4>(operands)});
}

Register Assembler::apply(Opcode opcode, llvm::ArrayRef<Register> inputs) {
  Register model = inputs.back();
  bool compares = infoOf(opcode).operands.front() == OperandKind::Flags;
  llvm::SmallVector<Register, 4> operands{
      newRegister(compares ? LaneType::I8 : model.type, model.lanes)};
  llvm::append_range(operands, inputs);
  emit(opcode, model, operands);
  return operands.front();
}

Register Assembler::convert(Register input, LaneType type, bool isSigned) {
  if (input.type == type)
    return input;
  Register result = newRegister(type, input.lanes);
  emit(isSigned ? Opcode::ConvertSigned : Opcode::ConvertUnsigned, result, {result, input});
  return result;
}

Register Assembler::broadcast(Register scalar, uint32_t lanes) {
  if (scalar.lanes == lanes)
    return scalar;
  Register result = newRegister(scalar.type, lanes);
  emit(Opcode::Broadcast, result, {result, scalar});
  return result;
}

void Assembler::move(Register destination, Register source) {
  if (destination != source)
    emit(Opcode::Move, destination, {destination, source});
}

Label Assembler::newLabel() {
  labels_.push_back(0);
  return {static_cast<uint32_t>(labels_.size() - 1)};
}

void Assembler::place(Label label) {
  labels_[label.number] = code_.size();
}

void Assembler::jump(Label target) {
  code_.push_back({{Opcode::Jump}, {}, {target}});
}

void Assembler::branch(Register flag, Label ifSet, Label otherwise) {
  code_.push_back({{Opcode::Branch}, {flag}, {ifSet, otherwise}});
}

void Assembler::findLiveRanges() {
  for (auto [index, instruction] : llvm::enumerate(code_)) {
    for (Register operand : instruction.operands) {
      Storage &storage = storages_[operand.number];
      storage.first = std::min(storage.first, index);
      storage.last = index;
    }

    // At the end of a loop: what was set before it and is read in it must last through every round.
    for (Label target : instruction.targets)
      if (size_t start = labels_[target.number]; start <= index)
        for (Storage &storage : storages_)
          if (storage.first < start && storage.last >= start)
            storage.last = index;
  }
}

/// Returns the size of the frame.
uint64_t Assembler::placeRegisters() {
  auto slotBytes = [](const Storage &storage) { return std::bit_ceil(storage.sizeBytes); };
  uint64_t frameBytes = header_.constantsOffsetBytes() + constantBytes_.size();
  std::map<uint32_t, std::vector<uint32_t>> freePlaces;
  std::vector<llvm::SmallVector<const Storage *, 2>> endingAt(code_.size());

  for (auto [index, instruction] : llvm::enumerate(code_)) {
    for (Register operand : instruction.operands) {
      Storage &storage = storages_[operand.number];
      if (storage.place)
        continue;
      uint32_t sizeBytes = slotBytes(storage);
      std::vector<uint32_t> &places = freePlaces[sizeBytes];
      if (places.empty()) {
        frameBytes =
            llvm::alignTo(frameBytes, std::min<size_t>(sizeBytes, format::kBufferAlignment));
        places.push_back(frameBytes);
        frameBytes += sizeBytes;
      }
      storage.place = places.back();
      places.pop_back();
      endingAt[storage.last].push_back(&storage);
    }
    for (const Storage *storage : endingAt[index])
      freePlaces[slotBytes(*storage)].push_back(*storage->place);
  }
  return frameBytes;
}

std::vector<uint32_t> Assembler::encode() const {
  std::vector<uint32_t> positions = {0};
  for (const Instruction &instruction : code_)
    positions.push_back(positions.back() + 1 + infoOf(instruction.head.opcode).operands.size());

  std::vector<uint32_t> words;
  for (auto [index, instruction] : llvm::enumerate(code_)) {
    words.push_back(std::bit_cast<uint32_t>(instruction.head));
    for (Register operand : instruction.operands)
      words.push_back(*storages_[operand.number].place + operand.offsetBytes);
    if (llvm::is_contained(infoOf(instruction.head.opcode).operands, OperandKind::OtherType))
      words.push_back(static_cast<uint32_t>(instruction.operands.back().type));
    for (Label target : instruction.targets)
      words.push_back(positions[labels_[target.number]] - positions[index]);
  }
  return words;
}

std::optional<std::string> Assembler::finish() {
  code_.push_back({{Opcode::Return}, {}});
  code_.insert(code_.begin(), prologue_.begin(), prologue_.end());
  for (size_t &label : labels_)
    label += prologue_.size();

  findLiveRanges();
  uint64_t frameBytes = placeRegisters();
  if (frameBytes > format::kKernelStackBytes)
    return std::nullopt;

  std::vector<uint32_t> words = encode();
  header_.frameBytes = frameBytes;
  header_.constantWords = constantBytes_.size() / sizeof(uint32_t);
  header_.codeWords = words.size();

  std::string bytes;
  appendBytes(bytes, llvm::ArrayRef(header_));
  bytes += constantBytes_;
  appendBytes(bytes, llvm::ArrayRef(words));
  return bytes;
}

} // namespace tegula::vmvx
