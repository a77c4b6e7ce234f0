#include "compiler/import/reader/text_scanner.h"

#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/diagnostics.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Process.h>

#include <sys/mman.h>

using namespace mlir;

namespace tegula {
namespace {

constexpr size_t kFirstCapacityBytes = size_t{1} << 20;
constexpr size_t kAlignmentDigits = 8; // A resource starts with its alignment, in four bytes.
constexpr StringLiteral kOpeningBrackets = "([{<";
constexpr StringLiteral kClosingBrackets = ")]}>";

/// Free of branches and tables, so that the compiler vectorizes it.
bool decodeHex(const char *__restrict digits, size_t count, char *__restrict bytes) {
  uint8_t invalid = 0;
  auto value = [&](uint8_t digit) {
    bool isNumber = static_cast<uint8_t>(digit - '0') < 10;
    bool isLetter = static_cast<uint8_t>((digit | 0x20) - 'a') < 6;
    invalid |= static_cast<uint8_t>(isNumber == isLetter);
    return static_cast<uint8_t>((digit & 0xF) + (isLetter ? 9 : 0));
  };
#pragma clang loop vectorize(enable)
  for (size_t index = 0; index < count; ++index)
    bytes[index] = static_cast<char>(value(digits[2 * index]) << 4 | value(digits[2 * index + 1]));
  return invalid == 0;
}

/// MLIR's parser crashes on the elements of an `array<index: ...>`.
bool completesIndexArray(StringRef code, char next) {
  return next == 'x' && code.consume_back("inde") && (code = code.rtrim()).consume_back("<") &&
         code.rtrim().ends_with("array");
}

/// It also makes room for as many results as a use such as `%a#2000000000` implies.
bool extendsLongResultNumber(StringRef code, char next) {
  constexpr size_t kMostDigits = 6;
  StringRef front = code.drop_back(std::min(code.size(), kMostDigits));
  return llvm::isDigit(next) && front.consume_back("#") &&
         llvm::all_of(code.take_back(kMostDigits), llvm::isDigit);
}

} // namespace

GrowingBlob::~GrowingBlob() {
  if (data_)
    munmap(data_, capacity_);
}

char *GrowingBlob::reserve(size_t count) {
  if (!data_ || size_ + count > capacity_) {
    size_t capacity = llvm::alignTo(size_ + size_ / 4 + count + 1, kFirstCapacityBytes);
    void *pages =
        data_ ? mremap(data_, capacity_, capacity, MREMAP_MAYMOVE)
              : mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
      llvm::report_bad_alloc_error("no memory for a constant");
    data_ = static_cast<char *>(pages);
    capacity_ = capacity;
  }
  return data_ + size_;
}

AsmResourceBlob GrowingBlob::take() {
  size_t size = std::exchange(size_, 0);
  if (size < kFirstCapacityBytes) {
    AsmResourceBlob blob = allocateBlob(size);
    std::copy_n(data_, size, blob.getMutableData().begin());
    return blob;
  }

  size_t pageBytes = llvm::sys::Process::getPageSizeEstimate();
  size_t usedBytes = llvm::alignTo(size, pageBytes);
  munmap(data_ + usedBytes, capacity_ - usedBytes);
  auto unmap = [](void *data, size_t sizeBytes, size_t) { munmap(data, sizeBytes); };
  return {ArrayRef(std::exchange(data_, nullptr), size), kBlobAlignment, unmap,
          /*dataIsMutable=*/true};
}

LogicalResult TextScanner::scan(StringRef piece) {
  while (!piece.empty()) {
    if (state_ == State::Hex) {
      if (failed(scanHex(piece)))
        return failure();
      continue;
    }

    char character = piece.front();
    piece = piece.drop_front();
    if (state_ == State::Code && failed(scanCode(character)))
      return failure();
    if (state_ == State::Comment && character == '\n')
      state_ = State::Code;
    bool opensString = state_ == State::String && stringStart_ == text_.size();
    text_.push_back(character);
    if ((state_ == State::String || state_ == State::Escape) && !opensString)
      scanString(character);
  }
  return success();
}

LogicalResult TextScanner::finish() {
  if (state_ == State::Hex)
    return error() << "the file ends inside a constant; was it cut short?";
  return success();
}

LogicalResult TextScanner::scanCode(char character) {
  char previous = text_.empty() ? '\n' : text_.back();
  if (character == '"') {
    state_ = State::String;
    stringStart_ = text_.size();
  } else if (character == '/' && previous == '/') {
    state_ = State::Comment;
  } else if (character == '#' && StringRef(text_).ends_with("{-")) {
    isInResources_ = true;
  } else if (character == '}' && StringRef(text_).ends_with("#-")) {
    isInResources_ = false;
  } else if (character == '.' && StringRef(text_).ends_with("dense<..")) {
    return error() << "the values of this constant were elided when the model was printed; export "
                      "it in full";
  } else if (character == '\0') {
    return error() << "expected text, found a zero byte";
  } else if (completesIndexArray(text_, character)) {
    return error() << "expected an array of integers or floats, found one of index";
  } else if (extendsLongResultNumber(text_, character)) {
    return error() << "expected the number of a result to be under a million";
  }

  // `->`, `<=` and `>=` are not brackets, and a stray `>` only makes the count too low.
  size_t opening = kOpeningBrackets.find(character);
  size_t closing = kClosingBrackets.find(character == '=' && previous == '<' ? '>' : character);
  if (closing != StringRef::npos && !(character == '>' && previous == '-'))
    depths_[closing] = std::max(depths_[closing] - 1, 0);
  if (opening != StringRef::npos && ++depths_[opening] > kDeepestNesting)
    return error() << "brackets are nested deeper than the limit of " << kDeepestNesting;
  return success();
}

void TextScanner::scanString(char character) {
  if (state_ == State::Escape)
    state_ = State::String;
  else if (character == '\\')
    state_ = State::Escape;
  else if (character == '"' || character == '\n')
    state_ = State::Code;
  else if (StringRef(text_).substr(stringStart_) == "\"0x")
    startHex();
}

void TextScanner::startHex() {
  StringRef before = StringRef(text_).take_front(stringStart_);
  if (isInResources_) {
    digitsToSkip_ = kAlignmentDigits;
    state_ = State::Hex;
  } else if (before.consume_back("dense<")) {
    text_.resize(before.size());
    state_ = State::Hex;
  }
}

LogicalResult TextScanner::scanHex(StringRef &piece) {
  StringRef digits = piece.take_front(piece.find('"'));
  piece = piece.drop_front(digits.size());

  size_t skipped = std::min(digitsToSkip_, digits.size());
  digitsToSkip_ -= skipped;
  digits = digits.drop_front(skipped);

  bool isValid = true;
  if (oddDigit_ && !digits.empty()) {
    const char pair[] = {*std::exchange(oddDigit_, std::nullopt), digits.front()};
    isValid = decodeHex(pair, 1, bytes_.reserve(1));
    bytes_.commit(1);
    digits = digits.drop_front();
  }
  size_t count = digits.size() / 2;
  if (!isValid || !decodeHex(digits.data(), count, bytes_.reserve(count)))
    return error() << "expected only hexadecimal digits in this constant";
  bytes_.commit(count);
  if (digits.size() % 2 != 0)
    oddDigit_ = digits.back();

  return piece.consume_front("\"") ? endHex() : success();
}

LogicalResult TextScanner::endHex() {
  if (oddDigit_ || digitsToSkip_ != 0)
    return error() << "this constant's hexadecimal digits stop in the middle of a number";

  uint64_t number = blobs_.size();
  if (isInResources_)
    text_ += "08000000" + llvm::toHex({reinterpret_cast<uint8_t *>(&number), sizeof number}) + '"';
  else
    text_ += "#hex.blob<" + std::to_string(number);
  blobs_.push_back(bytes_.take());
  state_ = State::Code;
  return success();
}

InFlightDiagnostic TextScanner::error() const {
  size_t line = StringRef(text_).count('\n') + 1;
  size_t column = text_.size() - text_.rfind('\n');
  return badInput(FileLineColLoc::get(&context_, fileName_, line, column));
}

} // namespace tegula
