// Writes a file so that a failure leaves the earlier one whole, and no litter.
//
// The bytes go to a file with no name in the destination's folder, which vanishes with the process
// however that ends. Only `commit` gives it a name. Where the file system has no such files, a
// hidden temporary one stands in. Devices, FIFOs and standard output are written directly.
//
// A process that wants failed writes as errors, not signals, must ignore SIGPIPE and SIGXFSZ.
#pragma once

#include "runtime/base/descriptor.h"

namespace tegula::runtime {

class OutputFile {
public:
  /// "-" is standard output. A symbolic link is followed, and an earlier file passes on its mode.
  static Result<OutputFile> create(const std::string &path);

  OutputFile(OutputFile &&) = default;
  OutputFile &operator=(OutputFile &&) = delete;
  /// Discards what was not committed.
  ~OutputFile();

  Status write(Bytes bytes);
  Status write(std::string_view text) { return write(bytesOf(text)); }

  /// Puts the file in place. Nothing can be written afterwards.
  Status commit();

  /// Whether bytes reach the destination before `commit`.
  [[nodiscard]] bool isDirect() const { return destination_.empty(); }

private:
  explicit OutputFile(std::string name) : name_(std::move(name)) {}
  Status openBeside(const std::string &path);
  bool replaceDestination();
  Status failure() const;

  /// For messages.
  std::string name_;
  Descriptor file_;
  std::string destination_;
  /// Empty while the file has no name.
  std::string temporary_;
};

} // namespace tegula::runtime
