#include "compiler/import/reader/model_file.h"

#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/diagnostics.h"

#include <llvm/Support/Errno.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/raw_ostream.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace mlir;

namespace tegula {
namespace {

constexpr size_t kPieceBytes = size_t{1} << 20;

} // namespace

ModelFile::ModelFile(StringRef path, MLIRContext &context)
    : path_(path), name_(path == "-" ? "<stdin>" : path), context_(context) {}

ModelFile::~ModelFile() {
  if (descriptor_ >= 0)
    close(descriptor_);
}

InFlightDiagnostic ModelFile::error() const {
  return badInput(UnknownLoc::get(&context_)) << name_ << ": ";
}

LogicalResult ModelFile::open() {
  descriptor_ = path_ == "-" ? dup(STDIN_FILENO) : ::open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) {
    std::string reason = llvm::sys::StrError();
    return error() << "cannot open: " << reason;
  }

  // One such as /dev/zero never ends.
  struct stat status = {};
  if (fstat(descriptor_, &status) == 0 && S_ISCHR(status.st_mode) && !isatty(descriptor_))
    return error() << "expected a file or a pipe, found a device";
  return success();
}

FailureOr<StringRef> ModelFile::read() {
  piece_.resize(kPieceBytes);
  size_t size = 0;
  while (size < kPieceBytes) {
    ssize_t count =
        llvm::sys::RetryAfterSignal(-1, ::read, descriptor_, &piece_[size], kPieceBytes - size);
    if (count < 0) {
      std::string reason = llvm::sys::StrError();
      return error() << "cannot read: " << reason;
    }
    if (count == 0)
      break;
    size += count;
  }
  piece_.resize(size);
  return StringRef(piece_);
}

/// Copies the stream, from the piece last read, to a file in memory that takes its place.
LogicalResult ModelFile::spool() {
  int copy = memfd_create("model", MFD_CLOEXEC);
  llvm::raw_fd_ostream stream(copy, /*shouldClose=*/false, /*unbuffered=*/true);
  FailureOr<StringRef> piece = StringRef(piece_);
  for (; copy >= 0 && succeeded(piece) && !piece->empty() && !stream.has_error(); piece = read())
    stream << *piece;
  close(std::exchange(descriptor_, copy));

  if (copy >= 0 && !stream.has_error())
    return piece;
  stream.clear_error();
  return resourceFailure(UnknownLoc::get(&context_)) << name_ << ": no memory to hold it";
}

FailureOr<StringRef> ModelFile::map() {
  struct stat status = {};
  bool startsAtZero = lseek(descriptor_, 0, SEEK_CUR) == static_cast<off_t>(piece_.size());
  bool isMappable = fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode) && startsAtZero;
  if (!isMappable && (failed(spool()) || fstat(descriptor_, &status) != 0))
    return failure();

  std::error_code code;
  mapping_ = {descriptor_, llvm::sys::fs::mapped_file_region::readonly,
              static_cast<size_t>(status.st_size), 0, code};
  if (code)
    return resourceFailure(UnknownLoc::get(&context_))
           << name_ << ": cannot map: " << code.message();
  return StringRef(mapping_.const_data(), mapping_.size());
}

AsmResourceBlob copyOutOfMappedFile(ArrayRef<char> bytes) {
  AsmResourceBlob blob = allocateBlob(bytes.size());
  size_t pageBytes = llvm::sys::Process::getPageSizeEstimate();
  for (size_t offset = 0; offset < bytes.size(); offset += kPieceBytes) {
    ArrayRef<char> piece = bytes.drop_front(offset).take_front(kPieceBytes);
    llvm::copy(piece, blob.getMutableData().begin() + offset);

    // A page that is needed again comes back from the file.
    size_t skew = reinterpret_cast<uintptr_t>(piece.data()) % pageBytes;
    if (piece.size() >= pageBytes)
      madvise(const_cast<char *>(piece.data()) - skew, piece.size(), MADV_DONTNEED);
  }
  return blob;
}

void patchMappedFile(StringRef place, StringRef bytes) {
  auto *start = const_cast<char *>(place.data());
  size_t skew = reinterpret_cast<uintptr_t>(start) % llvm::sys::Process::getPageSizeEstimate();
  if (mprotect(start - skew, skew + place.size(), PROT_READ | PROT_WRITE) == 0)
    llvm::copy(bytes.take_front(place.size()), start);
}

} // namespace tegula
