// Reads the few kinds of token that XLA's and Shardy's shardings are written with.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

#include <string>

namespace tegula::stablehlo {

/// How much of a sharding an error quotes.
constexpr size_t kShownShardingLength = 100;

/// After the first failure it takes nothing more, so a parser has to ask only once, at its end.
class TextCursor {
public:
  explicit TextCursor(llvm::StringRef text) : rest_(text) {}

  /// Empty while all is well.
  const std::string &failure() const { return failure_; }
  bool require(bool condition, const llvm::Twine &message);

  llvm::StringRef rest() const { return rest_; }
  bool isAt(llvm::StringRef token);
  bool take(llvm::StringRef token);
  void expect(llvm::StringRef token);
  void expectEnd();

  /// From 0 to 2^31 - 1.
  int64_t number();
  /// A bare word, or what stands between quotes.
  llvm::StringRef name();
  /// From an opening bracket to the one that closes it, both included.
  llvm::StringRef group();

  /// Items between commas, and then `close`.
  void list(llvm::StringRef close, llvm::function_ref<void()> readItem);
  /// `[1, 2]`, or with other brackets.
  llvm::SmallVector<int64_t> numbers(llvm::StringRef open = "[", llvm::StringRef close = "]");

private:
  void failExpecting(const llvm::Twine &what);

  llvm::StringRef rest_;
  std::string failure_;
};

} // namespace tegula::stablehlo
