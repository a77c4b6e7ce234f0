// ONNX's numbers for element types. The table is newer than the schema that the reader is built on.
#include "compiler/import/onnx/onnx.h"

#include <mlir/AsmParser/AsmParser.h>

using namespace mlir;

namespace tegula::onnx {
namespace {

struct Element {
  StringRef name;
  /// As MLIR spells it. Empty for those that no operator computes with.
  StringRef type;
};

constexpr Element kElements[] = {
    {"undefined", ""},
    {"float", "f32"},
    {"uint8", "ui8"},
    {"int8", "i8"},
    {"uint16", "ui16"},
    {"int16", "i16"},
    {"int32", "i32"},
    {"int64", "i64"},
    {"string", ""},
    {"bool", "i1"},
    {"float16", "f16"},
    {"double", "f64"},
    {"uint32", "ui32"},
    {"uint64", "ui64"},
    {"complex64", ""},
    {"complex128", ""},
    {"bfloat16", "bf16"},
    {"float8e4m3fn", "f8E4M3FN"},
    {"float8e4m3fnuz", "f8E4M3FNUZ"},
    {"float8e5m2", "f8E5M2"},
    {"float8e5m2fnuz", "f8E5M2FNUZ"},
    {"uint4", "ui4"},
    {"int4", "i4"},
    {"float4e2m1", "f4E2M1FN"},
    {"float8e8m0", "f8E8M0FNU"},
    {"uint2", "ui2"},
    {"int2", "i2"},
    {"float6e2m3", "f6E2M3FN"},
    {"float6e3m2", "f6E3M2FN"},
};

bool isKnown(int64_t code) {
  return code >= 0 && code < std::ssize(kElements);
}

} // namespace

Type elementType(MLIRContext *context, int64_t code) {
  if (!isKnown(code) || kElements[code].type.empty())
    return nullptr;
  return parseType(kElements[code].type, context);
}

std::string elementName(int64_t code) {
  return isKnown(code) ? kElements[code].name.str() : "number " + std::to_string(code);
}

} // namespace tegula::onnx
