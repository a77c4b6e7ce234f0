// VHLO's attributes and types, decoded straight to the builtin and quantized ones that they mirror.
#include "compiler/import/reader/model_file.h"
#include "compiler/import/reader/weights.h"
#include "compiler/import/stablehlo/reader/attribute_table.h"
#include "compiler/import/stablehlo/reader/bytecode.h"

#include <mlir/Dialect/Quant/IR/Quant.h>
#include <mlir/Dialect/Quant/IR/QuantTypes.h>
#include <mlir/IR/Builders.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

using Reader = DialectBytecodeReader;

enum class AttributeCode : uint64_t {
  Array = 1,
  Boolean = 2,
  ApiVersion = 5,
  Dictionary = 6,
  Float = 8,
  Integer = 9,
  OutputOperandAlias = 10,
  String = 14,
  Tensor = 15,
  Type = 17,
  ResultAccuracy = 20,
};

constexpr std::pair<uint64_t, StringRef> kEnumerationCodes[] = {
    {3, "comparison_direction"}, {4, "comparison_type"},       {7, "fft_type"},
    {11, "precision"},           {12, "rng_algorithm"},        {13, "rng_distribution"},
    {16, "transpose"},           {19, "result_accuracy_mode"},
};

enum class TypeCode : uint64_t {
  Complex = 1,
  Function = 8,
  RankedTensor = 20,
  EncodedTensor = 21,
  Token = 22,
  Tuple = 23,
  Quantized = 24,
  UnrankedTensor = 25,
  QuantizedPerAxis = 30,
  Buffer = 41,
  Future = 42,
  Float8E5M3FNU = 43,
};

template <typename T>
Type plain(MLIRContext *context) {
  return T::get(context);
}

template <unsigned Width, IntegerType::SignednessSemantics Sign = IntegerType::Signless>
Type integer(MLIRContext *context) {
  return IntegerType::get(context, Width, Sign);
}

constexpr auto kUnsigned = IntegerType::Unsigned;

constexpr std::pair<uint64_t, Type (*)(MLIRContext *)> kScalarCodes[] = {
    {0, integer<1>},
    {31, integer<2>},
    {10, integer<4>},
    {11, integer<8>},
    {12, integer<16>},
    {13, integer<32>},
    {14, integer<64>},
    {32, integer<2, kUnsigned>},
    {15, integer<4, kUnsigned>},
    {16, integer<8, kUnsigned>},
    {17, integer<16, kUnsigned>},
    {18, integer<32, kUnsigned>},
    {19, integer<64, kUnsigned>},
    {37, plain<Float4E2M1FNType>},
    {38, plain<Float6E2M3FNType>},
    {39, plain<Float6E3M2FNType>},
    {36, plain<Float8E3M4Type>},
    {35, plain<Float8E4M3Type>},
    {6, plain<Float8E4M3FNType>},
    {27, plain<Float8E4M3FNUZType>},
    {29, plain<Float8E4M3B11FNUZType>},
    {7, plain<Float8E5M2Type>},
    {28, plain<Float8E5M2FNUZType>},
    {40, plain<Float8E8M0FNUType>},
    {2, plain<BFloat16Type>},
    {3, plain<Float16Type>},
    {34, plain<FloatTF32Type>},
    {4, plain<Float32Type>},
    {5, plain<Float64Type>},
    {9, plain<IndexType>},
    {26, plain<NoneType>}, // The witness of a shape constraint.
    {33, plain<NoneType>},
};

auto errorsOf(Reader &reader) {
  return [&reader] { return reader.emitError(); };
}

Attribute readDictionary(Reader &reader) {
  uint64_t size = 0;
  if (failed(reader.readVarInt(size)))
    return nullptr;
  NamedAttrList entries;
  for (uint64_t index = 0; index < size; ++index) {
    StringAttr name;
    Attribute value;
    if (failed(reader.readAttribute(name)) || failed(reader.readAttribute(value)))
      return nullptr;
    entries.set(name, value);
  }
  return entries.getDictionary(reader.getContext());
}

Attribute readFloat(Reader &reader) {
  FloatType type;
  if (failed(reader.readType(type)))
    return nullptr;
  FailureOr<APFloat> value = reader.readAPFloatWithKnownSemantics(type.getFloatSemantics());
  return failed(value) ? nullptr : FloatAttr::get(type, *value);
}

Attribute readInteger(Reader &reader) {
  Type type;
  if (failed(reader.readType(type)) || !type.isIntOrIndex())
    return nullptr;
  FailureOr<APInt> value =
      reader.readAPIntWithKnownWidth(type.isIndex() ? 64 : type.getIntOrFloatBitWidth());
  return failed(value) ? nullptr : IntegerAttr::get(type, *value);
}

Attribute readTensor(Reader &reader) {
  Type type;
  ArrayRef<char> bytes;
  if (failed(reader.readType(type)) || failed(reader.readBlob(bytes)))
    return nullptr;
  return decodeWeights(type, copyOutOfMappedFile(bytes), errorsOf(reader));
}

Attribute readAttributeWithCode(Reader &reader, uint64_t code) {
  for (auto [known, mnemonic] : kEnumerationCodes)
    if (known == code)
      return readEnumeration(reader, mnemonic);

  Builder builder(reader.getContext());
  uint64_t number = 0;
  switch (static_cast<AttributeCode>(code)) {
  case AttributeCode::Array: {
    SmallVector<Attribute> elements;
    auto readElement = [&](Attribute &element) { return reader.readAttribute(element); };
    return failed(readList(reader, elements, readElement)) ? nullptr
                                                           : builder.getArrayAttr(elements);
  }
  case AttributeCode::Boolean:
    return failed(reader.readVarInt(number)) ? nullptr : builder.getBoolAttr(number != 0);
  case AttributeCode::ApiVersion:
    return failed(reader.readVarInt(number))
               ? nullptr
               : builder.getI32IntegerAttr(static_cast<int32_t>(number));
  case AttributeCode::Dictionary:
    return readDictionary(reader);
  case AttributeCode::Float:
    return readFloat(reader);
  case AttributeCode::Integer:
    return readInteger(reader);
  case AttributeCode::OutputOperandAlias:
    return readStructure(reader, "output_operand_alias");
  case AttributeCode::String: {
    StringRef text;
    return failed(reader.readString(text)) ? nullptr : builder.getStringAttr(text);
  }
  case AttributeCode::Tensor:
    return readTensor(reader);
  case AttributeCode::Type: {
    Type type;
    return failed(reader.readType(type)) ? nullptr : TypeAttr::get(type);
  }
  case AttributeCode::ResultAccuracy:
    return readStructure(reader, "result_accuracy");
  }
  return readMeshAttribute(reader, "vhlo", code);
}

/// The bounds that an encoding gives to dynamic sizes are dropped.
Type readShapedType(Reader &reader, TypeCode code) {
  Attribute encoding;
  SmallVector<int64_t> shape;
  Type element;
  if ((code == TypeCode::EncodedTensor && failed(reader.readAttribute(encoding))) ||
      (code != TypeCode::UnrankedTensor && failed(readIntegers(reader, shape))) ||
      failed(reader.readType(element)))
    return nullptr;

  if (code == TypeCode::UnrankedTensor)
    return UnrankedTensorType::getChecked(errorsOf(reader), element);
  if (code == TypeCode::Buffer)
    return MemRefType::getChecked(errorsOf(reader), shape, element);
  return RankedTensorType::getChecked(errorsOf(reader), shape, element);
}

LogicalResult readScale(Reader &reader, double &scale) {
  FailureOr<APFloat> value = reader.readAPFloatWithKnownSemantics(APFloat::IEEEdouble());
  if (succeeded(value))
    scale = value->convertToDouble();
  return value;
}

Type readQuantizedType(Reader &reader, bool isPerAxis) {
  uint64_t flags = 0;
  Type storage;
  Type expressed;
  if (failed(reader.readVarInt(flags)) || failed(reader.readType(storage)) ||
      failed(reader.readType(expressed)))
    return nullptr;

  reader.getContext()->loadDialect<quant::QuantDialect>();
  int64_t least = 0;
  int64_t most = 0;
  if (!isPerAxis) {
    double scale = 0;
    int64_t zero = 0;
    if (failed(readScale(reader, scale)) || failed(reader.readSignedVarInt(zero)) ||
        failed(reader.readSignedVarInt(least)) || failed(reader.readSignedVarInt(most)))
      return nullptr;
    return quant::UniformQuantizedType::getChecked(errorsOf(reader), flags, storage, expressed,
                                                   scale, zero, least, most);
  }

  uint64_t axis = 0;
  SmallVector<double> scales;
  SmallVector<int64_t> zeros;
  if (failed(reader.readVarInt(axis)) || failed(reader.readSignedVarInt(least)) ||
      failed(reader.readSignedVarInt(most)) ||
      failed(readList(reader, scales, [&](double &scale) { return readScale(reader, scale); })) ||
      failed(readIntegers(reader, zeros)))
    return nullptr;
  return quant::UniformQuantizedPerAxisType::getChecked(errorsOf(reader), flags, storage, expressed,
                                                        scales, zeros, static_cast<int32_t>(axis),
                                                        least, most);
}

Type readTypeWithCode(Reader &reader, uint64_t number) {
  MLIRContext *context = reader.getContext();
  for (auto [known, make] : kScalarCodes)
    if (known == number)
      return make(context);

  SmallVector<Type> types;
  switch (auto code = static_cast<TypeCode>(number)) {
  case TypeCode::Complex: {
    FloatType part;
    return failed(reader.readType(part)) ? nullptr : ComplexType::get(part);
  }
  case TypeCode::Function: {
    SmallVector<Type> results;
    if (failed(readTypes(reader, types)) || failed(readTypes(reader, results)))
      return nullptr;
    return FunctionType::get(context, types, results);
  }
  case TypeCode::RankedTensor:
  case TypeCode::EncodedTensor:
  case TypeCode::UnrankedTensor:
  case TypeCode::Buffer:
    return readShapedType(reader, code);
  case TypeCode::Token:
    return tokenType(context);
  case TypeCode::Tuple:
    return failed(readTypes(reader, types)) ? nullptr : TupleType::get(context, types);
  case TypeCode::Future:
    return failed(readTypes(reader, types)) ? nullptr : futureType(context, types);
  case TypeCode::Quantized:
  case TypeCode::QuantizedPerAxis:
    return readQuantizedType(reader, code == TypeCode::QuantizedPerAxis);
  case TypeCode::Float8E5M3FNU:
    reader.emitError() << "the element type f8E5M3FNU is not supported";
    return nullptr;
  }
  reader.emitError() << "unknown VHLO type number " << number;
  return nullptr;
}

struct VhloBytecode : BytecodeDialectInterface {
  explicit VhloBytecode(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  Attribute readAttribute(Reader &reader) const override {
    uint64_t code = 0;
    return failed(reader.readVarInt(code)) ? nullptr : readAttributeWithCode(reader, code);
  }

  Type readType(Reader &reader) const override {
    uint64_t code = 0;
    return failed(reader.readVarInt(code)) ? nullptr : readTypeWithCode(reader, code);
  }
};

} // namespace

std::unique_ptr<DialectInterface> makeVhloBytecode(Dialect *dialect) {
  return std::make_unique<VhloBytecode>(dialect);
}

} // namespace tegula::stablehlo
