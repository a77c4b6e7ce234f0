#include "tests/cuda_driver/ptx.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>
#include <span>

namespace tegula::emulator {
namespace {

using enum Opcode;

/// Between shared arrays, so that an access past one is in none. It keeps the banks as they are.
constexpr uint64_t kSharedGapBytes = 128;
constexpr uint64_t kGenericShared = uint64_t{1} << 62;

const std::map<std::string_view, Opcode> &opcodes() {
  // clang-format off
  static const std::map<std::string_view, Opcode> kOpcodes = {
      {"abs", Abs}, {"add", Add}, {"addc", AddWithCarry}, {"and", And}, {"bar", Barrier},
      {"barrier", Barrier}, {"bfe", Bfe}, {"bfi", Bfi}, {"bra", Branch}, {"brev", Brev},
      {"clz", Clz}, {"copysign", CopySign}, {"cp", CopyAsync}, {"cvt", Cvt}, {"cvta", Mov},
      {"div", Div}, {"exit", Return}, {"fma", Fma}, {"ld", Load}, {"ldmatrix", LoadMatrices},
      {"dp2a", Dp2a}, {"dp4a", Dp4a}, {"ex2", Ex2}, {"mad", Mad},
      {"max", Max}, {"min", Min}, {"mma", Mma}, {"mov", Mov}, {"mul", Mul}, {"neg", Neg},
      {"not", Not}, {"or", Or}, {"popc", Popc}, {"prmt", Prmt}, {"rcp", Rcp}, {"rem", Rem},
      {"ret", Return}, {"selp", Selp}, {"setp", Setp}, {"shf", Shf}, {"shfl", Shuffle},
      {"shl", Shl}, {"shr", Shr}, {"sqrt", Sqrt}, {"st", Store}, {"sub", Sub},
      {"subc", SubWithBorrow}, {"szext", Szext}, {"xor", Xor}};
  // clang-format on
  return kOpcodes;
}

/// Those that the first word of their name does not tell, each by how its name starts.
std::optional<Opcode> opcodeOfLongName(std::string_view name) {
  static const std::map<std::string_view, Opcode> kStarts = {
      {"bar.warp.sync", WarpBarrier},
      {"cp.async.bulk.tensor", CopyBox},
      {"cp.async.commit_group", CommitCopies},
      {"cp.async.wait_group", AwaitCopies},
      {"fence.proxy.async", FenceProxy},
      {"mbarrier.arrive", Arrive},
      {"mbarrier.init", InitGate},
      {"mbarrier.inval", EndGate},
      {"mbarrier.try_wait", AwaitPhase},
      {"setmaxnreg", SetRegisters},
      {"wgmma.commit_group", CommitProducts},
      {"wgmma.fence", FenceProducts},
      {"wgmma.mma_async", StartProduct},
      {"wgmma.wait_group", AwaitProducts}};
  for (auto [start, opcode] : kStarts)
    if (name.starts_with(start))
      return opcode;
  return std::nullopt;
}

bool hasResult(Opcode opcode) {
  return opcode <= Load || (opcode > Barrier && opcode < WarpBarrier) || opcode == Arrive ||
         opcode == AwaitPhase || opcode == StartProduct;
}

bool isModifierOfHopper(std::string_view modifier) {
  // clang-format off
  static const std::set<std::string_view> kKnown = {
      "1d", "2d", "3d", "4d", "5d", "arrive", "bulk", "dec", "expect_tx", "fence", "idx", "inc",
      "init", "inval", "mbarrier::complete_tx::bytes", "mma_async", "parity", "proxy",
      "shared::cluster", "shared::cta", "tensor", "tile", "try_wait", "warp"};
  // clang-format on
  return kKnown.contains(modifier) || modifier.starts_with("m64n");
}

/// Any other would change what an instruction does in a way that the emulator does not follow.
bool isKnownModifier(std::string_view modifier) {
  // clang-format off
  static const std::set<std::string_view> kKnown = {
      "m16n8k32",
      "NaN", "aligned", "async", "bfly", "cc", "cg", "clamp", "col", "commit_group", "eq", "equ",
      "ge", "geu", "global", "gt", "gtu", "hi", "l", "le", "leu", "lo", "lt", "ltu", "m16n8k16",
      "m16n8k8", "m8n8", "nan", "nc", "ne", "neu", "num", "param", "r", "rmi", "rn", "rna", "rni",
      "row", "rpi", "rzi", "shared", "sync", "to", "trans", "uni", "v2", "v4", "wait_group", "wide",
      "wrap", "x4"};
  // clang-format on
  return kKnown.contains(modifier) || isModifierOfHopper(modifier);
}

std::optional<Type> typeNamed(const std::string &name) {
  using enum Type::Kind;
  static const std::map<std::string_view, Type> kSpecial = {{"pred", {Predicate, 1}},
                                                            {"bf16", {BFloat, 16}},
                                                            {"tf32", {Tf32, 32}},
                                                            {"f16x2", {HalfPair, 32}},
                                                            {"bf16x2", {BFloatPair, 32}}};
  static const std::map<char, Type::Kind> kKinds = {
      {'b', Bits}, {'u', Unsigned}, {'s', Signed}, {'f', Float}};
  if (kSpecial.contains(name))
    return kSpecial.at(name);
  for (unsigned bits : {8, 16, 32, 64})
    if (kKinds.contains(name[0]) && name.substr(1) == std::to_string(bits))
      return Type{kKinds.at(name[0]), bits};
  return std::nullopt;
}

/// Words, and single marks of punctuation. Comments are dropped.
std::vector<std::string> tokensOf(std::string_view text) {
  constexpr std::string_view kMarks = ",;:{}[]()<>+@!|";
  constexpr std::string_view kWordEnds = ",;:{}[]()<>+@!| \t\n";
  std::vector<std::string> tokens;
  for (size_t at = 0; at < text.size();) {
    size_t end = at + 1;
    if (text.substr(at, 2) == "//") {
      end = text.find('\n', at);
    } else if (kMarks.find(text[at]) != std::string_view::npos) {
      tokens.emplace_back(1, text[at]);
    } else if (!std::isspace(text[at])) {
      end = text.find_first_of(kWordEnds, at);
      while (end < text.size() && text.substr(end, 2) == "::")
        end = text.find_first_of(kWordEnds, end + 2);
      tokens.emplace_back(text.substr(at, end - at));
    }
    at = end;
  }
  return tokens;
}

class Reader {
public:
  explicit Reader(std::string_view text) : tokens_(tokensOf(text)) {}

  Kernel run() {
    while (position_ < tokens_.size())
      readStatement();
    if (kernel_.code.empty())
      throw Fault("the module has no kernel");
    if (kernel_.dynamicShared && !kernel_.sharedArrays.empty())
      throw Fault("the emulator has either static or dynamic shared memory");
    for (auto &[number, label] : branches_) {
      if (!labels_.contains(label))
        throw Fault("there is no label " + label);
      kernel_.code[number].target = labels_[label];
    }
    return std::move(kernel_);
  }

private:
  [[nodiscard]] const std::string &peek() const {
    if (position_ >= tokens_.size())
      throw Fault("the text ends early");
    return tokens_[position_];
  }

  std::string take() {
    std::string token = peek();
    ++position_;
    return token;
  }

  bool accept(std::string_view token) { return peek() == token && !take().empty(); }

  void skipPast(std::string_view token) {
    while (take() != token)
      continue;
  }

  void readStatement() {
    std::string first = take();
    if (first == "{" || first == "}" || first == ".visible")
      return;
    if (first == ".version" || first == ".address_size" || first == ".minnctapersm")
      take();
    else if (first == ".target")
      readTarget();
    else if (first == ".maxnreg")
      kernel_.mostRegisters = std::stoi(take());
    else if (first == ".reqntid")
      kernel_.requiredThreads = std::stoul(take());
    else if (first == ".entry")
      readEntry();
    else if (first == ".shared")
      readSharedArray();
    else if (first == ".extern")
      readDynamicShared();
    else if (first == ".reg" || first == ".pragma")
      skipPast(";");
    else if (accept(":"))
      labels_[first] = kernel_.code.size();
    else
      readInstruction(first);
  }

  void readTarget() {
    kernel_.isSpecific = peek().ends_with('a');
    kernel_.architecture = std::stoi(take().substr(3));
  }

  void readEntry() {
    kernel_.name = take();
    skipPast("(");
    while (!accept(")")) {
      readParameter();
      accept(",");
    }
  }

  /// The alignment of a pointer is that of what it points to.
  void readParameter() {
    skipPast(".param");
    uint64_t alignment = accept(".align") ? std::stoul(take()) : 1;
    uint64_t sizeBytes = typeNamed(take().substr(1)).value_or(Type()).bits / 8;
    while (peek().starts_with('.') || std::isdigit(peek()[0]))
      take();

    alignment = std::max(alignment, sizeBytes);
    uint64_t start = kernel_.parameters.empty() ? 0 : kernel_.parameters.back().second;
    start = (start + alignment - 1) / alignment * alignment;
    symbols_[take()] = start;
    if (accept("[")) {
      sizeBytes *= std::stoul(take());
      skipPast("]");
    }
    kernel_.parameters.emplace_back(start, start + sizeBytes);
  }

  void readSharedArray() {
    skipPast(".align");
    uint64_t alignment = std::max<uint64_t>(std::stoul(take()), 16);
    skipPast(".b8");
    uint64_t start = kernel_.sharedArrays.empty() ? 0 : kernel_.sharedArrays.back().second;
    start = (start + kSharedGapBytes + alignment - 1) / alignment * alignment;
    symbols_[take()] = start;
    skipPast("[");
    kernel_.sharedArrays.emplace_back(start, start + std::stoul(take()));
    skipPast(";");
  }

  /// It is as little aligned as its declaration allows.
  void readDynamicShared() {
    skipPast(".align");
    uint64_t alignment = std::stoul(take());
    skipPast(".b8");
    kernel_.dynamicShared = symbols_[take()] = (kSharedGapBytes / alignment | 1) * alignment;
    skipPast(";");
  }

  void readInstruction(std::string name) {
    Instruction instruction;
    size_t start = position_ - 1;
    if (name == "@") {
      instruction.isGuardNegated = accept("!");
      instruction.guard = slotOf(take());
      name = take();
    }
    readName(name, instruction);

    if (instruction.opcode >= SetRegisters && !kernel_.isSpecific)
      throw Fault(name + " needs sm_90a");
    if (instruction.opcode == Branch)
      branches_.emplace_back(kernel_.code.size(), take());
    for (bool isFirst = true; !accept(";"); isFirst = false) {
      bool isResult = isFirst && hasResult(instruction.opcode);
      readOperand(isResult ? instruction.results : instruction.sources, instruction);
      accept(",");
    }

    // No access can use a generic address of shared memory here, but it can be turned back.
    if (name.starts_with("cvta") && instruction.has("shared")) {
      instruction.opcode = instruction.has("to") ? Sub : Add;
      instruction.sources.push_back(constant(kGenericShared));
    }

    for (size_t token = start; token + 1 < position_; ++token)
      instruction.text += (token == start ? "" : " ") + tokens_[token];
    kernel_.code.push_back(std::move(instruction));
  }

  static void readName(const std::string &name, Instruction &instruction) {
    size_t dot = name.find('.');
    auto known = opcodes().find(std::string_view(name).substr(0, dot));
    if (std::optional<Opcode> opcode = opcodeOfLongName(name))
      instruction.opcode = *opcode;
    else if (known != opcodes().end())
      instruction.opcode = known->second;
    else
      throw Fault("unknown instruction " + name);

    while (dot != std::string::npos) {
      size_t next = name.find('.', dot + 1);
      std::string part = name.substr(dot + 1, next - dot - 1);
      if (std::optional<Type> type = typeNamed(part))
        instruction.types.push_back(*type);
      else if (isKnownModifier(part) || name == "ex2.approx.ftz.f32" ||
               name == "rcp.approx.ftz.f32")
        instruction.modifiers.push_back(part);
      else
        throw Fault("unknown modifier in " + name);
      dot = next;
    }
  }

  void readOperand(std::vector<Slot> &slots, Instruction &instruction) {
    if (accept("[")) {
      slots.push_back(slotOf(take()));
      instruction.offsets.push_back(accept("+") ? std::stoll(take()) : 0);
      if (accept(","))
        readOperand(slots, instruction);
      skipPast("]");
    } else if (accept("{")) {
      while (!accept("}")) {
        slots.push_back(slotOf(take()));
        accept(",");
      }
    } else {
      slots.push_back(slotOf(take()));
    }
  }

  Slot slotOf(const std::string &word) {
    if (word.starts_with("0f") || word.starts_with("0d"))
      return constant(std::stoull(word.substr(2), nullptr, 16));
    if (word[0] == '-' || std::isdigit(word[0]))
      return constant(std::stoull(word, nullptr, 0));
    if (symbols_.contains(word))
      return constant(symbols_[word]);
    if (word.find('.') != std::string::npos && !registers_.contains(word))
      throw Fault("unknown special register " + word);

    auto [found, isNew] = registers_.try_emplace(word, kernel_.slotCount);
    kernel_.slotCount += isNew ? 1 : 0;
    return found->second;
  }

  Slot constant(uint64_t value) {
    auto [found, isNew] = kernel_.constants.try_emplace(value, kernel_.slotCount);
    kernel_.slotCount += isNew ? 1 : 0;
    return found->second;
  }

  std::vector<std::string> tokens_;
  size_t position_ = 0;
  Kernel kernel_;
  std::map<std::string, Slot> registers_ = {{"_", kSinkSlot},
                                            {"%tid.x", kThreadSlot},
                                            {"%ctaid.x", kBlockSlot},
                                            {"%nctaid.x", kBlocksSlot}};
  std::map<std::string, uint64_t> symbols_;
  std::map<std::string, size_t> labels_;
  std::vector<std::pair<size_t, std::string>> branches_;
};

} // namespace

Kernel readPtx(std::string_view text) {
  return Reader(text).run();
}

std::vector<uint64_t> copyParameters(const Kernel &kernel, void *const *values) {
  uint64_t sizeBytes = kernel.parameters.empty() ? 0 : kernel.parameters.back().second;
  std::vector<uint64_t> words((sizeBytes + 7) / 8);
  for (auto [start, end] : kernel.parameters)
    std::memcpy(std::as_writable_bytes(std::span(words)).data() + start, *values++, end - start);
  return words;
}

} // namespace tegula::emulator
