#include "tests/cuda_driver/ptx.h"

#include <algorithm>
#include <optional>
#include <set>

namespace tegula::emulator {
namespace {

using enum Opcode;

/// Between shared arrays, so that an access past one is in none. It keeps the banks as they are.
constexpr uint64_t kSharedGapBytes = 128;

const std::map<std::string_view, Opcode> &opcodes() {
  // clang-format off
  static const std::map<std::string_view, Opcode> kOpcodes = {
      {"abs", Abs}, {"add", Add}, {"addc", AddWithCarry}, {"and", And}, {"bar", Barrier},
      {"barrier", Barrier}, {"bfe", Bfe}, {"bfi", Bfi}, {"bra", Branch}, {"brev", Brev},
      {"clz", Clz}, {"copysign", CopySign}, {"cp", CopyAsync}, {"cvt", Cvt}, {"cvta", Mov},
      {"div", Div}, {"exit", Return}, {"fma", Fma}, {"ld", Load}, {"ldmatrix", LoadMatrices},
      {"mad", Mad},
      {"max", Max}, {"min", Min}, {"mma", Mma}, {"mov", Mov}, {"mul", Mul}, {"neg", Neg},
      {"not", Not}, {"or", Or}, {"popc", Popc}, {"prmt", Prmt}, {"rcp", Rcp}, {"rem", Rem},
      {"ret", Return}, {"selp", Selp}, {"setp", Setp}, {"shf", Shf}, {"shfl", Shuffle},
      {"shl", Shl}, {"shr", Shr}, {"sqrt", Sqrt}, {"st", Store}, {"sub", Sub},
      {"subc", SubWithBorrow}, {"szext", Szext}, {"xor", Xor}};
  // clang-format on
  return kOpcodes;
}

/// Any other would change what an instruction does in a way that the emulator does not follow.
bool isKnownModifier(std::string_view modifier) {
  // clang-format off
  static const std::set<std::string_view> kKnown = {
      "NaN", "aligned", "async", "bfly", "cc", "cg", "clamp", "col", "commit_group", "eq", "equ",
      "ge", "geu", "global", "gt", "gtu", "hi", "l", "le", "leu", "lo", "lt", "ltu", "m16n8k16",
      "m16n8k8", "m8n8", "nan", "nc", "ne", "neu", "num", "param", "r", "rmi", "rn", "rna", "rni",
      "row", "rpi", "rzi", "shared", "sync", "to", "trans", "uni", "v2", "v4", "wait_group", "wide",
      "wrap", "x4"};
  // clang-format on
  return kKnown.contains(modifier);
}

std::optional<Type> typeNamed(const std::string &name) {
  using enum Type::Kind;
  static const std::map<std::string_view, Type> kSpecial = {
      {"pred", {Predicate, 1}}, {"bf16", {BFloat, 16}}, {"tf32", {Tf32, 32}}};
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
  std::vector<std::string> tokens;
  for (size_t at = 0; at < text.size();) {
    size_t end = at + 1;
    if (text.substr(at, 2) == "//") {
      end = text.find('\n', at);
    } else if (kMarks.find(text[at]) != std::string_view::npos) {
      tokens.emplace_back(1, text[at]);
    } else if (!std::isspace(text[at])) {
      end = text.find_first_of(",;:{}[]()<>+@!| \t\n", at);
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
      kernel_.architecture = std::stoi(take().substr(3));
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

  /// A parameter's address is eight times its number.
  void readEntry() {
    kernel_.name = take();
    skipPast("(");
    while (!accept(")")) {
      std::string word = take();
      if (peek() == "," || peek() == ")")
        symbols_[word] = 8 * kernel_.parameterCount++;
    }
  }

  void readSharedArray() {
    skipPast(".b8");
    uint64_t start = kernel_.sharedArrays.empty() ? 0 : kernel_.sharedArrays.back().second;
    start = (start + 15) / 16 * 16 + kSharedGapBytes;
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

    bool hasResult = instruction.opcode <= Load || instruction.opcode > Barrier;
    if (instruction.opcode == Branch)
      branches_.emplace_back(kernel_.code.size(), take());
    for (bool isFirst = true; !accept(";"); isFirst = false) {
      readOperand(isFirst && hasResult ? instruction.results : instruction.sources, instruction);
      accept(",");
    }

    for (size_t token = start; token + 1 < position_; ++token)
      instruction.text += (token == start ? "" : " ") + tokens_[token];
    kernel_.code.push_back(std::move(instruction));
  }

  static void readName(const std::string &name, Instruction &instruction) {
    size_t dot = name.find('.');
    auto known = opcodes().find(std::string_view(name).substr(0, dot));
    if (known == opcodes().end())
      throw Fault("unknown instruction " + name);
    instruction.opcode = known->second;

    while (dot != std::string::npos) {
      size_t next = name.find('.', dot + 1);
      std::string part = name.substr(dot + 1, next - dot - 1);
      if (std::optional<Type> type = typeNamed(part))
        instruction.types.push_back(*type);
      else if (isKnownModifier(part))
        instruction.modifiers.push_back(part);
      else
        throw Fault("unknown modifier in " + name);
      dot = next;
    }
    if (instruction.has("commit_group"))
      instruction.opcode = CommitCopies;
    if (instruction.has("wait_group"))
      instruction.opcode = AwaitCopies;
    if (known->first == "cvta" && !instruction.has("global"))
      throw Fault("only global memory has generic addresses here: " + name);
  }

  void readOperand(std::vector<Slot> &slots, Instruction &instruction) {
    if (accept("[")) {
      slots.push_back(slotOf(take()));
      instruction.offsets.push_back(accept("+") ? std::stoll(take()) : 0);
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
  std::map<std::string, Slot> registers_ = {
      {"_", kSinkSlot}, {"%tid.x", kThreadSlot}, {"%ctaid.x", kBlockSlot}};
  std::map<std::string, uint64_t> symbols_;
  std::map<std::string, size_t> labels_;
  std::vector<std::pair<size_t, std::string>> branches_;
};

} // namespace

Kernel readPtx(std::string_view text) {
  return Reader(text).run();
}

} // namespace tegula::emulator
