#include "runtime/base/input_file.h"

#include "runtime/base/descriptor.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tegula::runtime {
namespace {

constexpr size_t kFirstStreamBytes = size_t{64} << 10;

/// Bytes near the start of a file that tell its kind.
struct Mark {
  size_t offset;
  std::string_view bytes;
  std::string_view description;
};

constexpr auto kMarks = std::to_array<Mark>({
    {0, "version https://git-lfs", "a Git LFS pointer (`git lfs pull` fetches the real file)"},
    {0, "\x89TGM", "a Tegula module"},
    {0, "\x93NUMPY", "a .npy file"},
    {0, "ML\xefR", "MLIR bytecode"},
    {0, "<!DOCTYPE", "an HTML page"},
    {0, "<html", "an HTML page"},
    {8, "IREE", "an IREE .vmfb module"},
    {30, "module.fb", "an IREE .vmfb module"},
    {0, "PK\x03\x04", "a ZIP archive"},
});

bool startsWith(int descriptor, Bytes mark) {
  std::string start(mark.size(), '\0');
  return pread(descriptor, start.data(), start.size(), 0) == std::ssize(mark) &&
         start == textOf(mark);
}

} // namespace

Result<InputFile> InputFile::open(const std::string &path, Bytes markToCopy) {
  if (path == "-")
    return read(STDIN_FILENO, "standard input", markToCopy);
  if (path.empty())
    return badInput("the name of the input file is empty");

  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.isOpen())
    return systemError(errno, "cannot read " + path);
  return read(file.number(), path, markToCopy);
}

Result<InputFile> InputFile::read(int descriptor, const std::string &name, Bytes markToCopy) {
  std::string action = "cannot read " + name;
  struct stat status{};
  if (fstat(descriptor, &status) != 0)
    return systemError(errno, action);
  if (S_ISCHR(status.st_mode) && !isatty(descriptor))
    return badInput(action, ": expected a file or a pipe, found a device");

  if (S_ISREG(status.st_mode) && status.st_size > 0) {
    size_t sizeBytes = status.st_size;
    if (!markToCopy.empty() && startsWith(descriptor, markToCopy))
      return readCopy(descriptor, sizeBytes, action);

    void *mapping = mmap(nullptr, sizeBytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapping != MAP_FAILED) {
      // What is not cached yet is then read into huge pages, where the file system can.
      madvise(mapping, sizeBytes, MADV_HUGEPAGE);
      InputFile file(Memory::adoptMapping(mapping, sizeBytes), sizeBytes);
      file.isMapped_ = true;
      return file;
    }
    if (errno != ENODEV)
      return systemError(errno, action);
  }
  return readStream(descriptor, action);
}

Result<InputFile> InputFile::readCopy(int descriptor, size_t sizeBytes, const std::string &action) {
  TEGULA_ASSIGN(Memory memory, Memory::allocateUncounted(sizeBytes).at(action));
  size_t filled = 0;
  while (filled < sizeBytes) {
    ssize_t count =
        pread(descriptor, memory.data() + filled, sizeBytes - filled, static_cast<off_t>(filled));
    if (count == 0)
      break;
    if (count > 0)
      filled += count;
    else if (errno != EINTR)
      return systemError(errno, action);
  }
  return InputFile(std::move(memory), filled);
}

Result<InputFile> InputFile::readStream(int descriptor, const std::string &action) {
  TEGULA_ASSIGN(Memory memory, Memory::allocate(kFirstStreamBytes));
  size_t filled = 0;
  while (true) {
    if (filled == memory.size()) {
      TEGULA_ASSIGN(Memory larger, Memory::allocate(2 * filled).at(action));
      std::ranges::copy(memory.bytes(), larger.data());
      memory = std::move(larger);
    }

    ssize_t count = ::read(descriptor, memory.data() + filled, memory.size() - filled);
    if (count == 0)
      return InputFile(std::move(memory), filled);
    if (count > 0) {
      filled += count;
    } else if (errno == EAGAIN) {
      pollfd request{.fd = descriptor, .events = POLLIN, .revents = 0};
      poll(&request, 1, -1);
    } else if (errno != EINTR) {
      return systemError(errno, action);
    }
  }
}

InputFile InputFile::holding(Memory content) {
  size_t sizeBytes = content.size();
  return {std::move(content), sizeBytes};
}

void InputFile::dropPages() const {
  if (isMapped_)
    madvise(memory_.data(), memory_.size(), MADV_DONTNEED);
}

std::string describeContent(Bytes content) {
  std::string_view head = textOf(content).substr(0, 256);
  if (head.empty())
    return "an empty file";
  for (const Mark &mark : kMarks)
    if (mark.offset < head.size() && head.substr(mark.offset).starts_with(mark.bytes))
      return std::string(mark.description);

  auto isText = [](unsigned char letter) {
    return letter >= ' ' || letter == '\n' || letter == '\r' || letter == '\t';
  };
  return std::ranges::all_of(head, isText) ? "text" : "other binary data";
}

} // namespace tegula::runtime
