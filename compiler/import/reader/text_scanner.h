// Takes the weights out of a model's text before MLIR's parser sees it.
//
// Weights are written as strings of hex digits, up to hundreds of megabytes each. The parser would
// hold the text, the decoded string and a uniqued attribute at once. The scanner instead decodes
// each string into a blob as the text streams by, and leaves the blob's number in its place:
//
//     dense<"0x0000803F...">    becomes    #hex.blob<7>
//     name: "0x04000000..."     becomes    name: "0x08000000" and 7 as eight bytes, in resources
//
// What is left is small, and has its lines where they were. The scanner also counts brackets,
// because the parser recurses on them.
#pragma once

#include <mlir/IR/AsmState.h>
#include <mlir/IR/Diagnostics.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

namespace tegula {

constexpr int kDeepestNesting = 1000;

/// Bytes that grow at their end without being copied, by remapping their pages.
class GrowingBlob {
public:
  GrowingBlob() = default;
  GrowingBlob(const GrowingBlob &) = delete;
  GrowingBlob &operator=(const GrowingBlob &) = delete;
  ~GrowingBlob();

  /// Room for `count` more bytes, of which `commit` keeps the first few.
  char *reserve(size_t count);
  void commit(size_t count) { size_ += count; }

  /// Hands over the bytes and starts again.
  mlir::AsmResourceBlob take();

private:
  char *data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

class TextScanner {
public:
  TextScanner(llvm::StringRef fileName, mlir::MLIRContext &context)
      : fileName_(fileName), context_(context) {}

  /// Takes the next piece of UTF-8, which may end anywhere.
  mlir::LogicalResult scan(llvm::StringRef piece);
  mlir::LogicalResult finish();

  const std::string &text() const { return text_; }
  std::vector<mlir::AsmResourceBlob> &blobs() { return blobs_; }

private:
  enum class State : uint8_t { Code, Comment, String, Escape, Hex };

  mlir::LogicalResult scanCode(char character);
  void scanString(char character);
  void startHex();
  mlir::LogicalResult scanHex(llvm::StringRef &piece);
  mlir::LogicalResult endHex();
  mlir::InFlightDiagnostic error() const;

  llvm::StringRef fileName_;
  mlir::MLIRContext &context_;
  std::string text_;
  std::vector<mlir::AsmResourceBlob> blobs_;

  State state_ = State::Code;
  std::array<int, 4> depths_ = {};
  bool isInResources_ = false;
  size_t stringStart_ = 0;

  GrowingBlob bytes_;
  size_t digitsToSkip_ = 0;
  std::optional<char> oddDigit_;
};

} // namespace tegula
