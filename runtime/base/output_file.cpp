#include "runtime/base/output_file.h"

#include "runtime/base/memory.h"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <fcntl.h>
#include <filesystem>
#include <sys/stat.h>
#include <unistd.h>

namespace tegula::runtime {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kNewFileMode = 0666;
constexpr int kMostLinks = 40;

/// Such a name means a file that is open already. Replacing it would cut off whoever opened it.
bool namesDescriptor(std::string_view path) {
  return path.starts_with("/dev/std") || path.starts_with("/dev/fd/") || path.starts_with("/proc/");
}

/// Unlike `fs::canonical`, this also follows a link whose target does not exist yet.
fs::path followLinks(fs::path path) {
  for (int step = 0; step < kMostLinks; ++step) {
    std::error_code notALink;
    fs::path target = fs::read_symlink(path, notALink);
    if (notALink)
      break;
    path = path.parent_path() / target;
  }
  return path;
}

std::string folderOf(const fs::path &path) {
  return path.has_parent_path() ? path.parent_path().string() : ".";
}

/// Tries hidden names beside `destination` until `claim` takes one. Empty if it fails for another
/// reason than that the name exists.
std::string claimTemporaryName(const std::string &destination, auto claim) {
  for (int attempt = 0;; ++attempt) {
    std::string name = concat(folderOf(destination), "/.tegula-", getpid(), "-", attempt);
    if (claim(name.c_str()))
      return name;
    if (errno != EEXIST)
      return "";
  }
}

} // namespace

Result<OutputFile> OutputFile::create(const std::string &path) {
  OutputFile output(path == "-" ? "standard output" : path);
  struct stat earlier{};
  bool exists = path != "-" && stat(path.c_str(), &earlier) == 0;

  if (path.empty())
    return badInput("the name of the output file is empty");
  if (path == "-") {
    output.file_ = Descriptor(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else if (!exists && errno != ENOENT) {
    return output.failure();
  } else if (exists && (!S_ISREG(earlier.st_mode) || namesDescriptor(path))) {
    output.file_ = Descriptor(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  } else {
    if (exists && access(path.c_str(), W_OK) != 0)
      return output.failure();
    TEGULA_TRY(output.openBeside(path));
    if (exists)
      fchmod(output.file_.number(), earlier.st_mode & 0777);
  }

  if (!output.file_.isOpen())
    return output.failure();
  return output;
}

Status OutputFile::openBeside(const std::string &path) {
  destination_ = followLinks(path);

  // Naming the file later goes through /proc.
  if (access("/proc/self/fd", X_OK) == 0)
    file_ = Descriptor(
        open(folderOf(destination_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kNewFileMode));
  if (!file_.isOpen())
    temporary_ = claimTemporaryName(destination_, [&](const char *name) {
      file_ = Descriptor(open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kNewFileMode));
      return file_.isOpen();
    });
  return file_.isOpen() ? Status() : failure();
}

OutputFile::~OutputFile() {
  if (file_.isOpen() && !temporary_.empty())
    unlink(temporary_.c_str());
}

Status OutputFile::write(Bytes bytes) {
  if (isDirect())
    return writeNow(bytes);

  Bytes head = bytes.first(std::min(bytes.size(), kHugePageBytes - pending_.size()));
  pending_.insert(pending_.end(), head.begin(), head.end());
  if (pending_.size() < kHugePageBytes)
    return {};
  TEGULA_TRY(writeNow(pending_));

  Bytes rest = bytes.subspan(head.size());
  Bytes tail = rest.last(rest.size() % kHugePageBytes);
  pending_.assign(tail.begin(), tail.end());
  return writeNow(rest.first(rest.size() - tail.size()));
}

Status OutputFile::flush() {
  TEGULA_TRY(writeNow(pending_));
  pending_ = std::vector<std::byte>();
  return {};
}

Status OutputFile::writeNow(Bytes bytes) {
  return file_.write(bytes) ? Status() : failure();
}

Status OutputFile::commit() {
  TEGULA_TRY(flush());
  if (isDirect())
    return file_.close() ? Status() : failure();

  // A signal between naming the file and renaming it would leave litter.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  Status status = replaceDestination() ? Status() : failure();
  if (!status.ok() && !temporary_.empty())
    unlink(temporary_.c_str());
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return status;
}

bool OutputFile::replaceDestination() {
  if (temporary_.empty()) {
    std::string unnamed = concat("/proc/self/fd/", file_.number());
    temporary_ = claimTemporaryName(destination_, [&](const char *name) {
      return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  return !temporary_.empty() && file_.close() &&
         std::rename(temporary_.c_str(), destination_.c_str()) == 0;
}

Status OutputFile::failure() const {
  int number = errno;
  return systemError(number, "cannot write " + name_);
}

} // namespace tegula::runtime
