// The whole content of a file as bytes in memory.
//
// A regular file is mapped, so opening one costs nothing whatever its size, and its pages are
// shared with the system's cache. Its bytes then change when the file does, so content that is kept
// for long is copied instead. A pipe is read to its end.
#pragma once

#include "runtime/base/memory.h"
#include "runtime/base/tensor_type.h"

namespace tegula::runtime {

class InputFile {
public:
  /// "-" is standard input. A file that starts with `markToCopy`, if one is given, is copied.
  static Result<InputFile> open(const std::string &path, Bytes markToCopy = {});

  /// `name` is for messages. The descriptor stays the caller's, and may be closed afterwards.
  static Result<InputFile> read(int descriptor, const std::string &name, Bytes markToCopy = {});

  /// For content that was made in memory, such as by decompressing it.
  static InputFile holding(Memory content);

  /// They are aligned to 64 bytes, and stay where they are when the object moves.
  [[nodiscard]] Bytes bytes() const { return memory_.bytes().first(sizeBytes_); }

  [[nodiscard]] bool isMapped() const { return isMapped_; }

  /// Gives back the pages of a mapped file. They are read again if they are needed again.
  void dropPages() const;

private:
  InputFile(Memory memory, size_t sizeBytes) : memory_(std::move(memory)), sizeBytes_(sizeBytes) {}
  static Result<InputFile> readCopy(int descriptor, size_t sizeBytes, const std::string &action);
  static Result<InputFile> readStream(int descriptor, const std::string &action);

  Memory memory_;
  size_t sizeBytes_;
  bool isMapped_ = false;
};

/// For a message about a file of the wrong kind: what it is instead, such as "a Git LFS pointer".
std::string describeContent(Bytes content);

} // namespace tegula::runtime
