#include "tools/tegula/exchange_summary.h"

#include "format/bytecode.h"
#include "runtime/module/exchanges.h"

#include <algorithm>

namespace tegula::tool {
namespace {

using format::Instruction;
using format::Opcode;
using format::OperandKind;

bool setsScalar(const Instruction &instruction, uint32_t scalar) {
  const format::OpcodeInfo &info = *instruction.info;
  return info.opcode != Opcode::Branch && info.opcode != Opcode::Check && !info.operands.empty() &&
         info.operands[0] == OperandKind::Scalar && instruction.operands[0] == scalar;
}

bool jumpsBackOver(const Instruction &instruction, size_t position) {
  for (size_t index = 0; index < instruction.operands.size(); ++index)
    if (instruction.info->operands[index] == OperandKind::Target &&
        instruction.operands[index] <= position && position < instruction.position)
      return true;
  return false;
}

} // namespace

std::vector<ExchangeSummary> summarizeExchanges(const format::VariantT &variant, size_t function) {
  const format::ProgramT &program = *variant.programs[function];
  std::vector<Instruction> code = format::decode(program.code);

  std::vector<ExchangeSummary> summaries;
  for (const Instruction &start : code) {
    if (start.info->opcode != Opcode::StartExchange)
      continue;
    const format::ExchangeT &exchange = *variant.exchanges[start.operands[0]];
    uint32_t size = start.operands[3];
    auto setsSize = [&](const Instruction &other) { return setsScalar(other, size); };
    auto repeats = [&](const Instruction &other) { return jumpsBackOver(other, start.position); };

    int64_t pieceBytes = program.scalars[size];
    int64_t sentBytes = 0;
    if (std::ranges::any_of(code, setsSize) || pieceBytes < 0 ||
        __builtin_mul_overflow(pieceBytes, exchange.group_size - 1, &sentBytes))
      pieceBytes = sentBytes = -1;
    summaries.push_back({runtime::nameOfExchange(variant, start.operands[0]), &exchange, pieceBytes,
                         sentBytes, std::ranges::any_of(code, repeats)});
  }
  return summaries;
}

} // namespace tegula::tool
