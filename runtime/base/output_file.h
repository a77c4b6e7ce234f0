// Writes a file so that a failure leaves the earlier one whole, and no litter.
//
// The bytes go to a file with no name in the destination's folder, which vanishes with the process
// however that ends. Only `commit` gives it a name. Where the file system has no such files, a
// hidden temporary one stands in. Devices, FIFOs and standard output are written directly.
//
// A file is written in whole, aligned huge pages. Linux then caches it in such pages where the file
// system can, and whoever maps it next streams weights about a tenth faster (ext4, Zen 3).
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

  /// Writes out what is buffered, so that a full disk shows before `commit`.
  Status flush();

  /// Puts the file in place. Nothing can be written afterwards.
  Status commit();

  /// Whether bytes reach the destination before `commit`.
  [[nodiscard]] bool isDirect() const { return destination_.empty(); }

private:
  explicit OutputFile(std::string name) : name_(std::move(name)) {}
  Status openBeside(const std::string &path);
  Status writeNow(Bytes bytes);
  bool replaceDestination();
  Status failure() const;

  /// For messages.
  std::string name_;
  Descriptor file_;
  std::string destination_;
  /// Empty while the file has no name.
  std::string temporary_;
  /// What follows the last whole huge page.
  std::vector<std::byte> pending_;
};

} // namespace tegula::runtime
