#include "compiler/import/stablehlo/reader/jax_export.h"

#include "compiler/ir/dialect/diagnostics.h"

#include <mlir/AsmParser/AsmParser.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Builders.h>

#include <flatbuffers/flatbuffers.h>

using namespace mlir;
namespace fb = flatbuffers;

namespace tegula::stablehlo {
namespace {

// The numbers of the fields in JAX's schema.
enum ExportedField : uint8_t {
  kArgumentValues = 3,
  kPlatforms = 9,
  kModule = 13,
  kKeptArguments = 15,
  kUniqueValues = 19,
  kArgumentValueNumbers = 22,
};
enum ValueField : uint8_t { kShape = 1, kElementType = 2 };

struct ElementType {
  StringRef name;
  int64_t keyWords = 0; ///< A random key is an innermost dimension of this many words.
};

// By JAX's code. `float0`, the type of an integer's tangent, is passed as booleans.
constexpr ElementType kElementTypes[] = {{"i1"},           {"i8"},           {"i16"},
                                         {"i32"},          {"i64"},          {"ui8"},
                                         {"ui16"},         {"ui32"},         {"ui64"},
                                         {"f16"},          {"f32"},          {"f64"},
                                         {"complex<f32>"}, {"complex<f64>"}, {"bf16"},
                                         {"i4"},           {"ui4"},          {"f8E4M3B11FNUZ"},
                                         {"f8E4M3FN"},     {"f8E4M3FNUZ"},   {"f8E5M2"},
                                         {"f8E5M2FNUZ"},   {"i1"},           {"f8E4M3"},
                                         {"f8E3M4"},       {"f8E8M0FNU"},    {"f4E2M1FN"},
                                         {"ui32", 2},      {"ui32", 4},      {"ui32", 4}};

/// Reads a FlatBuffer without its schema, checking each part as it is reached.
class CheckedBuffer {
public:
  explicit CheckedBuffer(StringRef bytes)
      : bytes_(bytes), verifier_(bytes.bytes_begin(), bytes.size(), /*max_depth=*/UINT32_MAX,
                                 /*max_tables=*/UINT32_MAX) {}

  bool isDamaged() const { return isDamaged_; }

  const fb::Table *root() {
    return require(verifier_.VerifyOffset(0) != 0) ? checked(fb::GetRoot<fb::Table>(bytes_.data()))
                                                   : nullptr;
  }

  /// Null where the field is absent or damaged.
  template <typename Element>
  const fb::Vector<Element> *vector(const fb::Table &table, uint8_t field) {
    fb::voffset_t slot = fb::FieldIndexToOffset(field);
    if (!require(table.VerifyOffset(verifier_, slot)))
      return nullptr;
    const auto *found = table.GetPointer<const fb::Vector<Element> *>(slot);
    return require(verifier_.VerifyVector(found)) ? found : nullptr;
  }

  template <typename Number>
  SmallVector<Number> numbers(const fb::Table &table, uint8_t field) {
    const auto *found = vector<Number>(table, field);
    return found ? SmallVector<Number>(found->data(), found->data() + found->size())
                 : SmallVector<Number>();
  }

  SmallVector<StringRef> strings(const fb::Table &table, uint8_t field) {
    SmallVector<StringRef> strings;
    const auto *found = vector<fb::Offset<fb::String>>(table, field);
    if (found && require(verifier_.VerifyVectorOfStrings(found)))
      for (const fb::String *string : *found)
        strings.emplace_back(string->c_str(), string->size());
    return strings;
  }

  SmallVector<const fb::Table *> tables(const fb::Table &table, uint8_t field) {
    SmallVector<const fb::Table *> tables;
    if (const auto *found = vector<fb::Offset<fb::Table>>(table, field))
      for (const fb::Table *element : *found)
        if (checked(element))
          tables.push_back(element);
    return tables;
  }

  int8_t byte(const fb::Table &table, uint8_t field) {
    fb::voffset_t slot = fb::FieldIndexToOffset(field);
    fb::voffset_t offset = table.GetOptionalFieldOffset(slot);
    const auto *start = reinterpret_cast<const char *>(&table);
    return require(offset < bytes_.end() - start) ? table.GetField<int8_t>(slot, 0) : int8_t{0};
  }

  bool require(bool condition) {
    isDamaged_ |= !condition;
    return condition;
  }

private:
  const fb::Table *checked(const fb::Table *table) {
    return require(table->VerifyTableStart(verifier_)) ? table : nullptr;
  }

  StringRef bytes_;
  fb::Verifier verifier_;
  bool isDamaged_ = false;
};

SmallVector<JaxExport::Argument> readArguments(CheckedBuffer &buffer, const fb::Table &root) {
  // Later versions store each distinct value once.
  SmallVector<const fb::Table *> values = buffer.tables(root, kArgumentValues);
  if (values.empty()) {
    SmallVector<const fb::Table *> unique = buffer.tables(root, kUniqueValues);
    for (uint32_t number : buffer.numbers<uint32_t>(root, kArgumentValueNumbers))
      if (buffer.require(number < unique.size()))
        values.push_back(unique[number]);
  }

  SmallVector<JaxExport::Argument> arguments;
  for (const fb::Table *value : values) {
    JaxExport::Argument &argument = arguments.emplace_back();
    argument.elementCode = buffer.byte(*value, kElementType);
    for (StringRef text : buffer.strings(*value, kShape)) {
      int64_t size = 0;
      bool isSymbolic = text.getAsInteger(10, size) || size < 0;
      argument.shape.push_back(isSymbolic ? ShapedType::kDynamic : size);
    }
  }
  return arguments;
}

/// Null for an element type that is newer than the table.
Type typeOf(const JaxExport::Argument &argument, MLIRContext *context) {
  if (argument.elementCode < 0 ||
      std::cmp_greater_equal(argument.elementCode, std::size(kElementTypes)))
    return nullptr;
  const ElementType &element = kElementTypes[argument.elementCode];
  SmallVector<int64_t> shape = argument.shape;
  if (element.keyWords != 0)
    shape.push_back(element.keyWords);
  return RankedTensorType::get(shape, parseType(element.name, context));
}

LogicalResult choosePlatform(func::FuncOp main, ArrayRef<StringRef> platforms) {
  auto type = main.getNumArguments() == 0
                  ? nullptr
                  : dyn_cast<RankedTensorType>(main.getArgument(0).getType());
  if (!type || type.getRank() != 0 || !type.getElementType().isSignlessInteger())
    return badInput(main.getLoc()) << "expected an export for several platforms to take the "
                                      "platform's number first";

  const auto *cpu = llvm::find(platforms, "cpu");
  APInt number(type.getElementTypeBitWidth(), cpu == platforms.end() ? 0 : cpu - platforms.begin());
  auto builder = OpBuilder::atBlockBegin(&main.front());
  Operation *constant =
      builder.create(main.getLoc(), builder.getStringAttr("stablehlo.constant"), {}, type,
                     builder.getNamedAttr("value", DenseElementsAttr::get(type, number)));
  main.getArgument(0).replaceAllUsesWith(constant->getResult(0));
  return main.eraseArgument(0);
}

} // namespace

std::optional<JaxExport> JaxExport::parse(StringRef file) {
  if (file.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    return std::nullopt;
  CheckedBuffer buffer(file);
  const fb::Table *root = buffer.root();
  const auto *module = root ? buffer.vector<char>(*root, kModule) : nullptr;
  if (!module)
    return std::nullopt;

  JaxExport exported;
  exported.bytecode_ = StringRef(module->data(), module->size());
  exported.platforms_ = buffer.strings(*root, kPlatforms);
  exported.arguments_ = readArguments(buffer, *root);
  exported.keptArguments_ = buffer.numbers<uint16_t>(*root, kKeptArguments);
  return buffer.isDamaged() ? std::nullopt : std::optional(exported);
}

LogicalResult JaxExport::restoreSignature(ModuleOp module) const {
  auto main = module.lookupSymbol<func::FuncOp>("main");
  if (!main || main.isExternal())
    return badInput(module.getLoc()) << "expected a JAX export to have a function called main";
  if (platforms_.size() > 1 && failed(choosePlatform(main, platforms_)))
    return failure();

  llvm::BitVector isKept(arguments_.size());
  for (uint16_t number : keptArguments_)
    if (number < isKept.size())
      isKept.set(number);
  if (isKept.count() != keptArguments_.size() || isKept.count() > main.getNumArguments())
    return badInput(main.getLoc()) << "the JAX export's list of arguments does not fit its module";

  // The tokens of ordered effects come first.
  unsigned tokens = main.getNumArguments() - isKept.count();
  for (auto [number, argument] : llvm::enumerate(arguments_)) {
    if (isKept[number])
      continue;
    Type type = typeOf(argument, module.getContext());
    if (!type || failed(main.insertArgument(tokens + number, type, nullptr, main.getLoc())))
      return badInput(main.getLoc()) << "argument " << number << " has an unknown element type";
  }
  return success();
}

} // namespace tegula::stablehlo
