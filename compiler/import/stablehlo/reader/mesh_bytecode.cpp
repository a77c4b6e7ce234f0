// Meshes and shardings are kept as text, in Shardy's syntax. Old exports hold them as strings
// anyway, so one parser (sharding/shardy_text.h) serves all, and only if there are several devices.
// This file spells out what bytecode holds as fields.
#include "compiler/import/stablehlo/reader/bytecode.h"

#include <llvm/ADT/StringExtras.h>
#include <mlir/IR/BuiltinAttributes.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// Attributes may share their parts, so a small file could spell any length. A mesh of the most
/// devices takes a tenth of this.
constexpr size_t kLongestText = size_t{4} << 20;

struct Spelling {
  StringRef dialect;
  uint64_t code;
  /// A letter for each field: see `FieldReader::read`.
  StringRef fields;
  /// `$0` stands for the first field.
  StringRef text;
};

constexpr StringRef kGroups = "replica_group_mesh_axes<mesh = $0, axes = [$1]>";
constexpr StringRef kMesh = "mesh<[$0], device_ids=[$1]>";

constexpr Spelling kSpellings[] = {
    {"sdy", 0, "Q", "{$0}"},
    {"sdy", 1, "si", "$0=$1"},
    {"sdy", 2, "AI", kMesh},
    {"sdy", 3, "ii", ":($0)$1"},
    {"sdy", 4, "so", "$0$1"},
    {"sdy", 5, "Acp", "{$0$1}"},
    {"sdy", 6, "aAA", "<$0, [$1]>"},
    {"sdy", 7, "A", "[$0]"},
    {"sdy", 15, "aAAA", "<$0, [$1], unreduced={$3}>"},
    {"sdy", 16, "A", "[$0]"},
    {"sdy", 17, "aAAAr", "<$0, [$1], unreduced=$4{$3}>"},

    {"stablehlo", 18, "aA", kGroups},
    {"stablehlo", 19, "ii", ":($0)$1"},
    {"stablehlo", 20, "sb", "$0$1"},
    {"stablehlo", 21, "si", "$0=$1"},
    {"stablehlo", 22, "ab", kMesh},

    {"vhlo", 21, "ii", ":($0)$1"},
    {"vhlo", 22, "qv", "$0$1"},
    {"vhlo", 23, "aa", kGroups},
    {"vhlo", 24, "qi", "$0=$1"},
    {"vhlo", 25, "ao", kMesh},
};

class FieldReader {
public:
  explicit FieldReader(DialectBytecodeReader &reader) : reader_(reader), out_(text_) {}

  /// A capital is a list of what its small letter is.
  LogicalResult read(char kind);
  const std::string &text() const { return text_; }

private:
  LogicalResult readAttribute(bool isQuoted);
  LogicalResult write(Attribute value, bool isQuoted);
  void quote(StringRef name);

  DialectBytecodeReader &reader_;
  std::string text_;
  llvm::raw_string_ostream out_;
};

void FieldReader::quote(StringRef name) {
  out_ << '"';
  llvm::printEscapedString(name, out_);
  out_ << '"';
}

LogicalResult FieldReader::write(Attribute value, bool isQuoted) {
  auto list = dyn_cast<ArrayAttr>(value);
  llvm::ListSeparator comma;
  for (Attribute item : list ? list.getValue() : ArrayRef(value)) {
    out_ << comma;
    auto numbers = dyn_cast<DenseIntElementsAttr>(item);
    if (auto string = dyn_cast<StringAttr>(item); string && isQuoted)
      quote(string);
    else if (string)
      out_ << string.getValue();
    else if (auto symbol = dyn_cast<FlatSymbolRefAttr>(item))
      quote(symbol.getValue());
    else if (numbers && std::cmp_less(numbers.size(), kLongestText))
      llvm::interleaveComma(numbers, out_);
    else
      out_ << '!'; // The parser refuses it.
    if (text_.size() > kLongestText)
      return reader_.emitError() << "a sharding is too long";
  }
  return success();
}

LogicalResult FieldReader::readAttribute(bool isQuoted) {
  Attribute value;
  return failure(failed(reader_.readAttribute(value)) || failed(write(value, isQuoted)));
}

LogicalResult FieldReader::read(char kind) {
  uint64_t count = 0;
  int64_t number = 0;
  bool flag = false;
  StringRef name;
  Attribute value;
  LogicalResult result = success();
  switch (kind) {
  case 'a': // An attribute.
  case 'q': // An attribute that is a name.
    return readAttribute(kind == 'q');
  case 'o': // An optional attribute, in three encodings.
    return failure(failed(reader_.readOptionalAttribute(value)) ||
                   (value && failed(write(value, false))));
  case 'b':
    return failure(failed(reader_.readBool(flag)) || (flag && failed(readAttribute(false))));
  case 'v':
    return failure(failed(reader_.readVarInt(count)) ||
                   (count != 0 && failed(readAttribute(false))));
  case 's': // A name.
    result = reader_.readString(name);
    quote(name);
    return result;
  case 'i':
    result = reader_.readSignedVarInt(number);
    out_ << number;
    return result;
  case 'r': // How addends are combined.
    result = reader_.readSignedVarInt(number);
    out_ << (number == 0 ? "" : number == 1 ? "max" : number == 2 ? "min" : "!");
    return result;
  case 'c': // Whether a dimension is closed.
    result = reader_.readBool(flag);
    out_ << (flag ? "" : "?");
    return result;
  case 'p': // A priority.
    return reader_.readVarIntWithFlag(count, flag);
  default:
    result = reader_.readVarInt(count);
    for (uint64_t index = 0; index < count && succeeded(result); ++index) {
      out_ << (index == 0 ? "" : ", ");
      result = read(llvm::toLower(kind));
    }
    return result;
  }
}

} // namespace

Attribute readMeshAttribute(DialectBytecodeReader &reader, StringRef dialect, uint64_t code) {
  const Spelling *spelling = llvm::find_if(kSpellings, [&](const Spelling &each) {
    return each.dialect == dialect && each.code == code;
  });
  if (spelling == std::end(kSpellings))
    return skipAttribute(reader);

  SmallVector<std::string> fields;
  for (char kind : spelling->fields) {
    FieldReader field(reader);
    if (failed(field.read(kind)))
      return nullptr;
    fields.push_back(field.text());
  }

  std::string text = spelling->text.split('$').first.str();
  for (StringRef piece : llvm::drop_begin(llvm::split(spelling->text, '$')))
    text += fields[piece.front() - '0'] + piece.drop_front().str();
  return StringAttr::get(reader.getContext(), text);
}

} // namespace tegula::stablehlo
