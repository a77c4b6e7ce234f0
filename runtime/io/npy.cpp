#include "runtime/io/npy.h"

#include "format/preamble.h"
#include "runtime/base/input_file.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

namespace tegula::runtime {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;
constexpr std::string_view kOpaqueByte = "V1";

/// A `descr` without its byte order.
struct TypeCode {
  std::string_view code;
  ElementType element;
};

constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {"b1", ElementType::I1},
    {"i1", ElementType::I8},
    {"i2", ElementType::I16},
    {"i4", ElementType::I32},
    {"i8", ElementType::I64},
    {"u1", ElementType::U8},
    {"u2", ElementType::U16},
    {"u4", ElementType::U32},
    {"u8", ElementType::U64},
    {"V2", ElementType::BF16},
    {"f2", ElementType::F16},
    {"f4", ElementType::F32},
    {"f8", ElementType::F64},
    {"c8", ElementType::ComplexF32},
    {"c16", ElementType::ComplexF64},
});

std::string_view typeCodeOf(ElementType element) {
  const auto *found = std::ranges::find(kTypeCodes, element, &TypeCode::element);
  return found == kTypeCodes.end() ? kOpaqueByte : found->code;
}

Result<ElementType> elementOf(std::string_view code, std::optional<ElementType> expected) {
  if (const auto *found = std::ranges::find(kTypeCodes, code, &TypeCode::code);
      found != kTypeCodes.end())
    return found->element;

  // ml_dtypes writes this one, though NumPy cannot read it back.
  if (code == "f1")
    return ElementType::F8E5M2;
  if (code == kOpaqueByte && expected && typeCodeOf(*expected) == kOpaqueByte)
    return *expected;

  if (code == kOpaqueByte)
    return badInput("it holds one-byte elements of an ml_dtypes type, and none is expected here");
  if (code.starts_with('O'))
    return badInput("it holds pickled Python objects, not numbers");
  return badInput("its element type '", code.substr(0, 16), "' is not supported");
}

struct Header {
  std::string_view descr;
  bool isFortranOrder = false;
  std::vector<int64_t> shape;
};

/// Reads the one kind of Python literal that a header can be.
class HeaderParser {
public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Result<Header> parse() {
    bool isWellFormed = accept("{") && parseList("}", [&] { return parseEntry(); });
    skipSpace();
    if (isStructured_)
      return badInput("it holds records, not numbers");
    if (header_.shape.size() > format::kMaxRank)
      return badInput("its rank is over the limit of ", format::kMaxRank);

    std::ranges::sort(keys_);
    if (!isWellFormed || !rest_.empty() || !std::ranges::equal(keys_, kKeys))
      return badInput("its header is malformed");
    return header_;
  }

private:
  static constexpr std::array<std::string_view, 3> kKeys = {"descr", "fortran_order", "shape"};

  void skipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skipSpace();
    bool isThere = rest_.starts_with(token);
    rest_.remove_prefix(isThere ? token.size() : 0);
    return isThere;
  }

  /// Items with commas between them, and perhaps one after the last.
  bool parseList(std::string_view closing, auto parseItem) {
    while (!accept(closing)) {
      if (!parseItem())
        return false;
      if (!accept(","))
        return accept(closing);
    }
    return true;
  }

  bool parseString(std::string_view &value) {
    for (std::string_view quote : {"'", "\""}) {
      if (!accept(quote))
        continue;
      value = rest_.substr(0, rest_.find(quote));
      rest_.remove_prefix(value.size());
      return accept(quote);
    }
    return false;
  }

  bool parseSize() {
    skipSpace();
    auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), header_.shape.emplace_back());
    rest_ = {end, rest_.end()};
    accept("L"); // Python 2 marked its long integers.
    return error == std::errc() && header_.shape.size() <= format::kMaxRank;
  }

  bool parseEntry() {
    std::string_view &key = keys_.emplace_back();
    if (keys_.size() > kKeys.size() || !parseString(key) || !accept(":"))
      return false;

    if (key == "descr") {
      isStructured_ = accept("[");
      return !isStructured_ && parseString(header_.descr);
    }
    if (key == "fortran_order") {
      header_.isFortranOrder = accept("True");
      return header_.isFortranOrder || accept("False");
    }
    return accept("(") && parseList(")", [&] { return parseSize(); });
  }

  std::string_view rest_;
  Header header_;
  std::vector<std::string_view> keys_;
  bool isStructured_ = false;
};

Result<Bytes> take(Bytes &file, uint64_t sizeBytes, std::string_view what) {
  if (sizeBytes > file.size())
    return badInput("it is cut short: expected ", counted(sizeBytes, "byte"), " of ", what,
                    ", found ", file.size());
  Bytes front = file.first(sizeBytes);
  file = file.subspan(sizeBytes);
  return front;
}

} // namespace

Result<StoredArray> readNpyHeader(Bytes &file, std::optional<ElementType> expected) {
  if (!textOf(file).starts_with(kMagic))
    return badInput("expected a .npy file, found ", describeContent(file));

  TEGULA_ASSIGN(Bytes start, take(file, kMagic.size() + 2, "header"));
  auto major = static_cast<int>(start[kMagic.size()]);
  auto minor = static_cast<int>(start.back());
  if (major < 1 || major > 3 || minor != 0)
    return badInput("expected .npy version 1.0, 2.0 or 3.0, found ", major, ".", minor);

  TEGULA_ASSIGN(Bytes lengthField, take(file, major == 1 ? 2 : 4, "header"));
  uint32_t length = 0;
  std::memcpy(&length, lengthField.data(), lengthField.size());
  TEGULA_ASSIGN(Bytes text, take(file, length, "header"));
  TEGULA_ASSIGN(Header header, HeaderParser(textOf(text)).parse());
  bool hasByteOrder = header.descr.find_first_of("<>|=") == 0;

  StoredArray array;
  array.isColumnMajor = header.isFortranOrder;
  array.isBigEndian = header.descr.starts_with('>');
  array.type.shape = header.shape;
  TEGULA_ASSIGN(array.type.element, elementOf(header.descr.substr(hasByteOrder ? 1 : 0), expected));
  return array;
}

Result<StoredArray> readNpy(Bytes &file, std::optional<ElementType> expected) {
  TEGULA_ASSIGN(StoredArray array, readNpyHeader(file, expected));
  TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(array.type.element, array.type.shape));
  TEGULA_ASSIGN(array.data, take(file, sizeBytes, toString(array.type)));
  return array;
}

std::string npyHeader(ElementType element, Shape shape) {
  std::string sizes;
  for (int64_t size : shape)
    sizes += concat(sizes.empty() ? "" : ", ", size);

  std::string text =
      concat("{'descr': '", infoOf(element).sizeBytes() == 1 ? "|" : "<", typeCodeOf(element),
             "', 'fortran_order': False, 'shape': (", sizes, shape.size() == 1 ? "," : "", "), }");

  // Version 1.0 has two bytes for the length, which is plenty at the largest rank.
  size_t frontBytes = kMagic.size() + 4;
  text.append(kHeaderAlignment - 1 - (frontBytes + text.size()) % kHeaderAlignment, ' ');
  text += '\n';
  return concat(kMagic, '\1', '\0', static_cast<char>(text.size() % 256),
                static_cast<char>(text.size() / 256), text);
}

} // namespace tegula::runtime
