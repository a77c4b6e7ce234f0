#include "compiler/import/stablehlo/reader/attribute_table.h"
#include "compiler/import/stablehlo/reader/syntax.h"

#include <mlir/IR/Builders.h>

#include <map>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// One of the three lists of a convolution: two dimensions with letters, the others with numbers.
struct Layout {
  StringRef letters[2];
  StringRef fields[2];
  StringRef spatialField;
};

constexpr Layout kInputLayout = {
    {"b", "f"}, {"input_batch_dimension", "input_feature_dimension"}, "input_spatial_dimensions"};
constexpr Layout kKernelLayout = {
    {"i", "o"},
    {"kernel_input_feature_dimension", "kernel_output_feature_dimension"},
    "kernel_spatial_dimensions"};
constexpr Layout kOutputLayout = {{"b", "f"},
                                  {"output_batch_dimension", "output_feature_dimension"},
                                  "output_spatial_dimensions"};

ParseResult parseLayout(AsmParser &parser, const Layout &layout, NamedAttrList &fields) {
  Builder &builder = parser.getBuilder();
  SMLoc start = parser.getCurrentLocation();
  std::map<int64_t, int64_t> spatial;
  int64_t position = 0;
  auto parseDimension = [&]() -> ParseResult {
    int64_t current = position++;
    for (auto [letter, field] : llvm::zip(layout.letters, layout.fields)) {
      if (succeeded(parser.parseOptionalKeyword(letter))) {
        fields.set(field, builder.getI64IntegerAttr(current));
        return success();
      }
    }
    int64_t number = 0;
    if (parser.parseInteger(number))
      return failure();
    spatial[number] = current;
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseDimension))
    return failure();

  auto count = static_cast<int64_t>(spatial.size());
  bool isNumbered = count == 0 || (spatial.begin()->first == 0 && spatial.rbegin()->first < count);
  if (!isNumbered || count + 2 != position || !fields.get(layout.fields[0]) ||
      !fields.get(layout.fields[1]))
    return parser.emitError(start) << "expected '" << layout.letters[0] << "', '"
                                   << layout.letters[1] << "' and the numbers from 0, once each";
  fields.set(layout.spatialField,
             builder.getDenseI64ArrayAttr(llvm::to_vector(llvm::make_second_range(spatial))));
  return success();
}

Attribute parseField(AsmParser &parser, FieldKind kind) {
  if (kind == FieldKind::List) {
    SmallVector<int64_t> values;
    return parseIntegers(parser, values) ? nullptr
                                         : parser.getBuilder().getDenseI64ArrayAttr(values);
  }
  if (kind == FieldKind::Integer || kind == FieldKind::OptionalInteger) {
    int64_t value = 0;
    return parser.parseInteger(value) ? nullptr : parser.getBuilder().getI64IntegerAttr(value);
  }
  Attribute value;
  return parser.parseAttribute(value) ? nullptr : value;
}

/// `field = value, ...>`
Attribute parseFields(AsmParser &parser, StringRef mnemonic) {
  SmallVector<FieldSpec> specs = structureFields(mnemonic);
  NamedAttrList fields;
  while (failed(parser.parseOptionalGreater())) {
    SMLoc start = parser.getCurrentLocation();
    StringRef name;
    if (parser.parseKeyword(&name) || parser.parseEqual())
      return nullptr;

    auto *spec = llvm::find_if(specs, [&](const FieldSpec &field) { return field.name == name; });
    if (spec == specs.end() || fields.get(name)) {
      parser.emitError(start) << "unknown or repeated field '" << name << "' of " << mnemonic;
      return nullptr;
    }
    // A structure within another may leave out its mnemonic.
    bool isBare =
        spec->kind == FieldKind::OptionalStructure && succeeded(parser.parseOptionalLess());
    Attribute value = isBare ? parseFields(parser, spec->kindName) : parseField(parser, spec->kind);
    if (!value)
      return nullptr;
    fields.append(name, value);
    (void)parser.parseOptionalComma();
  }
  return fields.getDictionary(parser.getContext());
}

Attribute parseConvolutionNumbers(AsmParser &parser) {
  if (parser.parseLess())
    return nullptr;
  if (succeeded(parser.parseOptionalKeyword("raw")))
    return parseFields(parser, "conv");
  Attribute numbers = parseConvolutionLayouts(parser);
  return !numbers || parser.parseGreater() ? nullptr : numbers;
}

/// `CASE` or `<CASE>`
Attribute parseEnumeration(AsmParser &parser, StringRef mnemonic) {
  bool isBracketed = succeeded(parser.parseOptionalLess());
  SMLoc start = parser.getCurrentLocation();
  StringRef name;
  if (parser.parseKeyword(&name) || (isBracketed && parser.parseGreater()))
    return nullptr;
  if (!llvm::is_contained(enumerationCases(mnemonic), name)) {
    parser.emitError(start) << "unknown " << mnemonic << " '" << name << "'";
    return nullptr;
  }
  return parser.getBuilder().getStringAttr(name);
}

} // namespace

ParseResult parseIntegers(AsmParser &parser, SmallVectorImpl<int64_t> &values) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                        [&] { return parser.parseInteger(values.emplace_back()); });
}

Attribute parseList(AsmParser &parser) {
  if (*parser.getCurrentLocation().getPointer() == '[')
    return parseField(parser, FieldKind::List);
  return parseField(parser, FieldKind::Attribute);
}

Attribute parseConvolutionLayouts(AsmParser &parser) {
  NamedAttrList fields;
  if (parseLayout(parser, kInputLayout, fields) || parser.parseKeyword("x") ||
      parseLayout(parser, kKernelLayout, fields) || parser.parseArrow() ||
      parseLayout(parser, kOutputLayout, fields))
    return nullptr;
  return fields.getDictionary(parser.getContext());
}

Attribute parseStructure(AsmParser &parser, StringRef mnemonic) {
  return parser.parseLess() ? nullptr : parseFields(parser, mnemonic);
}

Attribute parseDialectAttribute(DialectAsmParser &parser) {
  StringRef mnemonic;
  if (parser.parseKeyword(&mnemonic))
    return nullptr;
  if (mnemonic == "conv")
    return parseConvolutionNumbers(parser);
  if (!structureFields(mnemonic).empty())
    return parseStructure(parser, mnemonic);
  if (!enumerationCases(mnemonic).empty())
    return parseEnumeration(parser, mnemonic);
  if (mnemonic == "replica_group_mesh_axes")
    return parser.getBuilder().getStringAttr(parser.getFullSymbolSpec());

  // Bounds and whatever comes next. An op that needs more than this is refused later.
  return parser.getBuilder().getUnitAttr();
}

Type parseDialectType(DialectAsmParser &parser) {
  if (succeeded(parser.parseOptionalKeyword("token")))
    return tokenType(parser.getContext());

  SmallVector<Type> values;
  if (parser.parseKeyword("future", " or 'token'") || parser.parseLess() ||
      parser.parseTypeList(values) || parser.parseGreater())
    return nullptr;
  return futureType(parser.getContext(), values);
}

} // namespace tegula::stablehlo
