#include "runtime/vm/interpreter.h"

#include "format/exchange.h"
#include "format/kernel_abi.h"
#include "format/preamble.h"
#include "runtime/module/dispatches.h"
#include "runtime/vm/arithmetic.h"
#include "runtime/vm/budget.h"

namespace tegula::runtime {
namespace {

using format::Opcode;

/// A list follows the `operandCount` operands, with its length in front.
std::span<const uint32_t> listAfter(const uint32_t *operands, size_t operandCount) {
  return {operands + operandCount + 1, operands[operandCount]};
}

void replaceAll(std::string &text, const std::string &from, const std::string &to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

} // namespace

Interpreter::Interpreter(const Module &module, const format::VariantT &variant, Launcher &launcher,
                         States states)
    : module_(module), variant_(variant), launcher_(launcher), constants_(module.blobs()),
      states_(std::move(states)), allocator_(launcher.heap()), frame_(module, allocator_) {}

Result<std::unique_ptr<Interpreter>>
Interpreter::create(const Module &module, const format::VariantT &variant, Launcher &launcher) {
  TEGULA_ASSIGN(States states, States::create(module, variant, launcher));
  return std::unique_ptr<Interpreter>(
      new Interpreter(module, variant, launcher, std::move(states)));
}

Result<std::span<const TensorView>> Interpreter::call(size_t function,
                                                      std::span<const TensorView> arguments,
                                                      std::span<const Destination> destinations) {
  if (function >= variant_.programs.size())
    return badInput("there is no function ", function, "; the module has ",
                    variant_.programs.size());
  signature_ = &module_.signatures()[function];
  program_ = variant_.programs[function].get();

  TEGULA_TRY(frame_.begin(*signature_, arguments, destinations));
  allocator_.setFrugal(hasBudget(*program_));
  if (Status status = prepareArena(); !status.ok())
    return status.at("the transients of function " + signature_->name);

  if (states_.hasRandomCounters())
    TEGULA_TRY(seeding_.prepareCall(states_));

  scalars_ = program_->scalars;
  buffers_.resize(program_->buffer_count);
  Status status = run();
  if (exchanger_)
    status = settle(status);
  Status settled = status.ok() ? states_.commit() : states_.rollBack();
  Status finished = launcher_.finish();
  buffers_.clear();

  TEGULA_TRY(status);
  TEGULA_TRY(settled);
  TEGULA_TRY(finished);
  return frame_.finish();
}

Status Interpreter::prepareArena() {
  uint64_t sizeBytes = program_->arena_bytes;
  if (!mayKeepArena(*program_, ownArena_.size()))
    ownArena_ = Memory();
  bool isLent = !launcher_.heap() && lentArena_.data() && lentArena_.size() >= sizeBytes &&
                isAligned(lentArena_.data(), format::kBufferAlignment);
  if (!isLent)
    TEGULA_TRY(ownArena_.reserve(sizeBytes, launcher_.heap()));
  arena_ = (isLent ? lentArena_ : ownArena_.bytes()).first(sizeBytes);
  return {};
}

Status Interpreter::run() {
  const uint32_t *code = program_->code.data();
  std::span<const format::OpcodeInfo> opcodes = format::allOpcodes();
  size_t position = 0;
  while (true) {
    auto opcode = static_cast<Opcode>(code[position]);
    const format::OpcodeInfo &info = opcodes[code[position]];
    Operands operands = code + position + 1;

    if (opcode == Opcode::Return)
      return {};
    if (opcode == Opcode::Jump || opcode == Opcode::Branch) {
      TEGULA_TRY(interruption_.check());
      position =
          opcode == Opcode::Jump ? operands[0] : operands[scalars_[operands[0]] != 0 ? 1 : 2];
      continue;
    }

    if (opcode >= Opcode::Move && opcode <= Opcode::LessEqualUnsigned) {
      computeScalar(opcode, operands);
    } else if (Status status = execute(opcode, operands); !status.ok()) [[unlikely]] {
      if (status.code() != StatusCode::InternalError)
        return status;
      return status.at(
          concat("function ", signature_->name, ", ", info.name, " at word ", position));
    }

    position += 1 + info.operands.size();
    if (info.list != format::OperandKind::None)
      position += 1 + code[position];
  }
}

void Interpreter::computeScalar(Opcode opcode, Operands operands) {
  int64_t &target = scalars_[operands[0]];
  int64_t first = scalars_[operands[1]];
  if (opcode == Opcode::Move)
    target = first;
  else if (opcode == Opcode::Select)
    target = scalars_[operands[first != 0 ? 2 : 3]];
  else if (opcode == Opcode::SignExtend)
    target = signExtend(first, operands[2]);
  else if (opcode == Opcode::ZeroExtend)
    target = zeroExtend(first, operands[2]);
  else
    target = evaluateBinary(opcode, first, scalars_[operands[2]]);
}

[[gnu::always_inline]] inline Status Interpreter::execute(Opcode opcode, Operands operands) {
  switch (opcode) {
  case Opcode::Check:
    return scalars_[operands[0]] != 0 ? Status() : failCheck(operands);
  case Opcode::MultiplySizes:
    return multiplySizes(operands);
  case Opcode::Dimension:
    scalars_[operands[0]] = frame_.argumentShape(operands[1])[operands[2]];
    return {};
  case Opcode::Argument:
    return setReadOnly(operands[0], frame_.argumentBytes(operands[1]));
  case Opcode::Constant:
    return setReadOnly(operands[0], constants_[operands[1]]);
  case Opcode::Weight:
    return setReadOnly(operands[0], weights_[operands[1]]);
  case Opcode::State:
    buffers_[operands[0]] = {.bytes = states_.use(operands[1]),
                             .isIrreversible = states_.isIrreversible(operands[1])};
    return {};
  case Opcode::Arena:
    return placeInArena(operands);
  case Opcode::Allocate:
    return allocate(operands);
  case Opcode::Result:
    return placeResult(operands);
  case Opcode::MoveBuffer:
    buffers_[operands[0]] = buffers_[operands[1]];
    return {};
  case Opcode::Release:
    buffers_[operands[0]] = {};
    return {};
  case Opcode::Load:
    return load(operands);
  case Opcode::Copy:
    return copy(operands);
  case Opcode::Fill:
    return fill(operands);
  case Opcode::Launch:
    if (!started_.empty()) [[unlikely]]
      TEGULA_TRY(exchanger_->advance());
    return launch(operands);
  case Opcode::CallHost:
    if (!started_.empty())
      TEGULA_TRY(exchanger_->advance());
    return callHost(operands);
  case Opcode::StartExchange:
    return startExchange(operands);
  case Opcode::FinishExchange:
    return finishExchange(operands);
  default:
    return internalError("the interpreter lacks this opcode");
  }
}

Status Interpreter::failCheck(Operands operands) const {
  std::string message = program_->messages[operands[1]];
  std::span<const uint32_t> values = listAfter(operands, 2);
  for (size_t index = 0; index < values.size(); ++index)
    replaceAll(message, concat("{", index, "}"), concat(scalars_[values[index]]));
  return badInput(message);
}

Status Interpreter::multiplySizes(Operands operands) {
  int64_t left = scalars_[operands[1]];
  int64_t right = scalars_[operands[2]];
  if (left < 0 || right < 0)
    return badInput("a tensor cannot have the negative size ", std::min(left, right));

  if (__builtin_mul_overflow(left, right, &scalars_[operands[0]]))
    return badInput("a size of ", left, " x ", right, " is too large to exist");
  return {};
}

Status Interpreter::setReadOnly(uint32_t target, Bytes bytes) {
  buffers_[target] = {{const_cast<std::byte *>(bytes.data()), bytes.size()}, false};
  return {};
}

Status Interpreter::placeInArena(Operands operands) {
  Buffer arena{arena_};
  int64_t offset = scalars_[operands[1]];
  int64_t sizeBytes = scalars_[operands[2]];
  TEGULA_TRY(checkRead(arena, offset, sizeBytes));
  buffers_[operands[0]] = {arena.bytes.subspan(offset, sizeBytes)};
  return {};
}

Status Interpreter::allocate(Operands operands) {
  int64_t sizeBytes = scalars_[operands[1]];
  if (sizeBytes < 0)
    return badInput("a buffer cannot have the negative size ", sizeBytes);

  // In a loop, what the register held from the last round can serve again.
  Buffer &buffer = buffers_[operands[0]];
  buffer = {};
  TEGULA_ASSIGN(buffer.storage, allocator_.allocate(sizeBytes));
  buffer.bytes = buffer.storage.bytes().first(sizeBytes);
  return {};
}

Status Interpreter::placeResult(Operands operands) {
  std::span<const uint32_t> registers = listAfter(operands, 2);
  std::array<int64_t, format::kMaxRank> sizes;
  for (size_t index = 0; index < registers.size(); ++index)
    sizes[index] = scalars_[registers[index]];

  TEGULA_ASSIGN(std::span<std::byte> bytes,
                frame_.placeResult(operands[1], {sizes.data(), registers.size()}));
  buffers_[operands[0]] = {bytes};
  return {};
}

Status Interpreter::load(Operands operands) {
  const Buffer &buffer = buffers_[operands[1]];
  int64_t offset = scalars_[operands[2]];
  TEGULA_TRY(checkRead(buffer, offset, operands[3]));

  int64_t value = 0;
  TEGULA_TRY(launcher_.read(std::as_writable_bytes(std::span(&value, 1)).first(operands[3]),
                            buffer.bytes.subspan(offset, operands[3])));
  scalars_[operands[0]] = value;
  return {};
}

/// `work` takes the offset and the size of a piece. The call can be cancelled between two.
Status Interpreter::inPieces(const Buffer &target, size_t sizeBytes, auto work) {
  constexpr size_t kPieceBytes = size_t{32} << 20;
  if (sizeBytes <= kPieceBytes || target.isIrreversible || launcher_.heap())
    return work(0, sizeBytes);
  for (size_t offset = 0; offset < sizeBytes; offset += kPieceBytes) {
    TEGULA_TRY(interruption_.check());
    TEGULA_TRY(work(offset, std::min(kPieceBytes, sizeBytes - offset)));
  }
  return {};
}

Status Interpreter::copy(Operands operands) {
  const Buffer &to = buffers_[operands[0]];
  const Buffer &from = buffers_[operands[1]];
  int64_t sizeBytes = scalars_[operands[2]];
  TEGULA_TRY(checkWrite(to, 0, sizeBytes));
  TEGULA_TRY(checkRead(from, 0, sizeBytes));

  auto copyPiece = [&](size_t offset, size_t pieceBytes) {
    return launcher_.copy(to.bytes.subspan(offset, pieceBytes),
                          from.bytes.subspan(offset, pieceBytes));
  };
  return overlap(to.bytes, from.bytes) ? copyPiece(0, sizeBytes)
                                       : inPieces(to, sizeBytes, copyPiece);
}

Status Interpreter::fill(Operands operands) {
  const Buffer &buffer = buffers_[operands[0]];
  int64_t sizeBytes = scalars_[operands[1]];
  uint32_t width = operands[3];
  TEGULA_TRY(checkWrite(buffer, 0, sizeBytes));
  if (sizeBytes % width != 0)
    return internalError(sizeBytes, " bytes are no multiple of ", width);

  Bytes value = std::as_bytes(std::span(&scalars_[operands[2]], 1));
  return inPieces(buffer, sizeBytes, [&](size_t offset, size_t pieceBytes) {
    return launcher_.fill(buffer.bytes.subspan(offset, pieceBytes), value.first(width));
  });
}

Status Interpreter::launch(Operands operands) {
  int64_t tileCount = scalars_[operands[1]];
  int64_t scratchBytes = scalars_[operands[2]];
  if (tileCount == 0)
    return {};
  if (tileCount < 0 || scratchBytes < 0)
    return internalError("there are ", tileCount, " tiles and ", scratchBytes, " bytes of scratch");

  Interruption *interruption = &interruption_;
  launchArguments_.clear();
  sizes_.clear();
  for (uint32_t item : listAfter(operands, 3)) {
    if (item & format::kBufferFlag) {
      const Buffer &buffer = buffers_[item - format::kBufferFlag];
      if (buffer.isIrreversible &&
          mayWrite(*variant_.kernels[operands[0]], launchArguments_.size()))
        interruption = nullptr;
      launchArguments_.push_back(reinterpret_cast<uintptr_t>(buffer.bytes.data()));
      sizes_.push_back(buffer.bytes.size());
    } else {
      launchArguments_.push_back(scalars_[item]);
      sizes_.push_back(Launch::kScalar);
    }
  }

  Launch request{operands[0],      tileCount, static_cast<uint64_t>(scratchBytes),
                 launchArguments_, sizes_,    operands - 1,
                 interruption};
  if (!observer_) {
    TEGULA_TRY(launcher_.launch(request));
    return interruption_.check();
  }

  TEGULA_TRY(launcher_.finish());
  observer_->beforeLaunch(request);
  TEGULA_TRY(launcher_.launch(request));
  TEGULA_TRY(launcher_.finish());
  TEGULA_TRY(interruption_.check());
  observer_->afterLaunch(request);
  return {};
}

Status Interpreter::describeHostTensors(Operands operands) {
  const format::HostCallT &call = *variant_.host_calls[operands[0]];
  hostTensors_.clear();
  hostShapes_.clear();
  // The views point into it, so it must not grow meanwhile.
  hostShapes_.reserve((call.arguments.size() + call.results.size()) * format::kMaxRank);

  auto item = listAfter(operands, 1).begin();
  for (const auto *tensors : {&call.arguments, &call.results}) {
    for (const auto &tensor : *tensors) {
      const Buffer &buffer = buffers_[*item++ - format::kBufferFlag];
      for (int64_t size : tensor->shape)
        hostShapes_.push_back(size == format::kDynamicSize ? scalars_[*item++] : size);

      TensorView view{static_cast<ElementType>(tensor->element_type),
                      Shape(hostShapes_).last(tensor->shape.size()), buffer.bytes.data()};
      TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(view.element, view.shape));
      auto checkAccess = tensors == &call.results ? checkWrite : checkRead;
      TEGULA_TRY(checkAccess(buffer, 0, static_cast<int64_t>(sizeBytes)));
      hostTensors_.push_back(view);
    }
  }
  return {};
}

[[gnu::noinline]] Status Interpreter::callHost(Operands operands) {
  TEGULA_TRY(describeHostTensors(operands));
  if (!hostCaller_)
    return badInput("there are no host functions to call");
  TEGULA_TRY(
      interruption_.runUndisturbed([&] { return hostCaller_->call(operands[0], hostTensors_); }));
  return interruption_.check();
}

[[gnu::noinline]] Status Interpreter::startExchange(Operands operands) {
  if (!exchanger_)
    return badInput("there are no other processes to exchange with");
  if (std::ranges::find(started_, operands[0]) != started_.end())
    return internalError("it is under way already");

  const format::ExchangeT &described = *variant_.exchanges[operands[0]];
  auto kind = static_cast<format::ExchangeKind>(described.kind);
  const Buffer &sent = buffers_[operands[1]];
  const Buffer &received = buffers_[operands[2]];
  int64_t pieceBytes = scalars_[operands[3]];
  // No buffer is so large that a multiple of this could then overflow.
  TEGULA_TRY(checkRead(sent, 0, pieceBytes));
  int64_t sentBytes = pieceBytes * format::piecesSent(kind, described.group_size);
  int64_t receivedBytes = pieceBytes * format::piecesReceived(kind, described.group_size);
  TEGULA_TRY(checkRead(sent, 0, sentBytes));
  TEGULA_TRY(checkWrite(received, 0, receivedBytes));

  started_.push_back(operands[0]);
  return exchanger_->start({operands[0], static_cast<uint64_t>(pieceBytes),
                            sent.bytes.first(sentBytes), received.bytes.first(receivedBytes)});
}

[[gnu::noinline]] Status Interpreter::finishExchange(Operands operands) {
  if (std::erase(started_, operands[0]) == 0)
    return internalError("it was not started");
  return exchanger_->finish(operands[0]);
}

[[gnu::noinline]] Status Interpreter::settle(Status own) {
  if (own.ok() && !started_.empty())
    own = internalError("function ", signature_->name, " returns with an exchange under way");
  started_.clear();
  // Work that the device has put off may fail, and the others must learn that before they commit.
  if (own.ok())
    own = launcher_.finish();
  return *(settlement_ = exchanger_->settle(own));
}

Status Interpreter::checkRead(const Buffer &buffer, int64_t offset, int64_t sizeBytes) {
  if (fitsIn(offset, sizeBytes, buffer.bytes.size())) [[likely]]
    return {};
  return internalError(sizeBytes, " bytes at offset ", offset, " lie outside a buffer of ",
                       buffer.bytes.size());
}

Status Interpreter::checkWrite(const Buffer &buffer, int64_t offset, int64_t sizeBytes) {
  if (!buffer.isWritable && sizeBytes != 0)
    return internalError("the buffer is read-only");
  return checkRead(buffer, offset, sizeBytes);
}

} // namespace tegula::runtime
